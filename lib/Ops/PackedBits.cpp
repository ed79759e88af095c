#include "rushlight/Ops/PackedBits.h"

#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

Tensor ops::unpackRows(const Tensor &bytes, int64_t bits, SymInt count) {
  require(bits == 2 || bits == 4 || bits == 8, "expected integers of 2, 4 or 8 bits, got {}",
          SymInt(bits));
  int64_t perByte = 8 / bits;
  require(bytes.getDType() == DType::U8 && bytes.getRank() > 0, "expected rows of bytes, got {}",
          bytes);
  require(eq(bytes.getSize(-1), ceilDiv(count, perByte)),
          "the rows of {} do not hold {} integers of {} bits", bytes, count, SymInt(bits));
  Tensor numbers = bytes;
  if (perByte > 1) {
    Tensor shifts = (iota(perByte) * bits).to(DType::U8);
    numbers =
        reshape(apply(MapKind::ShiftRight, {unsqueeze(bytes, -1), shifts}) & ((1 << bits) - 1),
                withSize(bytes.getSizes(), bytes.getRank() - 1, bytes.getSize(-1) * perByte));
  }
  return slice(numbers, -1, 0, count);
}

Tensor ops::unpackBits(const Tensor &bytes, int64_t bits, bool isSigned, const Shape &sizes) {
  Tensor numbers = reshape(unpackRows(flatten(bytes), bits, product(sizes)), sizes);
  // Unlike a pair of shifts, this shows later passes how few bits the result needs.
  int signBit = 1 << (bits - 1);
  return isSigned ? (numbers ^ signBit).to(DType::I8) - signBit : numbers;
}
