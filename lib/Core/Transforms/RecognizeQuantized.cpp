/// Programs spell a quantised weight in many ways: with PyTorch's quantisation ops, with bit
/// arithmetic on the bytes of a GGUF tensor, or in an inlined kernel. This pass goes by what the
/// indices show, and so needs no pattern for each.
#include "ExpansionTree.h"
#include "Tabulate.h"
#include "UniqueOps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Expansion.h"
#include "rushlight/Core/IntegerRange.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Core/Rounding.h"
#include "rushlight/Core/TiedGathers.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

static bool isOfBlock(Value value) { return findSharedRun(value) >= minBlockSize; }

/// The bits of the first whole numbers behind `value` that differ within a block, or 0.
static int64_t countCodeBits(Value value) {
  if (isOfBlock(value))
    return 0;
  if (GatherOp lookup = findLookup(value))
    return countCodeBits(lookup.getIndices()[0]);
  if (std::optional<Range> range = findCodeRange(value); range && !hasZeroPoints(value))
    return countBits(*range);
  if (!isExpansionStep(value.getDefiningOp()))
    return 8 * getByteSize(getDType(value));
  int64_t bits = 0;
  for (mlir::OpOperand &input : getStepInputs(value.getDefiningOp()))
    bits = std::max(bits, countCodeBits(input.get()));
  return bits;
}

namespace {
/// An operand as `codes * scales + offsets`. Each part has the operand's sizes, or is null.
struct Parts {
  Value codes, scales, offsets;
};

/// A step that combines codes with a value of their block, which is its right operand unless the
/// order does not matter.
struct BlockStep {
  MapKind kind;
  Value codes, parameter;

  static std::optional<BlockStep> match(Value value) {
    using enum MapKind;
    auto map = value.getDefiningOp<MapOp>();
    if (!isExpansionStep(map) || !llvm::is_contained({Add, Sub, Mul, Div}, map.getKind()))
      return std::nullopt;
    for (size_t number = 0; number < (map.getKind() == Add || map.getKind() == Mul ? 2 : 1);
         ++number)
      if (isOfBlock(map.getOperand(1 - number)) && !isOfBlock(map.getOperand(number)))
        return BlockStep{map.getKind(), map.getOperand(number), map.getOperand(1 - number)};
    return std::nullopt;
  }
};

class Recognizer {
public:
  explicit Recognizer(MatmulOp matmul) : matmul(matmul), builder(matmul.getLoc(), matmul) {}

  void run(const ExpansionTree &expansion, bool mayRoundLeft, bool isConstant) {
    Value steps, operand;
    if (mayRoundLeft && getDType(matmul) == DType::F32) {
      steps = expansion.rebuild(builder, /*keepsRounding=*/false);
      Parts parts = separateAll(steps);
      if (findCodeRange(parts.codes)) {
        operand = dequantize(parts);
        matmul->setDiscardableAttr(mayRoundLeftAttrName, builder.getUnitAttr());
      }
    }
    if (!operand) {
      steps = expansion.rebuild(builder, !matmul.getExcessPrecision());
      operand = dequantize(separateLast(steps));
    }
    if (isConstant)
      gatherFromColumns(findTiedGathers(*matmul->getBlock(), steps), operand);
    matmul.getRhsMutable().set(applyBatchViews(matmul.getRhs(), operand));
  }

private:
  /// Takes apart only last steps of the form `codes * scale + offset`, in the matmul's precision.
  Parts separateLast(Value operand) {
    std::optional<BlockStep> shift = BlockStep::match(operand);
    if (shift && shift->kind != MapKind::Add && shift->kind != MapKind::Sub)
      shift.reset();
    std::optional<BlockStep> scaling = BlockStep::match(shift ? shift->codes : operand);
    if (!scaling || scaling->kind != MapKind::Mul || getDType(operand) != getDType(matmul) ||
        !isFloat(getDType(operand)))
      return {operand};
    Parts parts{scaling->codes, scaling->parameter};
    if (shift)
      parts.offsets = addToOffsets({}, shift->kind, shift->parameter);
    return parts;
  }

  /// Gathers every step with a value of the block in the scales and offsets, in f32. A zero point
  /// thus becomes an offset, unless it is the same for all blocks.
  Parts separateAll(Value value) {
    auto cast = value.getDefiningOp<CastOp>();
    if (isExpansionStep(cast) && isFloat(getDType(value)))
      return separateAll(cast.getInput());
    std::optional<BlockStep> step = BlockStep::match(value);
    if (!step || !isAffine(value, *step))
      return {toFloat(value)};
    Parts parts = separateAll(step->codes);
    Value parameter = toFloat(step->parameter);
    if (step->kind == MapKind::Add || step->kind == MapKind::Sub) {
      parts.offsets = addToOffsets(parts.offsets, step->kind, parameter);
      return parts;
    }
    parts.scales = !parts.scales && step->kind == MapKind::Mul
                       ? parameter
                       : apply(step->kind, {getScales(parts), parameter});
    if (parts.offsets)
      parts.offsets = apply(step->kind, {parts.offsets, parameter});
    return parts;
  }

  /// Whether the step should leave the codes, and would give the same in floats.
  static bool isAffine(Value result, const BlockStep &step) {
    std::optional<Range> parameter = findIntegerRange(step.parameter);
    if (parameter && parameter->min == parameter->max && findCodeRange(result))
      return false;
    // A zero point may wrap a narrow integer around.
    return isFloat(getDType(result)) ||
           ((step.kind == MapKind::Add || step.kind == MapKind::Sub) &&
            getByteSize(getDType(result)) >= 4 && findCodeRange(step.codes));
  }

  Value addToOffsets(Value offsets, MapKind kind, Value term) {
    if (offsets)
      return apply(kind, {offsets, term});
    return kind == MapKind::Add ? term : apply(MapKind::Neg, {term});
  }

  Value getScales(const Parts &parts) {
    if (parts.scales)
      return parts.scales;
    TensorType type = getTensorType(parts.codes);
    Value one = ConstantOp::create(builder, type.with(Shape()), encodeFloat(1, type.getDType()));
    return BroadcastOp::create(
        builder, type, ReshapeOp::create(builder, type.with(Shape(type.getRank(), 1)), one));
  }

  Value apply(MapKind kind, mlir::ValueRange operands) {
    return markRecomputed(MapOp::create(builder, kind, operands));
  }

  Value toFloat(Value value) { return castInExpansion(builder, value, DType::F32); }

  Value dequantize(Parts parts) {
    TensorType type = getTensorType(parts.codes);
    BlockFormat format{.bits = std::max<int64_t>(countCodeBits(parts.codes), 1),
                       .size = *type.getSizes().end()[-2].getConstant(),
                       .hasOffset = bool(parts.offsets)};
    if (parts.offsets)
      parts.scales = getScales(parts);
    for (Value parameter : {parts.scales, parts.offsets})
      if (parameter)
        format.size = std::gcd(format.size, findSharedRun(parameter));
    if (!parts.scales)
      format.size = findBlockSize(parts.codes);
    return markRecomputed(DequantizeOp::create(builder, type, format, parts.codes,
                                               takeFirstOfEachBlock(parts.scales, format.size),
                                               takeFirstOfEachBlock(parts.offsets, format.size)));
  }

  /// The longest run for which all values of a block that are behind `value` stay the same.
  static int64_t findBlockSize(Value value) {
    if (isOfBlock(value))
      return findSharedRun(value);
    int64_t size = *getTensorType(value).getSizes().end()[-2].getConstant();
    if (isExpansionStep(value.getDefiningOp()) && !findCodeRange(value))
      for (mlir::OpOperand &input : getStepInputs(value.getDefiningOp()))
        size = std::gcd(size, findBlockSize(input.get()));
    return size;
  }

  Value takeFirstOfEachBlock(Value value, int64_t blockSize) {
    return value ? sliceDepth(builder, value, blockSize) : Value();
  }

  /// Repeats for `operand` the batch views that `original` ends in.
  Value applyBatchViews(Value original, Value operand) {
    Operation *view = original.getDefiningOp();
    return isBatchView(view)
               ? cloneView(builder, view, applyBatchViews(view->getOperand(0), operand))
               : operand;
  }

  MatmulOp matmul;
  mlir::ImplicitLocOpBuilder builder;
};

/// Decides which operands of one function's matmuls are better expanded as they are read.
class Finder {
public:
  explicit Finder(mlir::Block &body)
      : constants(findConstantValues(body)), loadTimeValues(findLoadTimeValues(body)) {}

  std::optional<ExpansionTree> find(MatmulOp matmul, bool mayRoundLeft) const {
    Value operand = matmul.getRhs();
    while (isBatchView(operand.getDefiningOp()))
      operand = operand.getDefiningOp()->getOperand(0);
    int64_t elements = getTensorType(operand).getElementCount().getConstant().value_or(0);
    if (matmul.isPacked() || elements == 0)
      return std::nullopt;
    // A batch of operands that are not constant holds activations, as in attention, and no weight.
    if (!constants.contains(operand) && operand == matmul.getRhs() &&
        product(getTensorType(operand).getSizes().drop_back(2)) != 1)
      return std::nullopt;
    ExpansionTree expansion(operand, loadTimeValues);
    bool isKept = loadTimeValues.contains(skipViews(operand));
    if (!expansion.hasSteps())
      return std::nullopt;
    if (!isKept && constants.contains(operand) && expansion.readsOnly(loadTimeValues))
      return expansion;
    if (!isFloat(getDType(matmul)) || expansion.getIntegerBytes() == 0 ||
        expansion.getBytes() >= 2 * elements)
      return std::nullopt;
    // A small weight could be expanded at load time, but a model has many, and few rows wait for
    // their bytes.
    constexpr int64_t minCodeBytes = 2048, manyRows = 64;
    bool hasManyRows = (matmul.getType().getSizes().end()[-2] >= manyRows).isTrue();
    if (isKept && (expansion.getIntegerBytes() < minCodeBytes || (hasManyRows && !mayRoundLeft)))
      return std::nullopt;
    return expansion;
  }

  bool isConstant(Value value) const { return constants.contains(value); }

private:
  llvm::DenseSet<Value> constants, loadTimeValues;
};
} // namespace

static void recognizeQuantized(mlir::Block &body, bool roundsActivations) {
  tabulateDecodedWeights(body);
  Finder finder(body);
  for (MatmulOp matmul : body.getOps<MatmulOp>()) {
    bool mayRoundLeft = roundsActivations || matmul->hasAttr(allowsRoundingAttrName);
    if (std::optional<ExpansionTree> expansion = finder.find(matmul, mayRoundLeft))
      Recognizer(matmul).run(*expansion, mayRoundLeft, finder.isConstant(matmul.getRhs()));
  }
  dropDeadOps(body);
}

std::unique_ptr<mlir::Pass> core::createRecognizeQuantizedPass(bool roundsActivations) {
  return makePass("rushlight-recognize-quantized", "Find the quantised operands of matmuls",
                  [=](mlir::ModuleOp module) {
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      recognizeQuantized(function.front(), roundsActivations);
                  });
}
