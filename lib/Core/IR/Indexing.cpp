#include "rushlight/Core/Indexing.h"

#include "rushlight/Core/Analysis.h"
#include "rushlight/Support/Polynomial.h"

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

namespace {
/// Walks an expression as code generation does, and stops as soon as it is over a limit.
struct TangleFinder {
  bool find(SymInt expression) {
    return llvm::any_of(sym::toTerms(expression), [&](const sym::Term &term) {
      bool isLarge = term.coefficient > maxCoefficient || term.coefficient < -maxCoefficient;
      return llvm::any_of(term.factors, [&](const sym::Atom *atom) {
        return varies(atom) && (isLarge || (atom->kind == sym::Atom::FloorDiv &&
                                            (--divisionsLeft < 0 || find(atom->lhs))));
      });
    });
  }

  static bool varies(const sym::Atom *atom) {
    return llvm::any_of(sym::fromAtom(atom).getSymbols(), isLoopVariable);
  }

  int64_t maxCoefficient;
  int divisionsLeft = 32;
};
} // namespace

bool core::isLoopVariable(SymInt symbol) { return symbol.getName().starts_with('.'); }

bool core::isTangled(const Indices &indices, llvm::ArrayRef<SymInt> sizes) {
  // One transpose keeps the coefficients within the count of elements.
  int64_t elements = std::clamp<int64_t>(product(sizes.vec()).getRange().max, 1 << 16, maxSize);
  return TangleFinder{2 * elements}.find(linearize(indices, sizes));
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

std::optional<Indices> core::followViews(Indices indices, llvm::ArrayRef<SymInt> sizes,
                                         llvm::ArrayRef<mlir::Operation *> views) {
  for (mlir::Operation *view : views) {
    if (isTangled(indices, sizes))
      return std::nullopt;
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
    if (isTangled(indices, getTensorType(value).getSizes()))
      break;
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
