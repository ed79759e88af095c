/// ONNX Runtime's ops on weights that are quantised by blocks. Each spells out the whole weight,
/// and later passes expand only what a kernel reads.
#include "Quantized.h"
#include "rushlight/Ops/PackedBits.h"

namespace rushlight::ops::onnx {

/// The `accuracy_level` that lets a product round its activations to int8.
static constexpr int64_t int8Accuracy = 4;

/// Files hold a table with one row for each output either flat or as a matrix.
static Tensor viewAsRows(const Tensor &table, SymInt rows, SymInt length, std::string_view name) {
  requireValidSizes({rows, length});
  return reshape(matchSizes(flatten(table), {rows * length}, name), {rows, length});
}

static Tensor matMulNBits(const Tensor &a, const Tensor &packed, const Tensor &givenScales,
                          const OptionalTensor &givenZeros, const OptionalTensor &blockIndices,
                          const OptionalTensor &bias, int64_t depth, int64_t columns,
                          int64_t accuracy, int64_t bits, int64_t blockSize, int64_t prepacking) {
  require(prepacking == 0, "weights that are prepacked for a GPU are not supported");
  require(bits == 2 || bits == 4 || bits == 8, "expected 2, 4 or 8 bits, got {}", SymInt(bits));
  require(blockSize >= 8 && blockSize % 8 == 0, "the block size must be a multiple of 8, got {}",
          SymInt(blockSize));
  requireValidSizes({columns, depth, blockSize});
  SymInt blocks = ceilDiv(depth, blockSize), padded = blocks * blockSize;
  Tensor bytes = viewAsRows(packed, columns, floorDiv(padded, 8 / bits), "the weight");
  Tensor codes = slice(unpackRows(bytes, bits, padded), 1, 0, depth).to(DType::F32);
  auto spread = [&](const Tensor &table) {
    if (!blockIndices)
      return alignToCodes(table, {columns, depth}, 1, blockSize);
    require(flatten(*blockIndices).getSize(0) >= depth, "g_idx is shorter than the depth");
    return aten("index_select", table, 1, slice(flatten(*blockIndices), 0, 0, depth));
  };
  Operand zeros = 1 << (bits - 1);
  if (givenZeros && isFloat(givenZeros->getDType()))
    zeros = spread(viewAsRows(*givenZeros, columns, blocks, "the zero points")).to(DType::F32);
  else if (givenZeros)
    zeros = spread(unpackRows(viewAsRows(*givenZeros, columns, ceilDiv(blocks, 8 / bits),
                                         "the zero points"),
                              bits, blocks))
                .to(DType::F32);
  Tensor scales = spread(viewAsRows(givenScales, columns, blocks, "the scales")).to(DType::F32);

  require(a.getRank() > 0, "expected the input to have an axis, got {}", a);
  Shape rows = getSizeRange(a, 0, a.getRank() - 1);
  Tensor sums =
      multiplyMatrices(reshape(widenFloat(a), {product(rows), a.getSize(-1)}).to(DType::F32),
                       transpose((codes - zeros) * scales, 0, 1));
  if (accuracy == int8Accuracy)
    getTracer().allowRoundingLeft(sums);
  if (bias)
    sums = sums + widen(matchSizes(*bias, {columns}, "the bias"));
  return reshape(sums, concat(rows, {columns})).to(a.getDType());
}

static Tensor gatherBlockQuantized(const Tensor &data, const Tensor &indices, const Tensor &scales,
                                   OptionalTensor zeros, int64_t bits, int64_t blockSize,
                                   int64_t gatherAxis, int64_t quantizeAxis) {
  require(data.getRank() > 0, "expected the data to have an axis, got {}", data);
  int64_t axis = data.getAxis(quantizeAxis);
  Tensor codes = data;
  if (data.getDType() == DType::U8 && getElementCode(data) != UInt4) {
    require(bits == 2 || bits == 4 || bits == 8, "expected 2, 4 or 8 bits, got {}", SymInt(bits));
    codes = unpackRows(data, bits, data.getSize(-1) * (8 / bits));
    zeros = zeros ? unpackRows(*zeros, bits, scales.getSize(-1))
                  : Tensor::fromInteger(1 << (bits - 1), DType::U8);
  }
  Shape sizes = codes.getSizes();
  blockSize = blockSize == 0 ? sizes[axis].getRange().max : blockSize;
  auto spread = [&](const Tensor &table) {
    if (table.getRank() == 0)
      return table;
    return alignToCodes(broadcastTo(table, withSize(sizes, axis, table.getSize(axis))), sizes, axis,
                        blockSize);
  };
  Tensor table = Quantized{codes, spread(scales), zeros ? OptionalTensor(spread(*zeros)) : zeros}
                     .dequantize()
                     .to(scales.getDType());

  // An index that is out of range gives zeros.
  int64_t along = data.getAxis(gatherAxis);
  SymInt count = sizes[along];
  require(count > 0, "cannot gather from the empty axis of {}", data);
  require(isInteger(indices.getDType()), "expected integer indices, got {}", indices);
  Tensor given = flatten(indices).to(DType::I64), isInside = (given >= -count) & (given < count);
  Tensor safe = where(isInside, where(given < 0, given + count, given), 0);
  Tensor rows = where(reshape(isInside, withSize(Shape(sizes.size(), 1), 0, given.getSize(0))),
                      gather(moveAxis(table, along, 0), {safe}), 0);
  return reshape(moveAxis(rows, 0, along),
                 concat(concat(getSizeRange(table, 0, along), indices.getSizes()),
                        getSizeRange(table, along + 1, table.getRank())));
}

template <>
void registerFamily<"BlockQuantized">(Registry &ops) {
  ops.add(1,
          "com.microsoft::GatherBlockQuantized(Tensor data, Tensor indices, Tensor scales, Tensor? "
          "zero_points, *, int bits=4, int block_size=128, int gather_axis=0, int quantize_axis=1)",
          gatherBlockQuantized);
  ops.add(1,
          "com.microsoft::MatMulNBits(Tensor A, Tensor B, Tensor scales, Tensor? zero_points, "
          "Tensor? g_idx, Tensor? bias, *, int K, int N, int accuracy_level=0, int bits=4, int "
          "block_size, int weight_prepacked=0)",
          matMulNBits);
}

} // namespace rushlight::ops::onnx
