/// Each primitive as ATen ops that torch-mlir neither decomposes nor refuses.
#include "Common/PrimitiveBuilder.h"
#include "Passes.h"
#include "TorchBuilder.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Trace/WholeOps.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;

static const char *getAtenName(MapKind kind, DType dtype) {
  using enum MapKind;
  bool isBool = dtype == DType::Bool;
  // clang-format off
  switch (kind) {
  case RoundEven:  return "round";
  case Pow:        return "pow.Tensor_Tensor";
  case Add:        return "add.Tensor";
  case Sub:        return "sub.Tensor";
  case Mul:        return "mul.Tensor";
  case Div:        return isFloat(dtype) ? "div.Tensor" : "div.Tensor_mode";
  case Rem:        return "remainder.Tensor";
  case Min:        return isBool ? "logical_and" : "minimum";
  case Max:        return isBool ? "logical_or" : "maximum";
  case Equal:      return "eq.Tensor";
  case Less:       return "lt.Tensor";
  case LessEqual:  return "le.Tensor";
  case Not:        return isBool ? "logical_not" : "bitwise_not";
  case And:        return isBool ? "logical_and" : "bitwise_and.Tensor";
  case Or:         return isBool ? "logical_or" : "bitwise_or.Tensor";
  case Xor:        return isBool ? "logical_xor" : "bitwise_xor.Tensor";
  case ShiftLeft:  return "bitwise_left_shift.Tensor";
  case ShiftRight: return "bitwise_right_shift.Tensor";
  case Select:     return "where.self";
  default:         return nullptr; // ATen's name is ours.
  }
  // clang-format on
}

namespace {
class TorchLowering : public TorchBuilder {
public:
  using TorchBuilder::TorchBuilder;

private:
  Values lowerPrimitive(Operation *op) override {
    if (auto whole = mlir::dyn_cast<torch::OperatorOp>(op))
      return lowerWhole(whole);
    if (TensorType type = getTensorType(op->getResult(0)); type.getElementCount() == 0)
      return {makeEmpty(type)};
    // Sizes that come from data lose their bounds, and with them what shows that two are equal.
    forEachExpression(op, [&](SymInt size) { hasStrictShapes &= !usesDefinedSymbol(size); });
    return {llvm::TypeSwitch<Operation *, Value>(op)
                .Case<SizeOp, IotaOp, UndefinedOp, MapOp, CastOp, ReshapeOp, BroadcastOp, PermuteOp,
                      SliceOp, BitcastOp, InsertOp, GatherOp, ScatterOp, ReduceOp, ScanOp, SortOp,
                      MatmulOp>([&](auto typed) { return lower(typed); })
                .Default([&](Operation *) -> Value {
                  fail("{} cannot be exported", op->getName().getStringRef().str());
                })};
  }

  Value view(Value input, TensorType type) { return aten("view", type, input, type.getShape()); }

  Value view(Value source, const Shape &sizes) {
    TensorType type = getTensorType(source);
    return type.getShape() == sizes ? get(source) : view(get(source), type.with(sizes));
  }

  Value cast(Value input, TensorType type) {
    if (input.getType() == convert(type))
      return input;
    return aten("to.dtype", type, input, type.getDType(), false, false, nullptr);
  }

  Value lower(SizeOp op) { return toTensor(evaluate(op.getValue()), op.getType()); }

  Value lower(IotaOp op) {
    return aten("arange.start_step", op.getType(), 0, op.getType().getSizes()[0], 1, DType::I64,
                nullptr, nullptr, nullptr);
  }

  Value makeEmpty(TensorType type) {
    return aten("empty.memory_format", type, type.getShape(), type.getDType(), nullptr, nullptr,
                nullptr, nullptr);
  }

  Value lower(UndefinedOp op) { return makeEmpty(op.getType()); }

  Value lower(MapOp op) {
    MapKind kind = op.getKind();
    DType dtype = getTensorType(op.getInputs().back()).getDType();
    Values operands = llvm::map_to_vector(skipBroadcasts(op), [&](Value one) { return get(one); });
    if (kind == MapKind::Add || kind == MapKind::Sub)
      operands.push_back(spell(1));
    if (kind == MapKind::Div && !isFloat(dtype))
      operands.push_back(spell("trunc"));
    const char *name = getAtenName(kind, dtype);
    return makeOp("aten." + (name ? name : toString(kind)), operands, convert(op.getType()))
        ->getResult(0);
  }

  Value lower(CastOp op) { return cast(get(op.getInput()), op.getType()); }
  Value lower(ReshapeOp op) { return view(op.getInput(), op.getType().getShape()); }

  Value lower(BroadcastOp op) {
    hasStrictShapes &= !isDecidedAtRunTime(op);
    return aten("broadcast_to", op.getType(), get(op.getInput()), op.getType().getShape());
  }

  Value lower(PermuteOp op) {
    return aten("permute", op.getType(), get(op.getInput()),
                Shape(op.getOrder().begin(), op.getOrder().end()));
  }

  Value lower(BitcastOp op) {
    TensorType type = op.getInput().getType().with(op.getType().getDType());
    Value result = aten("view.dtype", type, get(op.getInput()), type.getDType());
    return type == op.getType() ? result : view(result, op.getType());
  }

  /// Just past the last element, as torch-mlir misreads a constant whose slice ends beyond it.
  static SymInt getEnd(SymInt start, SymInt count, SymInt step) {
    return start + count * step - ((count > 0).isTrue() ? step - 1 : 0);
  }

  /// Slices one axis of `input`, whose type is `type` before and after.
  Value slice(Value input, TensorType &type, int64_t axis, SymInt start, SymInt count,
              SymInt step) {
    Shape sizes = type.getShape();
    SymInt end = getEnd(start, count, step);
    bool isPlain = (start >= 0 && end <= sizes[axis]).isTrue() && step == 1;
    bool isStatic = start.isConstant() && end.isConstant() && sizes[axis].isConstant();
    sizes[axis] = count;
    type = type.with(sizes);
    Value part = aten("slice.Tensor", type, input, axis, start, end, step);
    // A slice clamps its bounds, which would hide its size from whoever infers types again.
    return isPlain || isStatic ? part : view(part, type);
  }

  static bool isWhole(TensorType whole, TensorType part, int64_t axis, SymInt start, SymInt step) {
    return start == 0 && step == 1 && whole.getSizes()[axis] == part.getSizes()[axis];
  }

  Value lower(SliceOp op) {
    Value result = get(op.getInput());
    TensorType type = op.getInput().getType();
    for (auto [axis, start, step] : llvm::enumerate(op.getStarts(), op.getSteps()))
      if (!isWhole(type, op.getType(), axis, start, step))
        result = slice(result, type, axis, start, op.getType().getSizes()[axis], step);
    return result;
  }

  /// Narrows the target along each axis from `axis` on, and puts the parts back.
  Value insert(InsertOp op, Value target, TensorType type, int64_t axis) {
    TensorType update = op.getUpdate().getType(), inner = type;
    if (axis == type.getRank())
      return get(op.getUpdate());
    SymInt start = op.getStarts()[axis], step = op.getSteps()[axis];
    if (isWhole(type, update, axis, start, step))
      return insert(op, target, type, axis + 1);
    SymInt count = update.getSizes()[axis];
    Value part = slice(target, inner, axis, start, count, step);
    return aten("slice_scatter", type, target, insert(op, part, inner, axis + 1), axis, start,
                getEnd(start, count, step), step);
  }

  Value lower(InsertOp op) { return insert(op, get(op.getTarget()), op.getType(), 0); }

  Value lower(GatherOp op) {
    Values indices = llvm::map_to_vector(op.getIndices(), [&](Value index) { return get(index); });
    return aten("index.Tensor_hacked_twin", op.getType(), get(op.getInput()), makeList(indices));
  }

  Value lower(ScatterOp op) {
    Value target = get(op.getTarget()), index = op.getIndices().front();
    Combiner combiner = op.getCombiner();
    if (combiner == Combiner::Replace || combiner == Combiner::Sum)
      return aten("index_put.hacked_twin", op.getType(), target, makeList(get(index)),
                  get(op.getUpdate()), combiner == Combiner::Sum);
    TensorType places = op.getUpdate().getType().with(DType::I64);
    Shape column(places.getRank(), 1);
    column[0] = places.getSizes()[0];
    Value spread = aten("broadcast_to", places, view(index, column), places.getShape());
    return aten("scatter_reduce.two", op.getType(), target, 0, spread, get(op.getUpdate()),
                combiner == Combiner::Product ? "prod"
                : combiner == Combiner::Min   ? "amin"
                                              : "amax",
                true);
  }

  Value lower(ReduceOp op) {
    Value result = get(op.getInput());
    DType dtype = op.getType().getDType();
    if (op.getCombiner() == Combiner::Sum)
      return aten("sum.dim_IntList", op.getType(), result,
                  Shape(op.getAxes().begin(), op.getAxes().end()), false, dtype);
    bool isMin = op.getCombiner() == Combiner::Min;
    Shape sizes = op.getInput().getType().getShape();
    for (int64_t axis : llvm::reverse(op.getAxes())) {
      sizes.erase(sizes.begin() + axis);
      TensorType type = op.getType().with(sizes);
      if (op.getCombiner() == Combiner::Product)
        result = aten("prod.dim_int", type, result, axis, false, dtype);
      else if (dtype == DType::Bool)
        result = aten(isMin ? "all.dim" : "any.dim", type, result, axis, false);
      else
        result =
            makeOp(isMin ? "aten.min.dim" : "aten.max.dim", {result, spell(axis), spell(false)},
                   {convert(type), convert(type.with(DType::I64))})
                ->getResult(0);
    }
    return result;
  }

  Value lower(ScanOp op) {
    return aten(op.getCombiner() == Combiner::Sum ? "cumsum" : "cumprod", op.getType(),
                get(op.getInput()), op.getAxis(), op.getType().getDType());
  }

  /// torch-mlir has no `aten.sort.stable`. Its own sort is stable, and so is PyTorch's on the CPU.
  Value lower(SortOp op) {
    TensorType type = op.getKeys().getType();
    int64_t axis = type.getRank() - 1;
    Value order = makeOp("aten.sort", {get(op.getKeys()), spell(axis), spell(false)},
                         {convert(type), convert(type)})
                      ->getResult(1);
    return type == op.getType() ? order
                                : slice(order, type, axis, 0, op.getType().getSizes()[axis], 1);
  }

  Value lower(MatmulOp op) {
    TensorType type = getMatrixType(op.getType());
    auto prepare = [&](Value operand) {
      TensorType wide = getMatrixType(getTensorType(operand)).with(type.getDType());
      return cast(view(operand, wide.getShape()), wide);
    };
    Value lhs = prepare(op.getLhs()), rhs = prepare(op.getRhs());
    Value result = aten(type.getRank() == 2 ? "mm" : "bmm", type, lhs, rhs);
    return type == op.getType() ? result : view(result, op.getType());
  }

  static llvm::StringRef getKind(mlir::Attribute item) {
    auto type = mlir::dyn_cast<mlir::TypeAttr>(item);
    return type ? mlir::cast<torch::NamedType>(type.getValue()).getKind() : "";
  }

  /// Takes what it needs from the front of `tensors`.
  Value spellItem(mlir::Attribute item, ValueRange &tensors) {
    if (auto list = mlir::dyn_cast<mlir::ArrayAttr>(item))
      return makeList(
          llvm::map_to_vector(list, [&](mlir::Attribute one) { return spellItem(one, tensors); }));
    llvm::StringRef kind = getKind(item);
    if (kind.empty() || kind == "none")
      return makeConstant(kind.empty() ? item : nullptr);
    if (kind == "Device")
      return make<torch::ConstantDeviceOp>("cpu");
    Value source = tensors.front();
    tensors = tensors.drop_front();
    return kind == "tensor" ? get(source) : toScalar(get(source), getTensorType(source).getDType());
  }

  Values lowerWhole(torch::OperatorOp op) {
    hasStrictShapes &= !op->hasAttr(trace::customAttrName);
    Values operands;
    ValueRange tensors = op.getOperands();
    for (mlir::Attribute item : op->getAttrOfType<mlir::ArrayAttr>(trace::operandsAttrName))
      operands.push_back(spellItem(item, tensors));
    if (trace::dependsOnLayout(op.getName()))
      operands[0] = aten("clone", operands[0].getType(), operands[0], /*contiguous_format=*/0);

    auto items = op->getAttrOfType<mlir::ArrayAttr>(trace::resultsAttrName);
    auto tensorTypes = llvm::map_to_vector(
        op.getResults(), [&](Value result) { return convert(getTensorType(result)); });
    llvm::ArrayRef<Type> rest = tensorTypes;
    llvm::SmallVector<Type> types;
    for (mlir::Attribute item : items) {
      auto list = mlir::dyn_cast<mlir::ArrayAttr>(item);
      llvm::StringRef kind = getKind(item);
      types.push_back(list               ? getListType(rest.front())
                      : kind == "tensor" ? rest.front()
                                         : getNamedType(kind));
      rest = rest.drop_front(list ? list.size() : kind != "none");
    }
    auto name = op->getAttrOfType<mlir::StringAttr>(trace::operatorAttrName);
    Operation *whole = name ? make<torch::OperatorOp>(types, name, operands, /*regionsCount=*/0)
                            : makeOp(op.getName(), operands, types);
    if (auto attributes = op->getAttrOfType<mlir::DictionaryAttr>(trace::customAttrName))
      whole->setDiscardableAttrs(attributes);

    Values results;
    for (auto [item, result] : llvm::zip(items, whole->getResults())) {
      if (auto list = mlir::dyn_cast<mlir::ArrayAttr>(item)) {
        auto parts = llvm::ArrayRef(tensorTypes).slice(results.size(), list.size());
        llvm::append_range(results, makeOp("prim.ListUnpack", result, parts)->getResults());
      } else if (llvm::StringRef kind = getKind(item); kind != "none") {
        TensorType type = getTensorType(op.getResult(results.size()));
        results.push_back(kind == "tensor" ? result : toTensor(result, type));
        bindSizes(results.back(), type.getSizes());
      }
    }
    return results;
  }
};
} // namespace

std::unique_ptr<mlir::Pass> exporter::createLowerToTorchPass(bool appendsWeights) {
  return makePass(
      "rushlight-lower-to-torch", "Write primitives in torch-mlir's backend contract",
      [=](mlir::ModuleOp module) { TorchLowering(module, appendsWeights).run(); },
      [](mlir::DialectRegistry &registry) { registry.insert<torch::TorchDialect>(); });
}
