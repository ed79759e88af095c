#include "Tabulate.h"

#include "../Quantization/TensorBuilder.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/IntegerRange.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

static constexpr int64_t codeCount = 16;
/// What a value is for each code.
using Table = std::array<int64_t, codeCount>;

static int64_t wrap(int64_t number, DType dtype) {
  if (dtype == DType::Bool || dtype == DType::U8)
    return dtype == DType::Bool ? number != 0 : number & 0xff;
  return llvm::SignExtend64(number, 8 * getByteSize(dtype));
}

/// The operands have up to 32 bits, so nothing overflows.
static std::optional<int64_t> compute(MapKind kind, llvm::ArrayRef<int64_t> operands, DType dtype) {
  using enum MapKind;
  int64_t x = operands.front(), y = operands.back();
  if ((kind == ShiftLeft || kind == ShiftRight) && (y < 0 || y >= 32))
    return std::nullopt;
  // clang-format off
  switch (kind) {
  case Add:        return x + y;
  case Sub:        return x - y;
  case Mul:        return x * y;
  case Equal:      return x == y;
  case Less:       return x < y;
  case LessEqual:  return x <= y;
  case Not:        return dtype == DType::Bool ? !x : ~x;
  case And:        return x & y;
  case Or:         return x | y;
  case Xor:        return x ^ y;
  case ShiftLeft:  return x << y;
  case ShiftRight: return x >> y;
  case Select:     return x ? operands[1] : y;
  default:         return std::nullopt;
  }
  // clang-format on
}

namespace {
/// Evaluates maps and casts of integers whose only operands are constants and one tensor of codes.
class Tabulator {
public:
  std::optional<Table> find(Value value) {
    if (auto known = tables.find(value); known != tables.end())
      return known->second;
    DType dtype = getDType(value);
    if (!isIntegerOrBool(dtype) || dtype == DType::I64 || --stepsLeft < 0)
      return std::nullopt;
    std::optional<Range> range = findIntegerRange(value);
    std::optional<Table> table;
    if (range && range->min == range->max)
      table.emplace().fill(range->min);
    else if (llvm::isa_and_present<MapOp, CastOp>(value.getDefiningOp()))
      table = evaluate(value.getDefiningOp());
    else if (!codes && range && range->min >= 0 && range->max < codeCount)
      table = takeAsCodes(value);
    return tables[value] = table;
  }

  Value codes;

private:
  Table takeAsCodes(Value value) {
    codes = value;
    Table table;
    llvm::copy(llvm::seq(codeCount), table.begin());
    return table;
  }

  std::optional<Table> evaluate(Operation *op) {
    llvm::SmallVector<Table, 3> inputs;
    for (Value operand : op->getOperands()) {
      std::optional<Table> input = find(operand);
      if (!input)
        return std::nullopt;
      inputs.push_back(*input);
    }
    DType dtype = getDType(op->getResult(0));
    auto map = mlir::dyn_cast<MapOp>(op);
    Table table;
    for (int64_t code = 0; code < codeCount; ++code) {
      auto operands = llvm::map_to_vector(inputs, [&](const Table &input) { return input[code]; });
      std::optional<int64_t> entry = map ? compute(map.getKind(), operands, dtype) : operands[0];
      if (!entry)
        return std::nullopt;
      table[code] = wrap(*entry, dtype);
    }
    return table;
  }

  llvm::DenseMap<Value, std::optional<Table>> tables;
  /// More than any decoding has.
  int stepsLeft = 128;
};
} // namespace

/// Whether the value is only viewed, rounded and scaled, and then summed in products. The sign of a
/// zero is then lost in any case.
static bool becomesOnlyWeights(Value value, int depth = 16) {
  return depth > 0 && llvm::all_of(value.getUsers(), [&](Operation *user) {
           auto map = mlir::dyn_cast<MapOp>(user);
           if (isView(user) || mlir::isa<CastOp>(user) || (map && map.getKind() == MapKind::Mul))
             return becomesOnlyWeights(user->getResult(0), depth - 1);
           return mlir::isa<MatmulOp>(user);
         });
}

/// The floats with these bits times `factor`, if each is then an i8.
static std::optional<Table> scaleToBytes(Table table, double factor) {
  for (int64_t &entry : table) {
    double scaled = decodeFloat(entry, DType::F32) * factor;
    if (!(std::abs(scaled) <= INT8_MAX) || scaled != std::trunc(scaled))
      return std::nullopt;
    entry = int64_t(scaled);
  }
  return table;
}

static Value lookUp(TensorBuilder &builder, const Table &entries, Value codes) {
  TensorType type = getTensorType(codes).with(DType::I8);
  Value table = UndefinedOp::create(builder, type.with(Shape{codeCount}));
  for (auto [code, entry] : llvm::enumerate(entries))
    table =
        InsertOp::create(builder, table.getType(), table, builder.fill(type.with(Shape{1}), entry),
                         Shape{int64_t(code)}, Shape{1});
  return GatherOp::create(builder, type, table, builder.cast(codes, DType::I64));
}

static void tabulate(BitcastOp op) {
  Tabulator tabulator;
  std::optional<Table> bits = tabulator.find(op.getInput());
  if (!bits || !tabulator.codes || !becomesOnlyWeights(op))
    return;
  for (double factor : {1, 2, 4, 8})
    if (std::optional<Table> entries = scaleToBytes(*bits, factor)) {
      TensorBuilder builder(op);
      Value whole = builder.cast(lookUp(builder, *entries, tabulator.codes), DType::F32);
      return op.replaceAllUsesWith(builder.map(MapKind::Mul, whole, 1 / factor));
    }
}

void core::tabulateDecodedWeights(mlir::Block &body) {
  for (BitcastOp op : body.getOps<BitcastOp>())
    if (getDType(op) == DType::F32 && op.getInput().getType() == op.getType().with(DType::I32))
      tabulate(op);
}
