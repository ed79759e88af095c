/// A model may want as one tensor what its files hold as several: the gate and up projections of a
/// layer, or a stack of experts. Joined after they are widened or decoded, those would be far
/// larger than in the files, and no later pass would see how they are stored.
#include "ExpansionTree.h"
#include "UniqueOps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Concatenation.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

namespace {
class Unjoiner {
public:
  explicit Unjoiner(mlir::Block &body)
      : builder(body.getParentOp()->getLoc(), body.getParentOp()->getContext()),
        constants(findConstantValues(body)), loadTimeValues(findLoadTimeValues(body)) {}

  /// Returns whether it has changed anything.
  bool visit(mlir::OpOperand &operand) {
    llvm::SmallVector<Operation *> path;
    Operation *op = operand.get().getDefiningOp();
    for (; isView(op) || llvm::isa_and_present<CastOp, GatherOp>(op);
         op = op->getOperand(0).getDefiningOp())
      path.push_back(op);
    auto last = llvm::dyn_cast_if_present<InsertOp>(op);
    std::optional<Concatenation> whole =
        last && constants.contains(last) ? Concatenation::match(last) : std::nullopt;
    auto isAsStored = [&](Value part) {
      return !skipViews(part).getDefiningOp<InsertOp>() &&
             !ExpansionTree(part, loadTimeValues).hasSteps();
    };
    if (!whole || (loadTimeValues.contains(last) && llvm::all_of(whole->parts, isAsStored)))
      return false;
    return multiplyParts(operand, whole, path) || stackSources(last, *whole);
  }

private:
  /// A matmul for each part copies nothing, and the parts may differ in their sizes and formats.
  bool multiplyParts(mlir::OpOperand &operand, std::optional<Concatenation> whole,
                     llvm::ArrayRef<Operation *> path) {
    constexpr size_t maxParts = 4;
    auto matmul = mlir::cast<MatmulOp>(operand.getOwner());
    builder.setLoc(matmul.getLoc());
    builder.setInsertionPoint(matmul);
    for (Operation *op : llvm::reverse(path))
      whole = whole ? whole->follow(builder, op) : std::nullopt;
    if (whole && whole->parts.size() == 1) {
      operand.set(whole->parts[0]);
      return true;
    }
    int64_t ownAxis = matmul.getType().getRank() - 2 + operand.getOperandNumber();
    if (!whole || whole->axis != ownAxis || whole->parts.size() > maxParts)
      return false;
    for (Value &part : whole->parts) {
      Shape sizes = matmul.getType().getShape();
      sizes[ownAxis] = getTensorType(part).getSizes()[ownAxis];
      Operation *product = builder.clone(*matmul);
      product->setOperand(operand.getOperandNumber(), part);
      part = product->getResult(0);
      part.setType(matmul.getType().with(sizes));
    }
    matmul.replaceAllUsesWith(whole->join(builder));
    return true;
  }

  bool stackSources(InsertOp last, const Concatenation &whole) {
    builder.setLoc(last.getLoc());
    builder.setInsertionPoint(last);
    Value joined = joinSources(builder, whole);
    if (joined)
      last.replaceAllUsesWith(joined);
    return joined != nullptr;
  }

  mlir::ImplicitLocOpBuilder builder;
  llvm::DenseSet<Value> constants, loadTimeValues;
};
} // namespace

static void unjoinWeights(mlir::Block &body, const Limits &limits) {
  // Each round undoes one level, as of a stack of concatenations.
  constexpr int maxRounds = 8;
  for (int round = 0; round < maxRounds; ++round) {
    Unjoiner unjoiner(body);
    bool hasChanged = false;
    for (MatmulOp matmul : llvm::to_vector(body.getOps<MatmulOp>()))
      if (!matmul.isPacked())
        hasChanged |=
            unjoiner.visit(matmul.getRhsMutable()) || unjoiner.visit(matmul.getLhsMutable());
    if (!hasChanged)
      return dropDeadOps(body);
    simplify(body, limits);
  }
}

std::unique_ptr<mlir::Pass> core::createUnjoinWeightsPass(const Limits &limits) {
  return makePass("rushlight-unjoin-weights", "Keep concatenated weights as small as their parts",
                  [=](mlir::ModuleOp module) {
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      unjoinWeights(function.front(), limits);
                  });
}
