#include "Constants.h"

#include "Rewriter.h"
#include "Steps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Convolution.h"
#include "rushlight/Core/Indexing.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using namespace rushlight::exporter::tosa;
using mlir::Operation;
using mlir::Value;

static constexpr int64_t maxElements = 1 << 16;
/// From here on a double has gaps between the integers.
static constexpr double maxInteger = 0x1p53;

static double computeElement(MapKind kind, bool isWhole, double x, double y, double z) {
  using enum MapKind;
  // clang-format off
  switch (kind) {
  case Floor:      return std::floor(x);
  case Ceil:       return std::ceil(x);
  case Trunc:      return std::trunc(x);
  case RoundEven:  return std::nearbyint(x);
  case Sqrt:       return std::sqrt(x);
  case Exp:        return std::exp(x);
  case Expm1:      return std::expm1(x);
  case Log:        return std::log(x);
  case Log1p:      return std::log1p(x);
  case Log2:       return std::log2(x);
  case Sin:        return std::sin(x);
  case Cos:        return std::cos(x);
  case Tan:        return std::tan(x);
  case Asin:       return std::asin(x);
  case Acos:       return std::acos(x);
  case Atan:       return std::atan(x);
  case Sinh:       return std::sinh(x);
  case Cosh:       return std::cosh(x);
  case Tanh:       return std::tanh(x);
  case Erf:        return std::erf(x);
  case Pow:        return std::pow(x, y);
  case Atan2:      return std::atan2(x, y);
  case Neg:        return -x;
  case Abs:        return std::abs(x);
  case Add:        return x + y;
  case Sub:        return x - y;
  case Mul:        return x * y;
  case Div:        return isWhole ? (x - std::fmod(x, y)) / y : x / y;
  case Rem:        return std::fmod(x, y);
  case Min:        return std::isnan(y) ? y : std::min(x, y);
  case Max:        return std::isnan(y) ? y : std::max(x, y);
  case Equal:      return x == y;
  case Less:       return x < y;
  case LessEqual:  return x <= y;
  case Not:        return -1 - x;
  case And:        return double(int64_t(x) & int64_t(y));
  case Or:         return double(int64_t(x) | int64_t(y));
  case Xor:        return double(int64_t(x) ^ int64_t(y));
  case ShiftLeft:  return y >= 0 && y < 64 ? std::ldexp(x, int(y)) : NAN;
  case ShiftRight: return y >= 0 && y < 64 ? std::floor(std::ldexp(x, -int(y))) : NAN;
  case Select:     return x != 0 ? y : z;
  default:         return NAN;
  }
  // clang-format on
}

/// Nothing if `dtype` cannot hold the integer.
static std::optional<double> convert(double x, DType dtype) {
  if (isFloat(dtype))
    return decodeFloat(encodeFloat(x, dtype), dtype);
  if (dtype == DType::Bool)
    return x != 0;
  double half = std::min(std::ldexp(1, 8 * int(getByteSize(dtype)) - 1), maxInteger - 1);
  double least = dtype == DType::U8 ? 0 : -half, whole = std::trunc(x) + 0.0;
  return whole >= least && whole < least + 2 * half ? std::optional(whole) : std::nullopt;
}

static bool isNumeric(DType dtype) { return isFloat(dtype) || isIntegerOrBool(dtype); }

std::optional<Elements> tosa::computeElements(Operation *op,
                                              llvm::ArrayRef<const Elements *> operands) {
  DType dtype = getDType(op->getResult(0));
  if (!isNumeric(dtype))
    return std::nullopt;
  auto map = mlir::dyn_cast<MapOp>(op);
  Elements results;
  for (const Elements *operand : operands)
    results.resize(std::max(results.size(), operand->size()));
  for (size_t index = 0; index < results.size(); ++index) {
    std::array<double, 3> x{};
    for (auto [element, operand] : llvm::zip(x, operands))
      element = (*operand)[operand->size() == 1 ? 0 : index];
    bool negates = map && map.getKind() == MapKind::Not && dtype == DType::Bool;
    std::optional<double> result =
        convert(!map      ? x[0]
                : negates ? 1 - x[0]
                          : computeElement(map.getKind(), !isFloat(dtype), x[0], x[1], x[2]),
                dtype);
    if (!result)
      return std::nullopt;
    results[index] = *result;
  }
  return results;
}

static std::optional<double> decode(uint64_t bits, DType dtype) {
  if (!isIntegerOrBool(dtype))
    return isFloat(dtype) ? std::optional(decodeFloat(bits, dtype)) : std::nullopt;
  return convert(
      double(dtype <= DType::U8 ? int64_t(bits) : llvm::SignExtend64(bits, 8 * getByteSize(dtype))),
      dtype);
}

std::optional<double> tosa::findRepeatedNumber(Value value) {
  ConstantOp constant = findRepeatedConstant(value);
  return constant ? decode(constant.getBits(), getDType(constant)) : std::nullopt;
}

std::optional<Elements> tosa::readElements(LiteralOp op, int64_t maxCount) {
  DType dtype = getDType(op);
  int64_t size = getByteSize(dtype), count = op.getData().getNumElements() / size;
  if (count > maxCount || !isNumeric(dtype))
    return std::nullopt;
  std::vector<std::byte> bytes(count * size);
  op.copyBytes(bytes.data());
  Elements elements;
  for (int64_t index = 0; index < count; ++index) {
    uint64_t bits = 0;
    std::memcpy(&bits, &bytes[index * size], size);
    std::optional<double> element = decode(bits, dtype);
    if (!element)
      return std::nullopt;
    elements.push_back(*element);
  }
  return elements;
}

Coefficients::Coefficients(Elements given, int64_t axis) : numbers(std::move(given)), axis(axis) {
  if (llvm::all_equal(numbers))
    *this = numbers.front();
}

/// Nothing unless the view's offset and strides are constants.
static std::optional<Elements> readView(const Elements &source, const StridedView &view,
                                        llvm::ArrayRef<int64_t> sizes) {
  if (!view.offset.isConstant())
    return std::nullopt;
  std::vector<int64_t> positions{view.offset.getConstantTerm()};
  for (auto [size, stride] : llvm::zip(sizes, view.strides)) {
    if (size != 1 && !stride.isConstant())
      return std::nullopt;
    for (int64_t position : std::exchange(positions, {}))
      for (int64_t index = 0; index < size; ++index)
        positions.push_back(position + index * stride.getConstantTerm());
  }
  Elements elements;
  for (int64_t position : positions) {
    if (position < 0 || position >= source.size())
      return std::nullopt; // A check would have failed before.
    elements.push_back(source[position]);
  }
  return elements;
}

std::optional<Elements> ConstantEvaluator::compute(Operation *op, int depth) {
  Value result = op->getResult(0);
  auto sizes = getConstants(getTensorType(result).getSizes());
  int64_t count = getTensorType(result).getElementCount().getConstantTerm();
  if (!sizes || count == 0 || count > maxElements)
    return std::nullopt;
  if (std::optional<double> number = findRepeatedNumber(result))
    return Elements(count, *number);
  if (auto size = mlir::dyn_cast<SizeOp>(op); size && size.getValue().isConstant())
    if (std::optional<double> number = decode(size.getValue().getConstantTerm(), DType::I64))
      return Elements{*number};
  if (auto literal = mlir::dyn_cast<LiteralOp>(op))
    return readElements(literal, maxElements);
  if (mlir::isa<IotaOp>(op)) {
    auto indices = llvm::seq(count);
    return Elements(indices.begin(), indices.end());
  }
  if (isView(op) && evaluate(skipViews(result), depth)) {
    StridedView view = StridedView::of(result);
    if (mlir::isa<ReshapeOp>(op) && view.source == result)
      view.source = op->getOperand(0);
    const Elements *source = view.source == result ? nullptr : evaluate(view.source, depth);
    return source ? readView(*source, view, *sizes) : std::nullopt;
  }
  if (!mlir::isa<MapOp, CastOp>(op))
    return std::nullopt;
  llvm::SmallVector<const Elements *> operands;
  for (Value operand : op->getOperands())
    if (!operands.emplace_back(evaluate(operand, depth)))
      return std::nullopt;
  return computeElements(op, operands);
}

const Elements *ConstantEvaluator::evaluate(Value value, int depth) {
  constexpr int maxDepth = 256;
  Operation *op = value.getDefiningOp();
  if (!op || op->getNumResults() != 1 || depth > maxDepth)
    return nullptr;
  auto found = known.find(op);
  if (found == known.end())
    found = known.emplace(op, compute(op, depth + 1)).first;
  const std::optional<Elements> &elements = found->second;
  return elements ? &*elements : nullptr;
}

std::optional<Coefficients> ConstantEvaluator::findCoefficients(Value value) {
  const Elements *source = evaluate(skipViews(value));
  if (!source || !llvm::all_of(*source, [](double number) { return std::isfinite(number); }))
    return std::nullopt;
  if (llvm::all_equal(*source))
    return source->front();
  StridedView view = StridedView::of(value);
  llvm::SmallVector<int64_t> sizes;
  int64_t axis = -1;
  for (auto [number, size, stride] : llvm::enumerate(getShape(value), view.strides)) {
    bool varies = size != 1 && stride != 0;
    if (varies && (axis >= 0 || !size.isConstant()))
      return std::nullopt;
    axis = varies ? int64_t(number) : axis;
    sizes.push_back(varies ? size.getConstantTerm() : 1);
  }
  source = evaluate(view.source);
  std::optional<Elements> numbers = source ? readView(*source, view, sizes) : std::nullopt;
  return numbers ? std::optional(Coefficients(*numbers, axis)) : std::nullopt;
}

/// A long table of indices would only make the text larger, but f64 has digits that f32 would lose.
static bool isWorthFolding(Operation *op) {
  constexpr int64_t maxIndices = 1 << 10;
  auto involves = [&](DType dtype) {
    return getDType(op->getResult(0)) == dtype || getDType(op->getOperands().back()) == dtype;
  };
  SymInt count = getTensorType(op->getResult(0)).getElementCount();
  return count == 1 || involves(DType::F64) ||
         (involves(DType::I64) && (count <= maxIndices).isTrue());
}

void tosa::foldConstants(mlir::ModuleOp module) {
  rewriteOps(module, [](Operation *op) {
    auto size = mlir::dyn_cast<SizeOp>(op);
    std::optional<int64_t> known = size ? size.getValue().getConstant() : std::nullopt;
    return known ? Rewriter(op).fill(size.getType(), *known) : Value();
  });
  ConstantEvaluator evaluator;
  // What is made of a quantised weight stays so, as it would grow.
  llvm::DenseSet<Value> quantized;
  llvm::SmallVector<std::pair<Operation *, const Elements *>> folded;
  for (Operation *op : listOps(module)) {
    Value result = op->getResult(0);
    if ((mlir::isa<LiteralOp>(op) && isByte(getDType(result)) && getShape(result).size() > 1) ||
        llvm::any_of(op->getOperands(), [&](Value one) { return quantized.contains(one); }))
      quantized.insert(result);
    else if (mlir::isa<MapOp, CastOp>(op) && isWorthFolding(op))
      if (const Elements *elements = evaluator.evaluate(result))
        folded.emplace_back(op, elements);
  }
  for (auto [op, elements] : llvm::reverse(folded)) {
    if (Value result = op->getResult(0); !result.use_empty())
      result.replaceAllUsesWith(Rewriter(op).makeLiteral(getTensorType(result), *elements));
    op->erase();
  }
}
