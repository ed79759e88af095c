#include "rushlight/Core/Indexing.h"

#include "rushlight/Core/Analysis.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace rushlight;
using namespace rushlight::core;

SymInt core::linearize(llvm::ArrayRef<SymInt> indices, llvm::ArrayRef<SymInt> sizes) {
  SymInt position;
  for (auto [index, size] : llvm::zip_equal(indices, sizes))
    position = position * size + index;
  return position;
}

static void delinearize(SymInt position, llvm::ArrayRef<SymInt> sizes, Indices &indices) {
  Shape strides = getRowMajorStrides(sizes.vec());
  SymInt outer;
  for (auto [size, stride] : llvm::zip(sizes, strides)) {
    SymInt whole = size == 1 ? outer : floorDiv(position, stride);
    indices.push_back(whole - outer * size);
    outer = whole;
  }
}

Indices core::reshapeIndices(const Indices &indices, llvm::ArrayRef<SymInt> from,
                             llvm::ArrayRef<SymInt> to) {
  // Leading axes that hold equally many elements on both sides convert on their own, which keeps
  // the other axes out of their divisions.
  Indices result;
  llvm::ArrayRef<SymInt> rest = indices;
  while (!to.empty()) {
    size_t fromCount = from.size(), toCount = to.size();
    SymInt fromElements = 1;
    for (size_t taken = 1; taken < from.size() && fromCount == from.size(); ++taken) {
      fromElements = fromElements * from[taken - 1];
      SymInt toElements = 1;
      for (size_t given = 1; given < to.size() && fromCount == from.size(); ++given) {
        toElements = toElements * to[given - 1];
        if (toElements == fromElements)
          std::tie(fromCount, toCount) = std::pair(taken, given);
      }
    }
    delinearize(linearize(rest.take_front(fromCount), from.take_front(fromCount)),
                to.take_front(toCount), result);
    rest = rest.drop_front(fromCount);
    from = from.drop_front(fromCount);
    to = to.drop_front(toCount);
  }
  return result;
}

Indices core::sliceIndices(const Indices &indices, llvm::ArrayRef<SymInt> starts,
                           llvm::ArrayRef<SymInt> steps) {
  Indices result;
  for (auto [index, start, step] : llvm::zip_equal(indices, starts, steps))
    result.push_back(start + step * index);
  return result;
}

Indices core::getViewedIndices(mlir::Operation *view, const Indices &indices) {
  llvm::ArrayRef<SymInt> sizes = getTensorType(view->getResult(0)).getSizes();
  llvm::ArrayRef<SymInt> inputSizes = getTensorType(view->getOperand(0)).getSizes();
  Indices result;
  llvm::TypeSwitch<mlir::Operation *>(view)
      .Case([&](ReshapeOp) { result = reshapeIndices(indices, sizes, inputSizes); })
      .Case([&](SliceOp op) { result = sliceIndices(indices, op.getStarts(), op.getSteps()); })
      .Case([&](BroadcastOp) {
        for (auto [index, size, inputSize] : llvm::zip(indices, sizes, inputSizes))
          result.push_back(inputSize == size ? index : index * ne(inputSize, 1).asInt());
      })
      .Case([&](PermuteOp op) {
        result.resize(indices.size());
        for (auto [index, axis] : llvm::zip(indices, op.getOrder()))
          result[axis] = index;
      })
      .Case([&](StridedOp op) {
        SymInt position = op.getOffset();
        for (auto [index, stride] : llvm::zip(indices, op.getStrides()))
          position = position + index * stride;
        delinearize(position, inputSizes, result);
      });
  return result;
}

Indices core::followViews(Indices indices, llvm::ArrayRef<SymInt> sizes,
                          llvm::ArrayRef<mlir::Operation *> views) {
  for (mlir::Operation *view : views) {
    llvm::ArrayRef<SymInt> next = getTensorType(view->getResult(0)).getSizes();
    if (auto permute = mlir::dyn_cast<PermuteOp>(view)) {
      Indices before = indices;
      for (auto [index, axis] : llvm::zip(indices, permute.getOrder()))
        index = before[axis];
    } else {
      indices = reshapeIndices(indices, sizes, next);
    }
    sizes = next;
  }
  return indices;
}

Element core::findElement(mlir::Value value, Indices indices) {
  for (mlir::Operation *view = value.getDefiningOp(); isView(view); view = value.getDefiningOp()) {
    indices = getViewedIndices(view, indices);
    value = view->getOperand(0);
  }
  return {value, linearize(indices, getTensorType(value).getSizes())};
}

Indices core::getReducedIndices(ReduceOp op, const Indices &indices,
                                llvm::ArrayRef<SymInt> variables) {
  Indices result = indices;
  for (int64_t axis : op.getAxes()) {
    bool isUnit = op.getInput().getType().getSizes()[axis] == 1;
    result.insert(result.begin() + axis, isUnit ? 0 : variables.consume_front());
  }
  return result;
}

Shape core::getReducedExtents(ReduceOp op) {
  Shape extents;
  for (int64_t axis : op.getAxes())
    if (SymInt size = op.getInput().getType().getSizes()[axis]; size != 1)
      extents.push_back(size);
  return extents;
}
