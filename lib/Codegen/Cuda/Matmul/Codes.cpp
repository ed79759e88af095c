/// The instruction that converts an integer has an eighth of the speed on some GPUs. So a code is
/// placed in the fraction of 2^23, which is then subtracted.
///
/// A word of a `CodeLayout` has the fields of four neighbours at the same place of its four bytes.
/// The steps that read one are therefore done on all four, and the neighbours share them.
#include "Codes.h"

#include "Common/Arithmetic.h"
#include "rushlight/Core/IntegerRange.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;
using mlir::Value;

static constexpr int64_t fractionBits = 23, powerBits = 0x4b000000, inEachByte = 0x01010101;
static constexpr DType word = DType::I32;

static MapOp matchMap(Value value, MapKind kind) {
  auto map = value.getDefiningOp<MapOp>();
  return map && map.getKind() == kind && getDType(map.getOperand(1)) == word ? map : nullptr;
}

static std::optional<int64_t> findConstant(Value value) {
  std::optional<Range> range = findIntegerRange(value);
  return range && range->min == range->max ? std::optional(range->min) : std::nullopt;
}

/// The left operand of a map of this kind, and its right one if that is a constant.
static std::optional<std::pair<Value, int64_t>> matchConstantMap(Value value, MapKind kind) {
  MapOp map = matchMap(value, kind);
  std::optional<int64_t> constant = map ? findConstant(map.getOperand(1)) : std::nullopt;
  return constant ? std::optional(std::pair(map.getOperand(0), *constant)) : std::nullopt;
}

namespace {
/// A number, as one byte of a word. No byte of that is above `most`.
struct Quad {
  Value bytes;
  int64_t place, most;
};

class Expander {
public:
  Expander(CudaEmitter &emitter, Point &point) : emitter(emitter), point(point) {}

  /// Null unless the integers are small enough.
  Value makeFloat(Value integers) {
    std::optional<Range> range = findIntegerRange(integers);
    if (!range || !llvm::isInt<fractionBits>(range->min) || !llvm::isInt<fractionBits>(range->max))
      return {};
    int64_t least = range->min;
    Value bits;
    if (auto code = findCode(integers)) {
      least = code->second;
      bits = pickBytes(number(powerBits), code->first.bytes, number(0x3004 + code->first.place));
    } else {
      bits = emitter.convert(emitter.compute(integers, point), getDType(integers), word);
      bits = apply(MapKind::Or, apply(MapKind::Sub, bits, least), powerBits);
    }
    mlir::Type type = emitter.getTypeLike(bits, emitter.getF32Type());
    return emitter.map(MapKind::Sub, DType::F32,
                       {emitter.make<mlir::arith::BitcastOp>(type, bits),
                        emitter.constant(type, double((1 << fractionBits) - least))});
  }

private:
  Value number(int64_t value) { return emitter.integer(emitter.getI32Type(), value); }
  Value apply(MapKind kind, Value lhs, int64_t rhs) {
    return emitter.map(kind, word, {lhs, number(rhs)});
  }

  /// Each of the low four nibbles of `picks` is the number of one of the eight bytes.
  Value pickBytes(Value low, Value high, Value picks) {
    Values operands = {low, high, picks}, results;
    emitter.unify(operands);
    for (auto [first, second, third] : llvm::zip(
             emitter.unpack(operands[0]), emitter.unpack(operands[1]), emitter.unpack(operands[2])))
      results.push_back(
          emitter.callIntrinsic("llvm.nvvm.prmt", emitter.getI32Type(), {first, second, third})[0]);
    return emitter.pack(results);
  }

  /// The value as a quad plus a constant, if the casts after that change no such sum.
  std::optional<std::pair<Quad, int64_t>> findCode(Value value) {
    if (auto cast = value.getDefiningOp<CastOp>()) {
      auto code = findCode(cast.getInput());
      std::optional<Range> kept = findIntegerRange(value);
      bool fits =
          code && kept && kept->min <= code->second && code->second + code->first.most <= kept->max;
      return fits ? code : std::nullopt;
    }
    auto [stored, least] = matchConstantMap(value, MapKind::Add).value_or(std::pair(value, 0));
    std::optional<Quad> quad = findQuad(stored);
    return quad ? std::optional(std::pair(*quad, least)) : std::nullopt;
  }

  std::optional<Quad> findQuad(Value value) {
    if (MapOp both = matchMap(value, MapKind::Or)) {
      auto shifted = matchConstantMap(both.getOperand(1), MapKind::ShiftLeft);
      std::optional<Quad> low = findQuad(both.getOperand(0));
      std::optional<Quad> high = low && shifted ? findQuad(shifted->first) : std::nullopt;
      if (!high || high->place != low->place || shifted->second != countBits({0, low->most}) ||
          high->most << shifted->second > 0xff)
        return std::nullopt;
      Value bytes = apply(MapKind::ShiftLeft, high->bytes, shifted->second);
      return Quad{emitter.map(MapKind::Or, word, {low->bytes, bytes}), low->place,
                  high->most << shifted->second | low->most};
    }
    auto masked = matchConstantMap(value, MapKind::And);
    MapOp shift = masked ? matchMap(masked->first, MapKind::ShiftRight) : nullptr;
    if (!shift || !llvm::isMask_64(masked->second))
      return std::nullopt;
    int64_t mask = masked->second;
    return shift.getOperand(0).getDefiningOp<LoadOp>() ? findField(shift, mask)
           : mask == 0xff                              ? findLookup(shift)
                                                       : std::nullopt;
  }

  std::optional<Quad> findField(MapOp shift, int64_t mask) {
    auto cast = shift.getOperand(1).getDefiningOp<CastOp>();
    auto size = cast ? cast.getInput().getDefiningOp<SizeOp>() : nullptr;
    int64_t count = size ? emitter.place(size.getValue(), point).getConstant().value_or(-1) : -1;
    if (count < 0 || count >= 32 || mask << count % 8 > 0xff)
      return std::nullopt;
    Value bytes =
        apply(MapKind::ShiftRight, emitter.compute(shift.getOperand(0), point), count % 8);
    return Quad{apply(MapKind::And, bytes, inEachByte * mask), count / 8, mask};
  }

  /// A `CodeLayout` selects the word of its table that holds an entry, and shifts that down.
  std::optional<Quad> findLookup(MapOp shift) {
    constexpr int64_t tableWords = 4;
    auto bytes = matchConstantMap(shift.getOperand(1), MapKind::ShiftLeft);
    auto within =
        bytes && bytes->second == 3 ? matchConstantMap(bytes->first, MapKind::And) : std::nullopt;
    if (!within || within->second != 3)
      return std::nullopt;
    Values table(tableWords);
    int64_t most = 0;
    Value rest = shift.getOperand(0);
    for (int64_t place = tableWords; place-- > 0;) {
      Value entries = rest;
      if (place > 0) {
        MapOp choice = matchMap(rest, MapKind::Select);
        if (!choice || matchConstantMap(choice.getOperand(0), MapKind::Less) !=
                           std::pair(within->first, place * 4))
          return std::nullopt;
        rest = choice.getOperand(1);
        entries = choice.getOperand(2);
      }
      std::optional<int64_t> known = findConstant(entries);
      if (!known)
        return std::nullopt;
      table[place] = number(*known);
      for (int64_t byte = 0; byte < 4; ++byte)
        most = std::max(most, *known >> 8 * byte & 0xff);
    }
    std::optional<Quad> indices = findQuad(within->first);
    if (!indices || indices->most >= 4 * tableWords)
      return std::nullopt;
    return Quad{lookUp(table, indices->bytes), indices->place, most};
  }

  /// The low three bits of each index pick from both halves of the table, and the fourth a half.
  Value lookUp(const Values &table, Value indices) {
    Value pairs = emitter.map(MapKind::Or, word, {indices, apply(MapKind::ShiftRight, indices, 4)});
    Value nibbles = pickBytes(pairs, number(0), number(0x4420));
    Value picks = apply(MapKind::And, nibbles, 0x7777);
    Value halves = apply(MapKind::And, apply(MapKind::ShiftRight, nibbles, 1), 0x4444);
    Value low = pickBytes(table[0], table[1], picks), high = pickBytes(table[2], table[3], picks);
    return pickBytes(low, high, apply(MapKind::Or, halves, 0x3210));
  }

  CudaEmitter &emitter;
  Point &point;
};
} // namespace

void ptx::expandCodes(CudaEmitter &emitter, mlir::Block &body, Point &point) {
  for (CastOp cast : body.getOps<CastOp>())
    if (isInteger(getDType(cast.getInput())) && getComputeType(getDType(cast)) == DType::F32)
      if (Value made = Expander(emitter, point).makeFloat(cast.getInput()))
        point.values[cast] = emitter.convert(made, DType::F32, getDType(cast));
  for (DequantizeOp op : body.getOps<DequantizeOp>())
    if (op.getOffsets()) {
      Values terms;
      for (Value operand : op.getOperands())
        terms.push_back(emitter.compute(operand, point));
      emitter.unify(terms);
      point.values[op] = emitMultiplyAdd(emitter, getDType(op), terms[0], terms[1], terms[2]);
    }
}
