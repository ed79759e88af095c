/// The ops of `util`, `torch_c` and `flow`, and the globals of `ml_program`, which are like
/// `util`'s.
#include "Slices.h"

#include "rushlight/Torch/IREEDialects.h"
#include "rushlight/Torch/Reader.h"
#include "rushlight/Trace/Marks.h"

#include <llvm/Support/SaveAndRestore.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>

namespace rushlight::trace {

using namespace iree;
namespace ml_program = mlir::ml_program;

static bool isUninitialized(mlir::Attribute value) {
  auto text = mlir::dyn_cast<mlir::OpaqueAttr>(value);
  return text && text.getDialectNamespace() == "util" && text.getAttrData() == "uninitialized";
}

template <typename Global>
static Global findGlobal(Interpreter &interpreter, llvm::StringRef name) {
  auto global = mlir::dyn_cast_if_present<Global>(interpreter.moduleTrace.program.findSymbol(name));
  if (!global)
    fail("there is no global @{}", name.str());
  return global;
}

template <typename Global>
static Value getInitialValue(Interpreter &interpreter, llvm::StringRef name) {
  auto global = findGlobal<Global>(interpreter, name);
  llvm::SaveAndRestore place(interpreter.graph.source.location, global.getLoc());
  mlir::Attribute payload = torch::getPayload(global);
  auto value = mlir::dyn_cast_if_present<mlir::TypedAttr>(payload);
  if (payload && !value)
    fail("the value {} is not supported", print(payload));
  if (auto parameter = mlir::dyn_cast_if_present<ParameterAttr>(value)) {
    auto offset =
        parameter.getConfig() ? parameter.getConfig().getAs<mlir::IntegerAttr>("offset") : nullptr;
    if (offset && !offset.getValue().isZero())
      fail("@{} is a part of a parameter, at an offset, which is not supported", name.str());
  }
  if (value && !isUninitialized(value))
    return evaluateBuiltinConstant(interpreter, global, value);
  // A mutable global without a value starts as zeros, and so does one whose value may be anything.
  bool startsAsZeros = global.getIsMutable() || value;
  auto tensor = mlir::dyn_cast<mlir::RankedTensorType>(global.getType());
  if (startsAsZeros && tensor && tensor.hasStaticShape())
    return Tensor::fromNode(
        makeEmpty(interpreter.graph, tensor, readSizes(interpreter, tensor, {})));
  if (startsAsZeros && global.getType().isIntOrIndexOrFloat())
    return evaluateBuiltinConstant(interpreter, global,
                                   mlir::Builder(global).getZeroAttr(global.getType()));
  fail("the global @{} has no value", name.str());
}

static Value readNumber(Interpreter &interpreter, mlir::Value value) {
  return toNumber(interpreter.get(value), value.getType());
}

template <typename Global>
static Value loadGlobal(Interpreter &interpreter, llvm::StringRef name) {
  interpreter.initializeGlobals();
  return interpreter.state.getSlot("@" + name.str(),
                                   [&] { return getInitialValue<Global>(interpreter, name); });
}

template <typename Global>
static void storeGlobal(Interpreter &interpreter, llvm::StringRef name, mlir::Value value) {
  interpreter.initializeGlobals();
  interpreter.state.setSlot("@" + name.str(), readNumber(interpreter, value),
                            [&] { return getInitialValue<Global>(interpreter, name); });
}

static void addUtilRules(Rules &rules) {
  rules.addOp<GlobalLoadOp>([](Interpreter &interpreter, GlobalLoadOp op) {
    return loadGlobal<GlobalOp>(interpreter, op.getGlobal());
  });
  rules.addOp<GlobalStoreOp>([](Interpreter &interpreter, GlobalStoreOp op) {
    storeGlobal<GlobalOp>(interpreter, op.getGlobal(), op.getValue());
  });
  rules.addOp<OptimizationBarrierOp>(
      [](Interpreter &interpreter, Operation *op) { return interpreter.get(op->getOperands()); });
}

static bool isRandomState(Interpreter &interpreter, llvm::StringRef name) {
  auto global = findGlobal<ml_program::GlobalOp>(interpreter, name);
  if (!global->hasAttr(randomAttrName))
    return false;
  if (global.getType() != mlir::RankedTensorType::get({}, mlir::Builder(global).getI64Type()))
    fail("@{} is marked {}, so it must be a tensor<i64>", name.str(), randomAttrName);
  return true;
}

static void addMLProgramRules(Rules &rules) {
  using ml_program::GlobalOp;
  rules.addOp<ml_program::GlobalLoadOp, ml_program::GlobalLoadConstOp>(
      [](Interpreter &interpreter, auto op) -> Value {
        llvm::StringRef name = op.getGlobal().getRootReference();
        return isRandomState(interpreter, name) ? interpreter.graph.getRandomState().copy()
                                                : loadGlobal<GlobalOp>(interpreter, name);
      });
  rules.addOp<ml_program::GlobalStoreOp>([](Interpreter &interpreter, auto op) {
    llvm::StringRef name = op.getGlobal().getRootReference();
    if (isRandomState(interpreter, name))
      interpreter.graph.getRandomState().write(readBuiltin(interpreter, op.getValue()));
    else
      storeGlobal<GlobalOp>(interpreter, name, op.getValue());
  });
}

/// A bitcast keeps the bytes, of which each holds two i4s, the low half first.
static Node bitcast(Interpreter &interpreter, TensorBitCastOp op) {
  CoreGraph &graph = interpreter.graph;
  if (op.getSource().getType().getElementType().isInteger(4))
    fail("packing i4 elements into bytes is not supported");
  Node input = readBuiltin(interpreter, op.getSource());
  Shape sizes = readSizes(interpreter, op.getType(), op.getResultDims());
  DType dtype = getStorageType(op.getType());
  SymInt bytes = graph.getType(input).getByteCount();
  if (!op.getType().getElementType().isInteger(4)) {
    SymInt needed = product(sizes) * getByteSize(dtype);
    graph.check(eq(bytes, needed),
                {"the result takes {} bytes, but the source has {}", {needed, bytes}});
    return graph.bitcast(input, dtype, sizes);
  }
  // In words, as x86 cannot shift the bytes of a vector.
  Node words = graph.cast(graph.bitcast(input, dtype, {bytes, 1}), DType::I32);
  Node shifts = graph.cast(
      apply(graph, MapKind::Mul, {makeIota(graph, 2, 1, 2), makeInteger(graph, 4)}), DType::I32);
  Node halves = apply(
      graph, MapKind::And,
      {apply(graph, MapKind::ShiftRight, {words, shifts}), makeInteger(graph, 15, DType::I32)});
  return reshapeChecked(graph, graph.cast(halves, dtype), sizes);
}

/// A barrier also says where its result is.
template <typename Op>
static Node transfer(Interpreter &interpreter, Op op) {
  Node input = readBuiltin(interpreter, op.getSource());
  return interpreter.graph.record<core::TransferOp>(CoreGraph::getType(input), unwrap(input),
                                                    getDeviceName(op.getTarget()));
}

static Node slice(Interpreter &interpreter, TensorSliceOp op) {
  Shape sizes = readSizes(interpreter, op.getLengths());
  Node part = readSlice(interpreter.graph, readBuiltin(interpreter, op.getSource()),
                        {interpreter.get(op.getStartIndices()), sizes, Shape(sizes.size(), 1)});
  return reshapeChecked(interpreter.graph, part,
                        readSizes(interpreter, op.getType(), op.getResultDims()));
}

static Node update(Interpreter &interpreter, TensorUpdateOp op) {
  CoreGraph &graph = interpreter.graph;
  Node target = readBuiltin(interpreter, op.getTarget()),
       part = readBuiltin(interpreter, op.getUpdate());
  Shape sizes = graph.getSizes(part);
  if (sizes.size() != op.getStartIndices().size() || graph.getDType(part) != graph.getDType(target))
    fail("the update must have the target's rank and element type");
  return writeSlice(graph, target, part,
                    {interpreter.get(op.getStartIndices()), sizes, Shape(sizes.size(), 1)});
}

static void addFlowRules(Rules &rules) {
  rules.addOp<TensorCloneOp>(
      [](Interpreter &interpreter, Operation *op) { return interpreter.get(op->getOperand(0)); });
  rules.addOp<TensorTransferOp>(transfer<TensorTransferOp>);
  rules.addOp<TensorBarrierOp>(transfer<TensorBarrierOp>);
  rules.addOp<TensorBitCastOp>(bitcast);
  rules.addOp<TensorReshapeOp>([](Interpreter &interpreter, TensorReshapeOp op) {
    return reshapeChecked(interpreter.graph, readBuiltin(interpreter, op.getSource()),
                          readSizes(interpreter, op.getType(), op.getResultDims()));
  });
  rules.addOp<TensorSliceOp>(slice);
  rules.addOp<TensorUpdateOp>(update);
  rules.addOp<TensorSplatOp>([](Interpreter &interpreter, TensorSplatOp op) {
    return interpreter.graph.expand(readBuiltin(interpreter, op.getValue()),
                                    readSizes(interpreter, op.getType(), op.getResultDims()));
  });
  rules.addOp<TensorEmptyOp>([](Interpreter &interpreter, TensorEmptyOp op) {
    return makeEmpty(interpreter.graph, op.getType(),
                     readSizes(interpreter, op.getType(), op.getResultDims()));
  });
  rules.addOp<TensorConstantOp>([](Interpreter &interpreter, TensorConstantOp op) {
    return evaluateBuiltinConstant(interpreter, op, op.getValue());
  });
  rules.addOp<TensorLoadOp>([](Interpreter &interpreter, TensorLoadOp op) {
    return readElement(interpreter, op.getSource(), op.getIndices());
  });
  rules.addOp<TensorStoreOp>([](Interpreter &interpreter, TensorStoreOp op) {
    Nodes nodes = readAll(interpreter, {op.getTarget(), op.getValue()});
    return writeSlice(interpreter.graph, nodes[0], nodes[1],
                      Slice::at(interpreter.get(op.getIndices())));
  });
  rules.addOp<TensorTraceOp>(skipPrinting);
}

void addIREERules(Rules &rules) {
  addUtilRules(rules);
  addMLProgramRules(rules);
  addFlowRules(rules);
  rules.addOp<ToBuiltinTensorOp, FromBuiltinTensorOp>([](Interpreter &interpreter, auto op) {
    return castTensor(interpreter.graph, as<Tensor>(interpreter.get(op.getOperand())),
                      op.getType());
  });
  rules.addOp<ToI1Op, FromI1Op, ToI64Op, FromI64Op, ToF64Op, FromF64Op>(
      [](Interpreter &interpreter, Operation *op) {
        return readNumber(interpreter, op->getOperand(0));
      });
}

} // namespace rushlight::trace
