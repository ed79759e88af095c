/// Every step is elementwise on views of the stored bytes. So later passes find the codes and the
/// scales again, and no tensor of floats is ever made for a matmul or an embedding.
#include "BlockDecoding.h"

#include "rushlight/Support/StoredBlockFormats.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::ops;

static Tensor viewStrided(Node input, SymInt offset, const Shape &sizes, const Shape &strides) {
  return Tensor::fromNode(getGraph().strided(input, offset, sizes, strides));
}

static Tensor shiftLeft(const Operand &value, const Operand &count) {
  return apply(MapKind::ShiftLeft, {value, count});
}

/// 2 to the power of `exponent - 128`, exactly. No factor is subnormal unless the result is tiny.
static Tensor decodeExponent(const Tensor &stored) {
  Tensor exponent = stored.to(DType::I32);
  auto power = [](int count) { return Tensor::fromFloat(std::ldexp(1, count), DType::F32); };
  Tensor high = where(exponent < 128, where(exponent < 64, power(-128), power(-64)),
                      where(exponent < 192, power(0), power(64)));
  Tensor low = shiftLeft(1, exponent & 15).to(DType::F32);
  for (int bit : {16, 32})
    low = low * where(equal(exponent & bit, 0), power(0), power(bit));
  return low * high;
}

Tensor ops::lookUp(const std::vector<int8_t> &values, const Tensor &indices) {
  std::vector<Tensor> entries;
  for (int8_t value : values)
    entries.push_back(reshape(Tensor::fromInteger(value, DType::I8), {1}));
  return gather(concatenate(entries, 0), {indices.to(DType::I64)});
}

namespace {
/// The records of a tensor. All that is read of them has the sizes [..., records, numbers].
class Records {
public:
  Records(const Tensor &blocks, int64_t recordBytes)
      : bytes(blocks.read()), recordBytes(recordBytes),
        sizes(withSize(blocks.getSizes(), blocks.getRank() - 1,
                       floorDiv(blocks.getSize(-1), recordBytes))) {}

  const Shape &getSizes() const { return sizes; }

  Tensor read(const StoredIntegers &integers) const {
    OptionalTensor numbers;
    int64_t bits = 0;
    for (const BitField &field : integers.fields) {
      numbers = numbers ? *numbers | shiftLeft(read(field), bits) : read(field);
      bits += field.bits;
    }
    if (integers.bias != 0)
      return numbers->to(DType::I8) + integers.bias;
    return integers.isSigned ? numbers->to(DType::I8) : *numbers;
  }

  /// Without its sign.
  Tensor read(const StoredFactor &factor) const {
    Tensor ofRecord = factor.encoding == StoredFactor::Exponent
                          ? decodeExponent(viewWords(DType::U8, factor.byteOffset, {1}, {0}))
                          : viewWords(DType::F16, factor.byteOffset / 2, {1}, {0}).to(DType::F32);
    if (factor.multipliers.fields.empty())
      return ofRecord;
    return ofRecord * read(factor.multipliers).to(DType::F32);
  }

private:
  /// The same strided view of each record, as words of `dtype`.
  Tensor viewWords(DType dtype, int64_t offset, const Shape &counts, const Shape &strides) const {
    Shape all = concat(sizes, {recordBytes / getByteSize(dtype)}), outer = getRowMajorStrides(all);
    outer.pop_back();
    return viewStrided(getGraph().bitcast(bytes, dtype, all), offset, concat(sizes, counts),
                       concat(outer, strides));
  }

  Tensor read(const BitField &field) const {
    int64_t wordBits = field.wordBits, firstShift = field.offset % wordBits, lastShift = firstShift;
    Shape counts, wordStrides, shiftStrides;
    for (auto [count, stride] : field.axes) {
      counts.emplace_back(count);
      wordStrides.emplace_back(stride / wordBits);
      shiftStrides.emplace_back(stride % wordBits);
      lastShift += (count - 1) * (stride % wordBits);
    }
    DType word = wordBits == 8 ? DType::U8 : DType::I16;
    Tensor numbers = viewWords(word, field.offset / wordBits, counts, wordStrides);
    if (lastShift > 0) {
      Tensor shifts = viewStrided(getGraph().iota(wordBits), firstShift, counts, shiftStrides);
      numbers = apply(MapKind::ShiftRight, {numbers, shifts.to(word)});
    }
    if (field.bits < wordBits)
      numbers = numbers & ((1 << field.bits) - 1);
    return reshape(numbers.to(DType::U8), concat(sizes, {product(counts)}));
  }

  Node bytes;
  int64_t recordBytes;
  Shape sizes;
};
} // namespace

Tensor ops::decodeBlocks(const Tensor &blocks, const std::string &format) {
  const StoredBlockFormat &stored = getDecodableBlockFormat(format);
  const RecordLayout &layout = stored.layout.value();
  require(blocks.getDType() == DType::U8 && blocks.getRank() > 0,
          "expected rows of uint8 blocks, got {}", blocks);
  require(eq(floorMod(blocks.getSize(-1), stored.recordBytes), 0),
          "a row of {} bytes is no multiple of the {} in a block of {}", blocks.getSize(-1),
          SymInt(stored.recordBytes), stored.name);
  Records records(blocks, stored.recordBytes);
  Shape sizes = records.getSizes();
  sizes.back() = sizes.back() * stored.recordElements;
  if (product(sizes) == 0)
    return full(sizes, 0, DType::F32);

  Tensor codes = records.read(layout.codes), scales = records.read(layout.scale);
  if (!layout.values.empty())
    codes = lookUp(layout.values, codes);
  SymInt count = scales.getSize(-1);
  codes = reshape(codes, concat(scales.getSizes(), {floorDiv(stored.recordElements, count)}));
  Tensor elements = codes.to(DType::F32) * unsqueeze(scales, -1);
  if (layout.offset) {
    Tensor offsets = unsqueeze(records.read(*layout.offset), -1);
    elements = layout.offset->isNegated ? elements - offsets : elements + offsets;
  }
  return reshape(elements, sizes);
}
