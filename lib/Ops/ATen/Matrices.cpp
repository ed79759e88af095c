#include "Matrices.h"

using namespace rushlight;
using namespace rushlight::ops;

Tensor ops::widenMatrices(const Tensor &matrices) {
  DType real = getComponentType(matrices.getDType());
  require(matrices.getRank() >= 2, "expected at least 2 dimensions, got {}", matrices);
  require(real == DType::F32 || real == DType::F64,
          "expected a tensor of dtype f32, f64, c64 or c128, got {}", matrices);
  return matrices.to(promoteTypes(matrices.getDType(), DType::F64));
}

Tensor ops::widenSquareMatrices(const Tensor &matrices) {
  Tensor wide = widenMatrices(matrices);
  require(eq(wide.getSize(-2), wide.getSize(-1)), "expected square matrices, got {}", matrices);
  SymInt size = wide.getSize(wide.getSize(-1).isConstant() ? -1 : -2);
  return slice(slice(wide, -2, 0, size), -1, 0, size);
}

Tensor ops::toColumnMajor(const Tensor &matrices, DType dtype) {
  Axes order = getAxisRange(matrices.getRank());
  std::swap(order.end()[-2], order.end()[-1]);
  return matrices.to(dtype).copy(getDenseStrides(matrices.getSizes(), order));
}

Tensor ops::getPlaceholder(DType dtype) { return full({0}, 0, dtype); }

Shape ops::getBatchSizes(const Tensor &matrices) {
  return getSizeRange(matrices, 0, matrices.getRank() - 2);
}

Tensor ops::broadcastBatch(const Tensor &matrices, const Shape &batch) {
  return broadcastTo(matrices, concat(batch, {matrices.getSize(-2), matrices.getSize(-1)}));
}

Tensor ops::getRowIndices(const Tensor &matrices) {
  return unsqueeze(iota(matrices.getSize(-2)), 1);
}
Tensor ops::getColumnIndices(const Tensor &matrices) { return iota(matrices.getSize(-1)); }
Tensor ops::transposeMatrices(const Tensor &matrices) { return transpose(matrices, -2, -1); }
Tensor ops::getAdjoint(const Tensor &matrices) { return conjugate(transposeMatrices(matrices)); }
Tensor ops::getDiagonal(const Tensor &matrices) { return diagonal(matrices, 0, -2, -1); }

Tensor ops::reverse(const Tensor &tensor, int64_t dim) {
  return slice(tensor, dim, tensor.getSize(dim) - 1, tensor.getSize(dim), -1);
}

Tensor ops::getIdentity(const Tensor &like, SymInt rows, SymInt columns) {
  Tensor identity = equal(unsqueeze(iota(rows), 1), iota(columns)).to(like.getDType());
  return broadcastBatch(identity, getBatchSizes(like));
}

Tensor ops::keepUpperTriangle(const Tensor &matrices) {
  return where(getRowIndices(matrices) <= getColumnIndices(matrices), matrices, 0);
}

Tensor ops::takeElements(const Tensor &vectors, const Tensor &indices) {
  std::vector<Tensor> places;
  for (int64_t axis = 0; axis + 1 < indices.getRank(); ++axis)
    places.push_back(getIndexAlong(indices.getSizes(), axis));
  places.push_back(indices);
  return gather(vectors, places);
}

Tensor ops::takeRows(const Tensor &matrices, const Tensor &indices) {
  return takeElements(matrices,
                      broadcastTo(indices, concat(getBatchSizes(matrices), {indices.getSize(-1)})));
}

Tensor ops::getScale(const Tensor &matrices) {
  Tensor greatest = amax(abs(matrices), matrices.getAxes({-2, -1}), KeepDim);
  return where(greatest <= 0, 1, greatest);
}

Tensor ops::findFirstFault(const Tensor &isFault) {
  Tensor first = reduce(Combiner::Min, where(isFault, iota(isFault.getSize(-1)) + 1, maxSize),
                        isFault.getAxes({-1}));
  return where(first < maxSize, first, 0).to(DType::I32);
}

void ops::requireNoFault(const Tensor &info, std::string_view message) {
  Tensor codes = abs(info.to(DType::I64));
  SymInt code = readInteger(maximum(amax(codes, getAxisRange(info.getRank())), 0));
  require(eq(code, 0), message, code);
}

void ops::requireNonsingular(const Tensor &info) {
  requireNoFault(info, "the matrix is singular: its diagonal element {} is zero");
}
