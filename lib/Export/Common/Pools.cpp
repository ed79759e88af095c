#include "Pools.h"

#include "rushlight/Core/Analysis.h"

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using mlir::Value;

std::optional<Padding> exporter::findPadding(InsertOp op) {
  Padding padding{op.getUpdate(), findPaddingValue(op), op.getStarts()};
  if (!padding.element)
    return std::nullopt;
  for (auto [whole, before, own] :
       llvm::zip(op.getType().getSizes(), padding.before, op.getUpdate().getType().getSizes()))
    padding.after.push_back(whole - before - own);
  return padding;
}

Shape Pool::getCounts() const {
  Shape counts;
  for (const Axis &axis : axes)
    counts.push_back(axis.count);
  return counts;
}

/// The view behind `value`. `places` says which of the view's axes each axis of `value` is, with -1
/// for those of size 1.
static StridedOp findWindows(Value value, llvm::SmallVector<int64_t> &places) {
  for (auto [axis, size] : llvm::enumerate(getTensorType(value).getSizes()))
    places.push_back(size == 1 ? -1 : int64_t(axis));
  for (; value.getDefiningOp(); value = value.getDefiningOp()->getOperand(0)) {
    if (auto permute = value.getDefiningOp<PermuteOp>()) {
      for (int64_t &place : places)
        place = place < 0 ? place : permute.getOrder()[place];
    } else if (auto reshape = value.getDefiningOp<ReshapeOp>()) {
      // A permute that moves only axes of size 1 has become a reshape.
      Shape from = reshape.getInput().getType().getShape(), to = reshape.getType().getShape();
      auto listLong = [](const Shape &sizes) {
        return llvm::filter_to_vector(llvm::seq<int64_t>(sizes.size()),
                                      [&](int64_t axis) { return sizes[axis] != 1; });
      };
      auto sources = listLong(from), results = listLong(to);
      if (!std::ranges::equal(sources, results,
                              [&](int64_t one, int64_t other) { return from[one] == to[other]; }))
        return {};
      for (int64_t &place : places)
        place = place < 0 ? place : sources[llvm::find(results, place) - results.begin()];
    } else if (auto cast = value.getDefiningOp<CastOp>();
               !cast || !isHalf(getDType(cast.getInput())) || getDType(cast) != DType::F32) {
      break;
    }
  }
  return value.getDefiningOp<StridedOp>();
}

/// The axis of a row-major tensor along which `stride` leads, and by how many elements.
static std::optional<std::pair<size_t, int64_t>> findStep(const Shape &sizes, SymInt stride) {
  for (auto [axis, unit] : llvm::enumerate(getRowMajorStrides(sizes))) {
    // At any one value of the symbols the quotient is the step, if there is one.
    auto sample = [](SymInt value) {
      return value.substitute([](SymInt) { return SymInt(1024); }).getConstantTerm();
    };
    int64_t step = sample(unit) > 0 ? sample(stride) / sample(unit) : 0;
    if (sizes[axis] != 1 && step > 0 && stride == unit * step)
      return std::pair(axis, step);
  }
  return std::nullopt;
}

static void absorbPadding(Pool &pool, Combiner combiner) {
  auto insert = pool.input.getDefiningOp<InsertOp>();
  std::optional<Padding> padding = insert ? findPadding(insert) : std::nullopt;
  ConstantOp element = padding ? findRepeatedConstant(padding->element) : nullptr;
  DType dtype = getDType(pool.input);
  uint64_t mask = llvm::maxUIntN(getByteSize(dtype) * 8);
  if (!element || element.getBits() != (getIdentity(combiner, dtype) & mask))
    return;
  pool.input = padding->input;
  for (auto [axis, before, after] : llvm::zip(pool.axes, padding->before, padding->after)) {
    axis.before = before;
    axis.after = after;
  }
}

std::optional<Pool> exporter::findPool(ReduceOp op) {
  llvm::SmallVector<int64_t> places;
  StridedOp windows = findWindows(op.getInput(), places);
  if (!windows || windows.getOffset() != 0 || windows.getType().getElementCount() == 0)
    return std::nullopt;
  Shape sizes = windows.getInput().getType().getShape();
  Pool pool{.input = windows.getInput(), .windows = windows};
  pool.axes.resize(sizes.size());
  for (auto [number, place] : llvm::enumerate(places)) {
    if (place < 0)
      continue;
    auto step = findStep(sizes, windows.getStrides()[place]);
    if (!step)
      return std::nullopt;
    Pool::Axis &axis = pool.axes[step->first];
    SymInt size = windows.getType().getSizes()[place];
    if (llvm::is_contained(op.getAxes(), number)) {
      if (axis.size != 1 || !size.isConstant())
        return std::nullopt;
      axis.size = size.getConstantTerm();
      axis.dilation = step->second;
    } else {
      if (axis.count != 1)
        return std::nullopt;
      axis.count = size;
      axis.stride = step->second;
      pool.order.push_back(step->first);
    }
  }
  for (auto [number, axis, size] : llvm::enumerate(pool.axes, sizes)) {
    // Other strided views may run on from one row into the next.
    SymInt most = floorDiv(size - (axis.size - 1) * axis.dilation - 1, axis.stride) + 1;
    if (!(axis.count <= most).isTrue())
      return std::nullopt;
    if (axis.count == 1)
      pool.order.insert(llvm::find_if(pool.order, [&](int64_t other) { return other > number; }),
                        number);
  }
  absorbPadding(pool, op.getCombiner());
  return pool;
}
