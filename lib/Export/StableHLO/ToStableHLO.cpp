/// Each primitive as StableHLO, whose ops https://openxla.org/stablehlo/spec defines.
#include "Common/ExpandFunctions.h"
#include "Common/SourceOps.h"
#include "Passes.h"
#include "StableHLOBuilder.h"
#include "rushlight/Core/Concatenation.h"
#include "rushlight/Core/Convolution.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;

namespace {
class StableHLODialect : public ForeignDialect {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(StableHLODialect)
  static constexpr llvm::StringLiteral getDialectNamespace() { return "stablehlo"; }
  explicit StableHLODialect(mlir::MLIRContext *context)
      : ForeignDialect(getDialectNamespace(), context, mlir::TypeID::get<StableHLODialect>()) {}
};

class StableHLOLowering : public StableHLOBuilder {
public:
  using StableHLOBuilder::StableHLOBuilder;

private:
  Values lowerPrimitive(Operation *op) override {
    if (TensorType type = getTensorType(op->getResult(0)); type.getElementCount() == 0)
      return {fill(type, 0)};
    Value result =
        llvm::TypeSwitch<Operation *, Value>(op)
            .Case<SizeOp, IotaOp, UndefinedOp, MapOp, CastOp, BitcastOp, ReshapeOp, BroadcastOp,
                  PermuteOp, SliceOp, StridedOp, InsertOp, GatherOp, ScatterOp, ReduceOp, SortOp,
                  MatmulOp, ConvolutionOp>([&](auto typed) -> Value { return lower(typed); })
            .Default([&](Operation *) -> Value {
              refuse(op,
                     format("StableHLO has nothing like {}", op->getName().getStringRef().str()));
            });
    // A check may have shown a size to be a constant that the op's own rules leave open.
    return {recast(result, convert(getTensorType(op->getResult(0))))};
  }

  llvm::SmallVector<Tensor> getTensors(ValueRange traced) {
    return llvm::map_to_vector(traced, [&](Value one) { return getTensor(one); });
  }

  //===--- Elements ---------------------------------------------------------------------------===//

  Value lower(SizeOp op) { return evaluate(op.getValue()); }
  Value lower(IotaOp op) { return iota(op.getType().getShape(), 0); }
  Value lower(UndefinedOp op) { return fill(op.getType(), 0); }

  Value lower(MapOp op) {
    using enum MapKind;
    MapKind kind = op.getKind();
    DType dtype = getTensorType(op.getInputs().back()).getDType();
    Values inputs = llvm::map_to_vector(op.getInputs(), [&](Value input) { return get(input); });
    if (kind == Equal || kind == Less || kind == LessEqual)
      return compare(kind == Equal ? "EQ" : kind == Less ? "LT" : "LE", inputs[0], inputs[1]);
    if (kind == Abs && dtype == DType::U8)
      return inputs[0];
    return makeTensor(getStableHLOName(kind, dtype), op.getType(), inputs);
  }

  Value lower(CastOp op) { return cast(getTensor(op.getInput()), op.getType().getDType()); }

  Value lower(BitcastOp op) {
    Tensor bits = getTensor(op.getInput());
    bits.type = bits.type.with(op.getType().getDType());
    if (convert(bits.type) != bits.value.getType())
      bits = makeTensor("bitcast_convert", bits.type, bits.value);
    return reshape(bits, op.getType().getShape());
  }

  //===--- Views ------------------------------------------------------------------------------===//

  Value lower(ReshapeOp op) { return reshape(getTensor(op.getInput()), op.getType().getShape()); }

  /// A channels-last layer reads its bias so. It is cheaper to transpose that before it is
  /// repeated.
  Value lower(PermuteOp op) {
    auto repeated = op.getInput().getDefiningOp<BroadcastOp>();
    if (!repeated)
      return permute(getTensor(op.getInput()), op.getOrder());
    if (ConstantOp constant = findRepeatedConstant(repeated))
      return broadcast(getTensor(constant), op.getType().getShape(), {});
    return broadcast(permute(getTensor(repeated.getInput()), op.getOrder()),
                     op.getType().getShape(), listAxes(0, op.getType().getRank()));
  }

  Value lower(BroadcastOp op) {
    if (auto view = op.getInput().getDefiningOp<ReshapeOp>())
      if (auto axes = findAxes(view.getInput().getType().getSizes(), view.getType().getSizes()))
        return broadcast(getTensor(view.getInput()), op.getType().getShape(), *axes);
    return broadcast(getTensor(op.getInput()), op.getType().getShape(),
                     listAxes(0, op.getType().getRank()));
  }

  Value lower(SliceOp op) {
    Shape starts = op.getStarts(), steps = op.getSteps(), sizes = op.getType().getShape();
    Axes reversed;
    for (auto [axis, start, step, size] : llvm::enumerate(starts, steps, sizes))
      if ((step < 0).isTrue()) {
        start = max(start + (size - 1) * step, 0) * (size > 0).asInt();
        step = -step;
        reversed.push_back(int64_t(axis));
      }
    return reverse(slice(getTensor(op.getInput()), starts, sizes, steps), reversed);
  }

  Value lower(StridedOp op) {
    return take(getTensor(op.getInput()),
                getPositions(op.getType().getShape(), op.getOffset(), op.getStrides()));
  }

  //===--- Indexing ---------------------------------------------------------------------------===//

  Value lower(InsertOp op) {
    if (std::optional<Concatenation> whole = Concatenation::match(op))
      return concatenate(getTensors(whole->parts), whole->axis);
    if (std::optional<Padding> padding = findPadding(op)) {
      ConstantOp constant = findRepeatedConstant(padding->element);
      Tensor element = constant ? getTensor(constant) : reshape(getTensor(padding->element), {});
      return pad(getTensor(padding->input), element, padding->before, padding->after);
    }
    Tensor target = getTensor(op.getTarget()), update = getTensor(op.getUpdate());
    Shape steps = op.getSteps();
    while (!steps.empty() && steps.back() == 1)
      steps.pop_back();
    if (steps.empty())
      return insert(target, update, op.getStarts());
    // Each axis gets indices, up to the last that is not written whole.
    Shape sizes = update.type.getShape();
    while (sizes.size() > steps.size() && sizes.back() == target.getSize(sizes.size() - 1))
      sizes.pop_back();
    llvm::SmallVector<Tensor> indices;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      Shape strides(sizes.size(), 0);
      strides[axis] = op.getSteps()[axis];
      indices.push_back(getPositions(sizes, op.getStarts()[axis], strides));
    }
    return scatter(Combiner::Replace, target, update, indices, /*areUnique=*/true);
  }

  Value lower(GatherOp op) { return gather(getTensor(op.getInput()), getTensors(op.getIndices())); }

  Tensor scatter(Combiner combiner, Tensor target, Tensor update, llvm::ArrayRef<Tensor> indices,
                 bool areUnique) {
    if (update.type.getElementCount() == 0)
      return target;
    int64_t rank = indices.front().getRank();
    std::string numbers = format("scatter<update_window_dims = {0}, inserted_window_dims = {1}, "
                                 "scatter_dims_to_operand_dims = {1}, index_vector_dim = {2}>",
                                 spellList(listAxes(rank, update.getRank())),
                                 spellList(listAxes(0, int64_t(indices.size()))), rank);
    return makeCombining("scatter", combiner, target.type,
                         {target.value, stackIndices(indices).value, update.value},
                         {{"scatter_dimension_numbers", spellAttribute(numbers)},
                          {"unique_indices", builder.getBoolAttr(areUnique)}});
  }

  Value lower(ScatterOp op) {
    return scatter(op.getCombiner(), getTensor(op.getTarget()), getTensor(op.getUpdate()),
                   getTensors(op.getIndices()), /*areUnique=*/false);
  }

  //===--- Reductions -------------------------------------------------------------------------===//

  Value lower(ReduceOp op) {
    DType dtype = op.getType().getDType();
    uint64_t identity = getIdentity(op.getCombiner(), dtype);
    if (op.getInput().getType().getElementCount() == 0)
      return fill(op.getType(), identity);
    Tensor neutral = makeScalar(dtype, identity);
    if (std::optional<Pool> pool = findPool(op))
      return reshape(permute(reduceWindows(*pool, op.getCombiner(), neutral), pool->order),
                     op.getType().getShape());
    return makeCombining("reduce", op.getCombiner(), op.getType(),
                         {get(op.getInput()), neutral.value},
                         {{"dimensions", getArray(op.getAxes())}});
  }

  Value lower(SortOp op) {
    Tensor keys = getTensor(op.getKeys());
    int64_t last = keys.getRank() - 1;
    Tensor order = iota(keys.type.getShape(), last);
    Values operands{keys.value, order.value};
    Operation *sort = emitOp(
        "sort", ValueRange(operands).getTypes(), operands,
        {{"dimension", builder.getI64IntegerAttr(last)}, {"is_stable", builder.getBoolAttr(true)}},
        /*regionCount=*/1);
    Type key = getScalarType(keys.getDType()), index = getScalarType(DType::I64);
    fillRegion(sort->getRegion(0), {key, key, index, index},
               [&](ValueRange pairs) { return Values{compare("LT", pairs[0], pairs[1])}; });
    return slice({sort->getResult(1), order.type}, last, 0, op.getType().getSizes().back());
  }

  //===--- Products ---------------------------------------------------------------------------===//

  Value lower(MatmulOp op) { return multiply(op); }
  Value lower(ConvolutionOp op) { return convolve(op); }
};
} // namespace

static bool isNative(Operation *op) {
  if (auto slice = mlir::dyn_cast<SliceOp>(op))
    return areConstant(slice.getSteps());
  return mlir::isa<StridedOp, InsertOp, GatherOp, ScatterOp, SortOp>(op);
}

/// These are attributes in StableHLO.
static void expandSymbolicConvolution(ConvolutionOp op) {
  if (op.getGroups().isConstant() && areConstant(op.getStrides()) && areConstant(op.getDilations()))
    return;
  op.replaceAllUsesWith(ConvolutionExpander(op).expand());
  op.erase();
}

void exporter::addStableHLOPasses(mlir::OpPassManager &passes, const ExportOptions &options) {
  using enum MapKind;
  passes.addPass(makePass("rushlight-expand-symbolic-convolutions",
                          "Spell out the convolutions whose parameters are not constants",
                          [](mlir::ModuleOp module) { module.walk(expandSymbolicConvolution); }));
  passes.addPass(createExpandFunctionsPass({Trunc, Log2, Asin, Acos, Atan, Sinh, Cosh, Erf}));
  passes.addPass(createExpandPass(Dialect::StableHLO, isNative));
  passes.addPass(createSimplifyPass());
  passes.addPass(makePass(
      "rushlight-lower-to-stablehlo", "Write primitives as StableHLO",
      [appendsWeights = options.appendsWeights](mlir::ModuleOp module) {
        StableHLOLowering(module, appendsWeights).run();
      },
      [](mlir::DialectRegistry &registry) { registry.insert<StableHLODialect>(); }));
}
