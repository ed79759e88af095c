/// The pipeline, and each primitive that is left at its end as TOSA.
#include "Common/ExpandFunctions.h"
#include "Common/Pools.h"
#include "Common/SourceOps.h"
#include "Constants.h"
#include "Passes.h"
#include "Rewriter.h"
#include "Steps.h"
#include "TosaBuilder.h"
#include "rushlight/Core/Concatenation.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Torch/TorchDialect.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using namespace rushlight::exporter::tosa;
using enum MapKind;

/// For the kinds that are one op, with the same operands.
static std::string getOpName(MapKind kind, DType dtype) {
  bool isBool = dtype == DType::Bool;
  // clang-format off
  switch (kind) {
  case Neg:       return "negate";
  case Div:       return "intdiv";
  case Min:       return isBool ? "logical_and" : "minimum";
  case Max:       return isBool ? "logical_or" : "maximum";
  case ShiftLeft: return "logical_left_shift";
  case Not:
  case And:
  case Or:
  case Xor:       return (isBool ? "logical_" : "bitwise_") + toString(kind);
  default:        return toString(kind);
  }
  // clang-format on
}

/// The operand of a map of this kind, or null. If the map has two, the other is `number`.
static Value findOperand(Value value, MapKind kind, std::optional<double> number = {}) {
  auto map = value ? value.getDefiningOp<MapOp>() : nullptr;
  if (!map || map.getKind() != kind)
    return {};
  for (auto [place, input] : llvm::enumerate(map.getInputs()))
    if (!number || findRepeatedNumber(map.getOperand(1 - place)) == number)
      return input;
  return {};
}

static Value skipReshape(Value value) {
  auto reshape = value.getDefiningOp<ReshapeOp>();
  return reshape ? reshape.getInput() : value;
}

namespace {
class TosaDialect : public ForeignDialect {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TosaDialect)
  static constexpr llvm::StringLiteral getDialectNamespace() { return "tosa"; }
  explicit TosaDialect(mlir::MLIRContext *context)
      : ForeignDialect(getDialectNamespace(), context, mlir::TypeID::get<TosaDialect>()) {}
};

class TosaLowering : public TosaBuilder {
public:
  using TosaBuilder::TosaBuilder;

private:
  Values lowerPrimitive(Operation *op) override {
    TensorType type = getTensorType(op->getResult(0));
    if (ConstantOp constant = findRepeatedConstant(op->getResult(0)))
      return {fill(type, constant.getBits()).value};
    Tensor result =
        llvm::TypeSwitch<Operation *, Tensor>(op)
            .Case<SizeOp, IotaOp, UndefinedOp, MapOp, CastOp, ReshapeOp, BroadcastOp, PermuteOp,
                  SliceOp, InsertOp, GatherOp, ScatterOp, ReduceOp, torch::OperatorOp>(
                [&](auto typed) { return lower(typed); })
            .Default([&](Operation *) -> Tensor { refuse(location, "TOSA cannot express it"); });
    result = broadcast(result, type.getShape());
    noteAxes(result);
    return {result.value};
  }

  Tensor read(Value traced) { return {get(traced), getTensorType(traced)}; }
  /// For an elementwise op, which repeats axes of size 1 by itself.
  Tensor readCompact(Value traced) {
    auto repeated = traced.getDefiningOp<BroadcastOp>();
    return read(repeated ? repeated.getInput() : traced);
  }

  Tensor lower(SizeOp op) { return cast(evaluateNumber(op.getValue()), DType::I64); }
  Tensor lower(IotaOp op) { return cast(count(op.getType().getSizes().front()), DType::I64); }
  Tensor lower(UndefinedOp op) { return fill(op.getType(), 0); }
  Tensor lower(CastOp op) { return cast(read(op.getInput()), getDType(op)); }
  Tensor lower(ReshapeOp op) { return reshape(read(op.getInput()), op.getType().getShape()); }
  Tensor lower(BroadcastOp op) { return read(op.getInput()); }

  Tensor lower(PermuteOp op) {
    auto order = llvm::to_vector_of<int32_t>(op.getOrder());
    return makeTensor("transpose", op.getType(), get(op.getInput()),
                      {{"perms", builder.getDenseI32ArrayAttr(order)}});
  }

  Tensor lower(torch::OperatorOp op) {
    Values operands = llvm::map_to_vector(op.getOperands(), [&](Value one) { return get(one); });
    auto attributes = llvm::to_vector(op->getDiscardableAttrs());
    if (op.getName() == "rescale")
      attributes.emplace_back("rounding_mode", spellAttribute("rounding_mode<SINGLE_ROUND>"));
    return makeTensor(op.getName(), getTensorType(op.getResult(0)), operands, attributes);
  }

  Tensor lowerQuotient(Value dividend, Value divisor) {
    DType dtype = getDType(divisor);
    Tensor factor;
    if (Value square = findOperand(divisor, Sqrt))
      factor = apply("rsqrt", dtype, readCompact(square));
    else if (Value x = findOperand(findOperand(findOperand(divisor, Add, 1), Exp), Neg))
      factor = apply("sigmoid", dtype, readCompact(x));
    else if (std::optional<double> number = findRepeatedNumber(divisor))
      factor = makeConstant(readCompact(divisor).type, encodeFloat(1 / *number, dtype));
    else
      factor = apply("reciprocal", dtype, readCompact(divisor));
    return findRepeatedNumber(dividend) == 1 ? factor
                                             : apply("mul", dtype, {readCompact(dividend), factor});
  }

  /// A ReLU or a like op is a `clamp`, which accelerators merge into the op before it.
  std::optional<Tensor> lowerClamp(MapOp op) {
    double least = -INFINITY, greatest = INFINITY;
    Value input = op;
    for (MapKind kind : {Min, Max}) {
      auto map = input.getDefiningOp<MapOp>();
      auto limit =
          map && map.getKind() == kind ? findRepeatedNumber(map.getOperand(1)) : std::nullopt;
      if (limit && *limit <= greatest) {
        (kind == Min ? greatest : least) = *limit;
        input = map.getOperand(0);
      }
    }
    if (input == op)
      return std::nullopt;
    Type type = getElementType(getDType(op));
    return apply("clamp", getDType(op), readCompact(input),
                 {{"min_val", builder.getFloatAttr(type, least)},
                  {"max_val", builder.getFloatAttr(type, greatest)}});
  }

  Tensor lower(MapOp op) {
    MapKind kind = op.getKind();
    DType dtype = getDType(op);
    if (kind == Div && isFloat(dtype))
      return lowerQuotient(op.getOperand(0), op.getOperand(1));
    if (std::optional<Tensor> clamped = isFloat(dtype) ? lowerClamp(op) : std::nullopt)
      return *clamped;
    auto x = llvm::map_to_vector(op.getInputs(), [&](Value input) { return readCompact(input); });
    if (kind == Sqrt)
      return apply("reciprocal", dtype, apply("rsqrt", dtype, x));
    if (kind == Less || kind == LessEqual)
      return apply(kind == Less ? "greater" : "greater_equal", dtype, {x[1], x[0]});
    if (kind == ShiftRight)
      return apply("arithmetic_right_shift", dtype, x, {{"round", builder.getBoolAttr(false)}});
    return apply(getOpName(kind, dtype), dtype, x);
  }

  /// The first of each `step` elements.
  Tensor thin(Tensor input, size_t axis, SymInt count, int64_t step) {
    Shape sizes = input.getShape();
    input = pad(input, axis, 0, count * step - sizes[axis]);
    sizes[axis] = count;
    auto place = sizes.begin() + ptrdiff_t(axis);
    Shape before(sizes.begin(), place), after(place + 1, sizes.end());
    if (sizes.size() >= maxRank) {
      before = {product(before)};
      after = {product(after)};
    }
    Shape split = before;
    split.insert(split.end(), {count, step});
    llvm::append_range(split, after);
    return reshape(slice(reshape(input, split), before.size() + 1, 0, 1), sizes);
  }

  Tensor lower(SliceOp op) {
    Tensor result = read(op.getInput());
    Shape starts = op.getStarts(), counts = op.getType().getShape(), spans, steps = op.getSteps();
    for (auto [start, count, step, whole] : llvm::zip(starts, counts, steps, result.getShape())) {
      step = count == 1 ? 1 : step;
      int64_t gap = std::abs(step.getConstantTerm());
      start = step == gap ? start : start + (count - 1) * step;
      // Whole steps need no padding.
      spans.push_back((start + count * gap <= whole).isTrue() ? count * gap
                                                              : (count - 1) * gap + 1);
    }
    result = slice(result, starts, spans);
    for (auto [axis, count, step] : llvm::enumerate(counts, steps)) {
      int64_t gap = std::abs(step.getConstantTerm());
      result = gap == 1 ? result : thin(result, axis, count, gap);
      result = step == gap ? result : reverse(result, axis);
    }
    return result;
  }

  /// Puts the update between the parts of the target that lie before and after it, axis by axis.
  Tensor insert(const Tensor &target, const Tensor &update, const Shape &starts, size_t axis) {
    if (axis == starts.size())
      return update;
    SymInt start = starts[axis], size = update.type.getSizes()[axis],
           rest = target.type.getSizes()[axis] - start - size;
    llvm::SmallVector<Tensor> parts;
    if (start != 0)
      parts.push_back(slice(target, axis, 0, start));
    parts.push_back(insert(slice(target, axis, start, size), update, starts, axis + 1));
    if (rest != 0)
      parts.push_back(slice(target, axis, start + size, rest));
    return concatenate(parts, axis);
  }

  Tensor lower(InsertOp op) {
    if (std::optional<Concatenation> whole = Concatenation::match(op))
      return concatenate(llvm::map_to_vector(whole->parts, [&](Value part) { return read(part); }),
                         whole->axis);
    std::optional<Padding> padding = findPadding(op);
    if (ConstantOp element = padding ? findRepeatedConstant(padding->element) : nullptr)
      return pad(read(padding->input), padding->before, padding->after, element.getBits());
    return insert(read(op.getTarget()), read(op.getUpdate()), op.getStarts(), 0);
  }

  /// TOSA's gathers and scatters go by [batch, rows, row], and their indices by [batch, rows].
  Value toRows(Value traced, SymInt batch, SymInt rows, SymInt row) {
    return reshape(read(traced), {batch, rows, row}).value;
  }

  /// Only i64 data may have indices of i64, and only those.
  Value toIndices(Value traced, SymInt batch, SymInt rows, DType data) {
    Tensor indices = cast(read(skipReshape(traced)), data == DType::I64 ? data : DType::I32);
    return reshape(indices, {batch, rows}).value;
  }

  Tensor lower(GatherOp op) {
    llvm::ArrayRef<SymInt> sizes = op.getInput().getType().getSizes();
    size_t batchRank = op.getIndices().size() - 1;
    Value indices = op.getIndices().back();
    SymInt batch = batchRank ? sizes.front() : 1,
           row = product(sizes.drop_front(batchRank + 1).vec());
    SymInt count = product(getTensorType(indices).getSizes().drop_front(batchRank).vec());
    Tensor rows = makeTensor("gather", op.getType().with({batch, count, row}),
                             {toRows(op.getInput(), batch, sizes[batchRank], row),
                              toIndices(indices, batch, count, getDType(op))});
    return reshape(rows, op.getType().getShape());
  }

  Tensor lower(ScatterOp op) {
    llvm::ArrayRef<SymInt> sizes = op.getType().getSizes();
    SymInt row = product(sizes.drop_front().vec()), count = op.getUpdate().getType().getSizes()[0];
    Tensor rows = makeTensor("scatter", op.getType().with({1, sizes.front(), row}),
                             {toRows(op.getTarget(), 1, sizes.front(), row),
                              toIndices(op.getIndices().front(), 1, count, getDType(op)),
                              toRows(op.getUpdate(), 1, count, row)});
    return reshape(rows, op.getType().getShape());
  }

  Tensor lower(ReduceOp op) {
    constexpr std::array ofNumbers{"reduce_sum", "reduce_product", "reduce_min", "reduce_max"};
    Combiner combiner = op.getCombiner();
    const char *name = getDType(op) != DType::Bool ? ofNumbers[size_t(combiner)]
                       : combiner == Combiner::Min ? "reduce_all"
                                                   : "reduce_any";
    Tensor result = read(op.getInput());
    for (int64_t axis : llvm::reverse(op.getAxes())) {
      Shape sizes = result.getShape();
      if (std::exchange(sizes[axis], 1) != 1)
        result = makeTensor(name, result.type.with(sizes), result.value,
                            {{"axis", builder.getI32IntegerAttr(int32_t(axis))}});
    }
    return reshape(result, op.getType().getShape());
  }
};
} // namespace

/// TOSA's own steps deal with these.
static bool isLeftToTosa(Operation *op) { return mlir::isa<SliceOp, InsertOp, SortOp>(op); }

void exporter::addTosaPasses(mlir::OpPassManager &passes, const ExportOptions &options) {
  auto add = [&](llvm::StringLiteral name, void (*step)(mlir::ModuleOp)) {
    passes.addPass(makePass(name, "A step toward TOSA", step));
    passes.addPass(createSimplifyPass());
  };
  add("rushlight-tosa-drop-guards", dropGuards);
  add("rushlight-tosa-sink-views", sinkViews);
  // Products and pools come before anything hides their operands and windows.
  add("rushlight-tosa-compute-in-integers", computeInIntegers);
  add("rushlight-tosa-lower-products", lowerProducts);
  add("rushlight-tosa-lower-pools", lowerPools);
  passes.addPass(createExpandPass(Dialect::Tosa, isLeftToTosa));
  add("rushlight-tosa-split-complex", splitComplex);
  add("rushlight-tosa-expand-indexing", expandIndexing);
  // Constants are folded at their least sizes, and while f64 still has its digits.
  add("rushlight-tosa-sink-views", sinkViews);
  add("rushlight-tosa-fold-constants", foldConstants);
  add("rushlight-tosa-narrow-floats", narrowFloats);
  add("rushlight-tosa-narrow-integers", narrowIntegers);
  add("rushlight-tosa-legalize-types", legalizeTypes);
  passes.addPass(createExpandFunctionsPass(
      {Trunc, RoundEven, Expm1, Log1p, Log2, Tan, Asin, Acos, Atan, Atan2, Sinh, Cosh, Rem}));
  add("rushlight-tosa-sink-views", sinkViews);
  add("rushlight-tosa-limit-ranks", limitRanks);
  passes.addPass(makePass(
      "rushlight-lower-to-tosa", "Write primitives as TOSA",
      [appendsWeights = options.appendsWeights](mlir::ModuleOp module) {
        TosaLowering(module, appendsWeights, hasWideSymbols(module) ? DType::I64 : DType::I32)
            .run();
      },
      [](mlir::DialectRegistry &registry) { registry.insert<TosaDialect>(); }));
}
