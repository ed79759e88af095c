/// Follows quantised tensors from their codes to the next quantisation, in whatever way a program
/// spells the steps between. Each value is described, where it can be, as an `Affine` and as a
/// `Table`. Integer ops are made beside the float ones, which die if nothing else needs them.
#include "Affine.h"
#include "Common/Pools.h"
#include "Steps.h"
#include "rushlight/Core/Analysis.h"

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using namespace rushlight::exporter::tosa;
using enum MapKind;
using mlir::Operation;
using mlir::Value;
using OptionalAffine = std::optional<Affine>;

/// What is subtracted from bytes of this dtype to give TOSA's, which have a sign.
static double getBias(DType dtype) { return dtype == DType::U8 ? 128 : 0; }

/// Between unsigned bytes and the signed ones that are 128 less.
static Value flipSigns(Rewriter &b, Value bytes) {
  DType other = getDType(bytes) == DType::U8 ? DType::I8 : DType::U8;
  auto literal = bytes.getDefiningOp<LiteralOp>();
  if (!literal)
    return (b.term(bytes) ^ 128).to(other);
  std::vector<char> data(literal.getData().getNumElements());
  literal.copyBytes(reinterpret_cast<std::byte *>(data.data()));
  for (char &byte : data)
    byte = char(byte ^ 128);
  return b.make<LiteralOp>(literal.getType().with(other), llvm::ArrayRef(data));
}

namespace {
/// An elementwise function of one tensor of signed bytes.
struct Table {
  Value codes;
  /// For each code, from the lowest.
  Elements values;
};

class Quantizer {
public:
  void visit(Operation *op) {
    Rewriter b(op);
    for (Value operand : op->getOperands())
      if (isByte(getDType(operand)) && !affines.contains(operand))
        noteCodes(operand, getDType(operand) == DType::U8 ? flipSigns(b, operand) : operand);
    if (llvm::none_of(op->getOperands(),
                      [&](Value one) { return affines.contains(one) || tables.contains(one); }) &&
        !isRounding(op))
      return;
    Value result = op->getResult(0);
    if (std::optional<Table> table = tabulate(b, op))
      tables[result] = *table;
    if (auto cast = mlir::dyn_cast<CastOp>(op); cast && isByte(getDType(cast)))
      return quantize(b, cast);
    if (mlir::isa<MatmulOp, ConvolutionOp>(op))
      return multiplyCodes(b, op);
    if (OptionalAffine affine = describe(b, op))
      affines[result] = *affine;
  }

private:
  static bool isRounding(Operation *op) {
    auto map = mlir::dyn_cast<MapOp>(op);
    return map && map.getKind() == RoundEven;
  }

  void noteCodes(Value bytes, Value codes) {
    auto bias = int64_t(getBias(getDType(bytes)));
    affines[bytes] = {{{codes, 1, -bias}}};
    auto values = llvm::seq<int64_t>(bias - 128, bias + 128);
    tables[bytes] = {codes, {values.begin(), values.end()}};
  }

  OptionalAffine find(Value value) const {
    auto found = affines.find(value);
    return found == affines.end() ? std::nullopt : OptionalAffine(found->second);
  }

  std::optional<double> findNumber(Value value) {
    std::optional<Coefficients> known = constants.findCoefficients(value);
    return known && known->isUniform() ? (*known)[0] : findRepeatedNumber(value);
  }

  std::optional<Table> tabulate(Rewriter &b, Operation *op) {
    if (isView(op) && tables.contains(op->getOperand(0))) {
      Table table = tables.at(op->getOperand(0));
      table.codes = b.repeat(op, table.codes, getTensorType(op->getResult(0)).with(DType::I8));
      return table;
    }
    if (!mlir::isa<MapOp, CastOp>(op))
      return std::nullopt;
    Value codes;
    llvm::SmallVector<Elements, 3> operands;
    for (Value operand : op->getOperands()) {
      if (auto found = tables.find(operand); found != tables.end()) {
        if (codes && codes != found->second.codes)
          return std::nullopt;
        codes = found->second.codes;
        operands.push_back(found->second.values);
      } else if (std::optional<double> number = findNumber(operand)) {
        operands.push_back({*number});
      } else {
        return std::nullopt;
      }
    }
    auto values = computeElements(
        op, llvm::to_vector_of<const Elements *>(llvm::make_pointer_range(operands)));
    return codes && values ? std::optional(Table{codes, *values}) : std::nullopt;
  }

  OptionalAffine describe(Rewriter &b, Operation *op) {
    if (auto map = mlir::dyn_cast<MapOp>(op))
      return describeMap(b, map);
    if (auto insert = mlir::dyn_cast<InsertOp>(op))
      return describeInsert(b, insert);
    OptionalAffine input = find(op->getOperand(0));
    if (!input)
      return std::nullopt;
    if (auto reduce = mlir::dyn_cast<ReduceOp>(op))
      return describeReduce(b, reduce, *input);
    if (auto cast = mlir::dyn_cast<CastOp>(op)) {
      DType to = getDType(cast);
      bool isWhole = isInteger(getDType(cast.getInput())) || input->isRounded;
      bool keepsValues = getByteSize(to) >= 4 && (isFloat(to) || isWhole);
      return keepsValues ? input : std::nullopt;
    }
    return isView(op) ? input->follow(b, op) : std::nullopt;
  }

  OptionalAffine describeMap(Rewriter &b, MapOp op) {
    MapKind kind = op.getKind();
    if (kind == RoundEven)
      return round(op.getOperand(0));
    // Narrow integers may wrap.
    DType dtype = getDType(op);
    if (op.getNumOperands() != 2 || getByteSize(dtype) < 4 ||
        (isInteger(dtype) && kind >= Mul && kind <= Rem))
      return std::nullopt;
    OptionalAffine x = find(op.getOperand(0)), y = find(op.getOperand(1));
    if (auto known = x ? constants.findCoefficients(op.getOperand(1)) : std::nullopt)
      return applyConstant(kind, *x, *known);
    if (y && kind == Sub) {
      y = y->multiply(-1);
      kind = Add;
    }
    if (auto known = y && kind != Div ? constants.findCoefficients(op.getOperand(0)) : std::nullopt)
      return applyConstant(kind, *y, *known);
    if (!x || !y)
      return std::nullopt;
    if (kind == Add)
      return x->add(*y);
    const Summand *lhs = x->getDequantized(), *rhs = y->getDequantized();
    auto scale = lhs && rhs ? combine(lhs->scale, rhs->scale, std::multiplies()) : std::nullopt;
    if (kind != Mul || !scale)
      return std::nullopt;
    Value products = b.map(Mul, {lhs->center(b), rhs->center(b)});
    return Affine{.summands = {{products, *scale, 0, lhs->magnitude * rhs->magnitude}},
                  .isInexact = x->isInexact || y->isInexact};
  }

  static OptionalAffine applyConstant(MapKind kind, const Affine &x, Coefficients known) {
    for (double &number : known.numbers) {
      number = kind == Sub ? -number : kind == Div ? 1 / number : number;
      if (!std::isfinite(number))
        return std::nullopt;
    }
    if (kind == Add || kind == Sub)
      return x.add(known);
    if (kind == Mul || kind == Div)
      return x.multiply(known);
    if ((kind != Min && kind != Max) || !known.isUniform() ||
        (x.isRounded && known[0] != std::trunc(known[0])))
      return std::nullopt;
    return kind == Min ? x.clamp(-INFINITY, known[0]) : x.clamp(known[0], INFINITY);
  }

  /// Where integers cannot do the work, the one summand has the floats as its codes.
  Affine round(Value input) const {
    OptionalAffine given = find(input);
    Affine result = given && given->isInexact && !given->isRounded && !given->hasLowestPadding
                        ? *given
                        : Affine{{{input}}};
    result.isRounded = true;
    result.least = std::nearbyint(result.least);
    result.greatest = std::nearbyint(result.greatest);
    return result;
  }

  /// A padding or a concatenation.
  OptionalAffine describeInsert(Rewriter &b, InsertOp op) {
    OptionalAffine result = find(op.getUpdate());
    if (!result || !result->getDequantized() || !result->summands.front().scale.isUniform())
      return std::nullopt;
    Summand &part = result->summands.front();
    TensorType type = op.getType().with(DType::I8);
    Value target;
    if (op.getTarget().getDefiningOp<UndefinedOp>()) {
      target = b.make<UndefinedOp>(type);
    } else if (std::optional<double> number = findRepeatedNumber(op.getTarget())) {
      result->hasLowestPadding = *number == -INFINITY;
      double code =
          result->hasLowestPadding ? -128 : (*number / part.scale[0]) + double(part.zeroPoint);
      if (code != std::trunc(code) || code < -128 || code > 127)
        return std::nullopt;
      target = b.makeLiteral(type, code);
    } else if (OptionalAffine whole = find(op.getTarget());
               whole && whole->isSum() && whole->summands.size() == 1 &&
               whole->summands.front().hasBytes() && joinParameters(op, *whole, *result)) {
      target = whole->summands.front().codes;
    } else {
      return std::nullopt;
    }
    part.codes = b.repeat(op, {target, part.codes}, type);
    return result;
  }

  /// Gives `part` the parameters of all of the insert's result. Parts that have different ones get
  /// one for each index along the axis that joins them.
  static bool joinParameters(InsertOp op, const Affine &whole, Affine &part) {
    const Summand &theirs = whole.summands.front();
    Summand &own = part.summands.front();
    part.isInexact |= whole.isInexact;
    if (theirs.scale.is(own.scale[0]) && theirs.zeroPoint == own.zeroPoint && whole.offset.is(0))
      return true;
    Shape sizes = getShape(op), counts = getShape(op.getUpdate());
    int64_t axis = llvm::mismatch(sizes, counts).first - sizes.begin();
    if (axis == sizes.size())
      return false;
    auto known =
        getConstants({op.getStarts()[axis], std::exchange(counts[axis], sizes[axis]), sizes[axis]});
    auto liesAlong = [&](const Coefficients &given) {
      return given.isUniform() || given.axis == axis;
    };
    if (!known || counts != sizes || op.getSteps()[axis] != 1 || !liesAlong(theirs.scale) ||
        !liesAlong(whole.offset))
      return false;
    Elements scales, offsets;
    for (int64_t index = 0; index < (*known)[2]; ++index) {
      bool isOwn = index >= (*known)[0] && index < (*known)[0] + (*known)[1];
      const Summand &source = isOwn ? own : theirs;
      scales.push_back(source.scale[index]);
      offsets.push_back((isOwn ? 0 : whole.offset[index]) -
                        (scales.back() * double(source.zeroPoint)));
    }
    own.scale = {scales, axis};
    own.zeroPoint = 0;
    part.offset = {offsets, axis};
    return true;
  }

  OptionalAffine describeReduce(Rewriter &b, ReduceOp op, Affine input) {
    Summand &only = input.summands.front();
    if (input.summands.size() != 1 || !only.hasBytes() || !only.scale.isUniform() ||
        !input.offset.is(0))
      return std::nullopt;
    if (op.getCombiner() == Combiner::Max && only.scale[0] > 0) {
      only.codes = b.repeat(op, only.codes, op.getType().with(DType::I8));
      input.hasLowestPadding = false;
      return input;
    }
    SymInt count = 1;
    for (int64_t axis : op.getAxes())
      count = count * getShape(op.getInput())[axis];
    if (op.getCombiner() != Combiner::Sum || !input.isSum() || !isFloat(getDType(op)) ||
        !(count <= INT32_MAX / 255).isTrue())
      return std::nullopt;
    Value sums = sumWindows(b, op);
    sums = sums ? sums : b.repeat(op, only.center(b), op.getType().with(DType::I32));
    only = {sums, only.scale, 0, only.magnitude * double(count.getRange().max)};
    return input;
  }

  /// TOSA's average of bytes cannot change their scale, but a depthwise convolution gives the sums.
  /// Null unless the op pools images.
  Value sumWindows(Rewriter &b, ReduceOp op) const {
    std::optional<Pool> pool = findPool(op);
    OptionalAffine input = pool ? find(pool->input) : std::nullopt;
    if (!pool || !input || !input->getDequantized() || pool->axes.size() < 3)
      return {};
    Shape sizes = getShape(pool->input), strides, dilations, before, after;
    auto isKept = [&](size_t axis) { return pool->axes[axis].keeps(sizes[axis]); };
    size_t channelAxis = isKept(sizes.size() - 1) ? sizes.size() - 1 : 1;
    if (!isKept(0) || !isKept(channelAxis))
      return {};
    Shape filter{sizes[channelAxis]};
    for (auto [number, axis] : llvm::enumerate(pool->axes))
      if (number != 0 && number != channelAxis) {
        filter.push_back(axis.size);
        strides.push_back(axis.stride);
        dilations.push_back(axis.dilation);
        before.push_back(axis.before);
        after.push_back(axis.after);
      }
    filter.push_back(1);
    Value ones = b.cast(b.fill(b.getTensor(DType::I8, filter), 1), DType::I32);
    Value sums =
        b.make<ConvolutionOp>(b.getTensor(DType::I32, pool->getCounts()), ConvolutionKind::Forward,
                              input->summands.front().center(b), ones, Value(), strides, dilations,
                              before, after, filter.front(), channelAxis == 1);
    return b.reshape(b.reorder(sums, pool->order), getShape(op));
  }

  /// The scale of an operand, along the axes of the product. Nothing if it changes along the sum.
  static std::optional<Coefficients> alignScale(Operation *op, size_t side, Coefficients scale) {
    int64_t last = getTensorType(op->getResult(0)).getRank() - 1;
    auto convolution = mlir::dyn_cast<ConvolutionOp>(op);
    if (scale.isUniform() || (!convolution && scale.axis != last - int64_t(side)))
      return scale;
    if (!convolution || side == 0)
      return std::nullopt;
    bool isForward = convolution.getKind() == ConvolutionKind::Forward;
    bool isTransposed = convolution.getKind() == ConvolutionKind::Transposed;
    if (isForward ? scale.axis != 0
                  : !isTransposed || scale.axis != last || convolution.getGroups() != 1)
      return std::nullopt;
    scale.axis = convolution.getChannelsFirst() ? 1 : last;
    return scale;
  }

  void multiplyCodes(Rewriter &b, Operation *op) {
    Value result = op->getResult(0);
    auto convolution = mlir::dyn_cast<ConvolutionOp>(op);
    SymInt depth = !convolution ? getShape(op->getOperand(0)).back()
                   : convolution.getKind() == ConvolutionKind::Forward
                       ? convolution.getDepth()
                       : getTensorType(op->getOperand(1)).getElementCount();
    std::optional<Coefficients> scale = 1;
    llvm::SmallVector<Value> operands;
    double magnitude = double(depth.getRange().max);
    for (size_t side = 0; side < 2; ++side) {
      OptionalAffine affine = find(op->getOperand(side));
      const Summand *factor = affine ? affine->getDequantized() : nullptr;
      auto own = factor ? alignScale(op, side, factor->scale) : std::nullopt;
      scale = own ? combine(*scale, *own, std::multiplies()) : std::nullopt;
      if (!scale)
        return;
      operands.push_back(factor->center(b));
      magnitude *= double(128 + std::abs(factor->zeroPoint));
    }
    // A product of i32 wraps in the same way.
    TensorType type = getTensorType(result);
    if (magnitude > INT32_MAX && type.getDType() != DType::I32)
      return;
    Value sums = b.repeat(op, operands, type.with(DType::I32));
    Term product = b.term(sums).to(type.getDType());
    product = scale->is(1) ? product : product * b.term(spread(b, *scale, type));
    result.replaceAllUsesWith(product);
    affines[product] = {.summands = {{sums, *scale, 0, magnitude}}, .isInexact = true};
  }

  void quantize(Rewriter &b, CastOp op) {
    double bias = getBias(getDType(op));
    OptionalAffine affine = find(op.getInput());
    if (affine && (!affine->isRounded || affine->least - bias < INT8_MIN ||
                   affine->greatest - bias > INT8_MAX || std::abs(affine->shift) > 0x1p20))
      affine.reset();
    bool hasFloats = affine && isFloat(getDType(affine->summands.front().codes));
    Value codes = affine && !hasFloats ? affine->rescale(b, bias) : Value();
    if (auto found = tables.find(op);
        !codes && found != tables.end() && isFloat(getDType(op.getInput()))) {
      Elements entries = found->second.values;
      for (double &entry : entries)
        entry -= bias;
      codes = b.makeNative(
          "table", op.getType().with(DType::I8),
          {found->second.codes, b.makeLiteral(b.getTensor(DType::I8, {256}), entries)});
    }
    if (!codes && hasFloats) {
      Term x = b.term(affine->summands.front().codes);
      x = minimum(maximum(x, affine->least - affine->shift), affine->greatest - affine->shift);
      Term whole = b.term(b.roundToI32(x));
      codes = (affine->shift == bias ? whole : whole + (affine->shift - bias)).to(DType::I8);
    }
    if (!codes)
      return;
    Value bytes = bias == 0 ? codes : flipSigns(b, codes);
    op.replaceAllUsesWith(bytes);
    noteCodes(bytes, codes);
  }

  ConstantEvaluator constants;
  llvm::DenseMap<Value, Affine> affines;
  llvm::DenseMap<Value, Table> tables;
};
} // namespace

void tosa::computeInIntegers(mlir::ModuleOp module) {
  Quantizer quantizer;
  for (Operation *op : listOps(module))
    quantizer.visit(op);
}
