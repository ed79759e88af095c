/// Each primitive as StableHLO, whose ops https://openxla.org/stablehlo/spec defines.
#include "Common/ExpandFunctions.h"
#include "Common/Pools.h"
#include "Common/SourceOps.h"
#include "Passes.h"
#include "StableHLOBuilder.h"
#include "rushlight/Core/Concatenation.h"
#include "rushlight/Core/Convolution.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Support/Format.h"
#include "rushlight/Support/Minifloats.h"

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;

/// For all kinds but the comparisons.
static std::string getOpName(MapKind kind, DType dtype) {
  using enum MapKind;
  // clang-format off
  switch (kind) {
  case RoundEven:  return "round_nearest_even";
  case Exp:        return "exponential";
  case Expm1:      return "exponential_minus_one";
  case Log1p:      return "log_plus_one";
  case Sin:        return "sine";
  case Cos:        return "cosine";
  case Pow:        return "power";
  case Neg:        return "negate";
  case Sub:        return "subtract";
  case Mul:        return "multiply";
  case Div:        return "divide";
  case Rem:        return "remainder";
  case Min:        return dtype == DType::Bool ? "and" : "minimum";
  case Max:        return dtype == DType::Bool ? "or" : "maximum";
  case ShiftLeft:  return "shift_left";
  case ShiftRight: return dtype == DType::U8 ? "shift_right_logical" : "shift_right_arithmetic";
  default:         return toString(kind);
  }
  // clang-format on
}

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
    return makeTensor(getOpName(kind, dtype), op.getType(), inputs);
  }

  /// It takes PyTorch's steps: narrow floats go by way of f32, and narrow integers wrap.
  Tensor cast(Tensor input, DType to) {
    auto isNarrow = [](DType dtype) { return isHalf(dtype) || isFloat8(dtype); };
    auto step = [&](DType dtype) {
      TensorType type = input.type.with(dtype);
      input = {recast(input, convert(type)), type};
    };
    if (input.getDType() != to && (isNarrow(input.getDType()) || isNarrow(to)))
      step(DType::F32);
    if (isFloat(input.getDType()) && isInteger(to) && getByteSize(to) < 4)
      step(to == DType::U8 ? DType::I64 : DType::I32);
    step(to);
    return input;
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
  Value lower(PermuteOp op) { return permute(getTensor(op.getInput()), op.getOrder()); }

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

  /// An op with a region that combines two elements.
  Tensor makeCombining(llvm::StringRef name, Combiner combiner, TensorType type,
                       ValueRange operands, Attributes attributes) {
    Operation *op = emitOp(name, convert(type), operands, attributes, /*regionCount=*/1);
    Type scalar = getScalarType(type.getDType());
    fillRegion(op->getRegion(0), {scalar, scalar}, [&](ValueRange pair) {
      return Values{combiner == Combiner::Replace
                        ? pair[1]
                        : apply(getOpName(getMapKind(combiner), type.getDType()), pair)};
    });
    return {op->getResult(0), type};
  }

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

  /// [axes, 2], for `reduce_window` and `convolution`.
  static Shape interleave(const Shape &before, const Shape &after) {
    Shape pairs;
    for (auto [low, high] : llvm::zip_equal(before, after))
      pairs.insert(pairs.end(), {low, high});
    return pairs;
  }

  mlir::Attribute getPadding(const Shape &before, const Shape &after) {
    auto type = mlir::RankedTensorType::get({int64_t(before.size()), 2}, builder.getI64Type());
    auto pairs = getStaticSizes(interleave(before, after), 0);
    return mlir::DenseElementsAttr::get(type, llvm::ArrayRef(pairs));
  }

  Tensor reduceWindows(const Pool &pool, Combiner combiner, Tensor neutral) {
    Tensor input = cast(getTensor(pool.input), neutral.getDType());
    Shape before, after, counts, zeros(pool.axes.size(), 0);
    Axes sizes, strides, dilations;
    for (auto [axis, length] : llvm::zip(pool.axes, input.type.getSizes())) {
      before.push_back(axis.before);
      after.push_back(axis.after);
      sizes.push_back(axis.size);
      strides.push_back(axis.stride);
      dilations.push_back(axis.dilation);
      SymInt slack = axis.before + length + axis.after - (axis.size - 1) * axis.dilation - 1;
      counts.push_back(floorDiv(slack, axis.stride) + 1);
    }
    // IREE takes the op's own padding only if all sizes are known.
    if (!areConstant(input.type.getSizes()) || !areConstant(interleave(before, after))) {
      input = pad(input, neutral, before, after);
      before = after = zeros;
    }
    Tensor all = makeCombining("reduce_window", combiner, input.type.with(counts),
                               {input.value, neutral.value},
                               {{"window_dimensions", getArray(sizes)},
                                {"window_strides", getArray(strides)},
                                {"window_dilations", getArray(dilations)},
                                {"padding", getPadding(before, after)}});
    return slice(all, zeros, pool.getCounts(), Shape(zeros.size(), 1));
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

  /// An operand of a product, as it was before any transpose. Its axis i is the tensor's `axes[i]`.
  struct Factor {
    Tensor tensor;
    Axes axes;
  };

  /// Halves and signed bytes stay narrow if both operands are alike.
  Factor getFactor(Operation *product, Value operand) {
    DType own = getTensorType(operand).getDType();
    auto isAlike = [&](Value other) { return getTensorType(other).getDType() == own; };
    bool staysNarrow = own != DType::U8 && llvm::all_of(product->getOperands(), isAlike);
    auto view = operand.getDefiningOp<PermuteOp>();
    Tensor tensor = getTensor(view ? view.getInput() : operand);
    return {staysNarrow ? tensor : cast(tensor, getTensorType(product->getResult(0)).getDType()),
            view ? Axes(view.getOrder()) : listAxes(0, tensor.getRank())};
  }

  /// By default XLA rounds the factors of f32 to 8 or 11 bits on an accelerator.
  mlir::NamedAttribute getPrecision(const Factor &factor) {
    mlir::Attribute level = spellAttribute(isHalf(factor.tensor.getDType()) ? "precision DEFAULT"
                                                                            : "precision HIGHEST");
    return {"precision_config", builder.getArrayAttr({level, level})};
  }

  Value lower(MatmulOp op) {
    if (op.getLhs().getType().getElementCount() == 0)
      return fill(op.getType(), 0);
    Factor lhs = getFactor(op, op.getLhs()), rhs = getFactor(op, op.getRhs());
    std::string numbers = format(
        "dot<lhs_batching_dimensions = {}, rhs_batching_dimensions = {}, "
        "lhs_contracting_dimensions = [{}], rhs_contracting_dimensions = [{}]>",
        spellList(llvm::ArrayRef(lhs.axes).drop_back(2)),
        spellList(llvm::ArrayRef(rhs.axes).drop_back(2)), lhs.axes.back(), rhs.axes.end()[-2]);
    return makeTensor("dot_general", op.getType(), {lhs.tensor.value, rhs.tensor.value},
                      {{"dot_dimension_numbers", spellAttribute(numbers)}, getPrecision(lhs)});
  }

  /// As in `[b, 0, 1, f]`: the letters of the first axis and of the channels, and spatial axes.
  static std::string spellLayout(llvm::ArrayRef<int64_t> axes, const char *first,
                                 const char *channels, size_t channelAxis) {
    std::vector<std::string> names(axes.size());
    for (int spatial = 0; auto [own, axis] : llvm::enumerate(axes))
      names[axis] = own == 0 ? first : own == channelAxis ? channels : std::to_string(spatial++);
    return "[" + llvm::join(names, ", ") + "]";
  }

  /// The weight of a transposed convolution as that of a forward one: [filters, reversed kernel...,
  /// groups * channels].
  Factor turnWeight(const Factor &weight, SymInt groups) {
    Tensor tensor = weight.tensor;
    int64_t rank = tensor.getRank();
    tensor = reverse(tensor, llvm::ArrayRef(weight.axes).slice(1, rank - 2));
    if (groups == 1)
      return {tensor, weight.axes};
    tensor = permute(tensor, weight.axes);
    Shape turned = tensor.type.getShape();
    turned.front() = floorDiv(turned.front(), groups);
    Shape split = turned;
    split.insert(split.begin(), groups);
    turned.back() = turned.back() * groups;
    Axes order = listAxes(1, rank);
    order.append({0, rank});
    return {reshape(permute(reshape(tensor, split), order), turned), listAxes(0, rank)};
  }

  /// All three kinds are one op, with other roles for the axes, the strides and the dilations.
  Value lower(ConvolutionOp op) {
    if (op.getLhs().getType().getElementCount() == 0 ||
        op.getRhs().getType().getElementCount() == 0)
      return fill(op.getType(), 0);
    bool isTransposed = op.getKind() == ConvolutionKind::Transposed;
    bool isGradient = op.getKind() == ConvolutionKind::WeightGradient;
    Factor lhs = getFactor(op, op.getLhs()), rhs = getFactor(op, op.getRhs());
    if (isTransposed)
      rhs = turnWeight(rhs, op.getGroups());

    size_t last = op.getType().getRank() - 1, channelAxis = op.getChannelsFirst() ? 1 : last;
    Axes inOrder = listAxes(0, op.getType().getRank());
    std::string layouts =
        isGradient ? format("conv<{}x{}->{}>", spellLayout(lhs.axes, "f", "b", channelAxis),
                            spellLayout(rhs.axes, "i", "o", channelAxis),
                            spellLayout(inOrder, "f", "b", last))
                   : format("conv<{}x{}->{}>", spellLayout(lhs.axes, "b", "f", channelAxis),
                            isTransposed ? spellLayout(rhs.axes, "i", "o", last)
                                         : spellLayout(rhs.axes, "o", "i", last),
                            spellLayout(inOrder, "b", "f", channelAxis));

    Shape strides = op.getStrides(), dilations = op.getDilations(), ones(strides.size(), 1);
    Shape before = op.getBefore(), after = op.getAfter(), kernel = op.getKernelSizes();
    for (size_t axis = 0; axis < kernel.size(); ++axis) {
      size_t place = axis + (op.getChannelsFirst() ? 2 : 1);
      SymInt length = getTensorType(op.getImage()).getSizes()[place];
      SymInt lastStart = (getTensorType(op.getOutput()).getSizes()[place] - 1) * strides[axis];
      SymInt span = (kernel[axis] - 1) * dilations[axis];
      if (isTransposed) {
        after[axis] = before[axis] + length - 1 - lastStart;
        before[axis] = span - before[axis];
      } else if (isGradient) {
        after[axis] = lastStart + span + 1 - before[axis] - length;
      }
    }

    auto groups = builder.getI64IntegerAttr(op.getGroups().getConstantTerm());
    auto one = builder.getI64IntegerAttr(1);
    llvm::SmallVector<mlir::NamedAttribute> attributes{
        {"dimension_numbers", spellAttribute(layouts)},
        {"window_strides", getArray(isTransposed ? ones
                                    : isGradient ? dilations
                                                 : strides)},
        {"lhs_dilation", getArray(isTransposed ? strides : ones)},
        {"rhs_dilation", getArray(isGradient ? strides : dilations)},
        {"feature_group_count", isGradient ? one : groups},
        {"batch_group_count", isGradient ? groups : one},
        getPrecision(lhs)};
    Values operands{lhs.tensor.value, rhs.tensor.value};
    if (Shape pairs = interleave(before, after); !areConstant(pairs)) {
      auto type = mlir::RankedTensorType::get({int64_t(kernel.size()), 2}, builder.getI64Type());
      operands.push_back(emit("reshape", type, makeVector(pairs)));
      return makeTensor("dynamic_conv", op.getType(), operands, attributes);
    }
    attributes.emplace_back("padding", getPadding(before, after));
    return makeTensor("convolution", op.getType(), operands, attributes);
  }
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
