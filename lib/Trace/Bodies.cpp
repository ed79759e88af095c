#include "Bodies.h"

#include "rushlight/Core/Analysis.h"
#include "rushlight/Support/Error.h"

#include <llvm/ADT/SetVector.h>
#include <mlir/IR/IRMapping.h>

namespace rushlight::trace {

using mlir::Operation;
using mlir::func::FuncOp;

/// A longer chain of ops is not looked into, and its result is passed as an argument.
static constexpr int maxCopiedDepth = 200;

Bodies::~Bodies() {
  // After a failure the entry function may still use what is erased here.
  if (bodies.size() > 1 && bodies.front().function)
    bodies.front().function->dropAllReferences();
  for (Body &body : llvm::drop_begin(bodies))
    if (body.function)
      body.function->dropAllReferences();
  for (Body &body : llvm::drop_begin(bodies))
    if (body.function)
      body.function.erase();
}

Body &Bodies::add(Body &parent, mlir::Location location) {
  std::string name = format("<{} {}>", getEntry().function.getName().str(), bodies.size());
  auto function =
      FuncOp::create(location, name, mlir::FunctionType::get(location.getContext(), {}, {}));
  function.setPrivate();
  function.addEntryBlock();
  return bodies.emplace_back(Body{function, &parent});
}

bool Bodies::isConstant(mlir::Value value, int depth) {
  if (auto found = constants.find(value); found != constants.end())
    return found->second;
  Operation *op = value.getDefiningOp();
  bool isFixed = op && depth < maxCopiedDepth && !core::isControl(op) &&
                 !mlir::isa<core::StateOp, core::GuardOp>(op);
  if (isFixed)
    core::forEachExpression(op, [&](SymInt expression) { isFixed &= expression.isConstant(); });
  isFixed = isFixed && llvm::all_of(op->getOperands(), [&](mlir::Value operand) {
              return isConstant(operand, depth + 1);
            });
  return constants[value] = isFixed;
}

/// Views and constants are copied so that they fuse, and so that weights are packed. A value from a
/// body that has ended has to be copied too. That happens when a tensor caches what it read there.
mlir::Value Bodies::copyInto(Body &body, mlir::Value value, Operation *user,
                             mlir::IRMapping &copies) {
  if (value.getParentBlock() == &body.getBlock() || copies.contains(value))
    return copies.lookupOrDefault(value);
  bool isVisible = false;
  for (Body *outer = body.parent; outer; outer = outer->parent)
    isVisible |= value.getParentBlock() == &outer->getBlock();
  Operation *op = value.getDefiningOp();
  if (isVisible && !core::isFree(op) && !isConstant(value))
    return value;
  RUSHLIGHT_ASSERT(op && !core::isControl(op));
  for (mlir::Value operand : op->getOperands())
    copyInto(body, operand, user, copies);
  return mlir::OpBuilder(user).clone(*op, copies)->getResult(0);
}

void Bodies::rematerialize(Body &body) {
  mlir::IRMapping copies;
  for (Operation &op : body.getBlock()) {
    for (mlir::OpOperand &operand : op.getOpOperands())
      operand.set(copyInto(body, operand.get(), &op, copies));
    for (Body *called : calls.lookup(&op))
      rematerialize(*called);
  }
}

void Bodies::passCapturedValues(Body &body, Functions &functions) {
  for (Operation &op : body.getBlock()) {
    llvm::SmallVector<Body *, 2> called = calls.lookup(&op);
    llvm::SetVector<mlir::Value> captured;
    for (Body *inner : called) {
      functions.emplace_back(inner->function);
      passCapturedValues(*inner, functions);
      for (Operation &user : inner->getBlock())
        for (mlir::Value operand : user.getOperands())
          if (operand.getParentBlock() != &inner->getBlock())
            captured.insert(operand);
    }
    op.insertOperands(op.getNumOperands(), captured.getArrayRef());
    for (Body *inner : called) {
      mlir::Block &block = inner->getBlock();
      for (mlir::Value value : captured)
        value.replaceUsesWithIf(
            block.addArgument(value.getType(), value.getLoc()),
            [&](mlir::OpOperand &use) { return use.getOwner()->getBlock() == &block; });
      inner->function.setFunctionType(mlir::FunctionType::get(
          op.getContext(), block.getArgumentTypes(), block.back().getOperandTypes()));
      inner->function = {};
    }
  }
}

Functions Bodies::finish() {
  Functions functions;
  if (bodies.size() > 1) {
    rematerialize(getEntry());
    passCapturedValues(getEntry(), functions);
  }
  getEntry().function = {};
  return functions;
}

} // namespace rushlight::trace
