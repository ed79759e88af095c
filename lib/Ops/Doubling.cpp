#include "Doubling.h"

#include "rushlight/Ops/Define.h"
#include "rushlight/Ops/Loops.h"

#include <bit>

using namespace rushlight;
using namespace rushlight::ops;

Tensor ops::scanByDoubling(const Tensor &input, int64_t axis, Combine combine) {
  SymInt length = input.getSize(axis);
  auto pass = [&](SymInt, const Tensors &carried) -> Tensors {
    const Tensor &x = carried[0], &reach = carried[1];
    Tensor sources = maximum(iota(length) - reach, 0);
    Tensor earlier = moveAxis(gather(moveAxis(x, axis, 0), {sources}), 0, axis);
    return {where(getIndexAlong(x.getSizes(), axis) >= reach, combine(earlier, x), x), reach * 2};
  };
  SymInt passes = std::bit_width(uint64_t(std::max<int64_t>(length.getRange().max - 1, 0)));
  Tensors initial = {input, Tensor::fromInteger(1)};
  if (length.isConstant())
    return runLoop(passes, initial, pass)[0];
  return runWhile(
      passes, initial, [&](const Tensors &carried) { return carried[1] < length; }, pass)[0];
}

Tensor ops::reduceByDoubling(const Tensor &input, const Axes &axes, const Operand &identity,
                             Combine combine) {
  Axes order = axes;
  Shape kept;
  for (int64_t axis = 0; axis < input.getRank(); ++axis)
    if (!std::ranges::count(axes, axis)) {
      order.push_back(axis);
      kept.push_back(input.getSize(axis));
    }
  SymInt count = countElements(input, axes), filled = max(count, 1);
  Tensor rows = reshape(permute(input, order), {count, product(kept)});
  rows = pad(rows, {0, 0}, {filled - count, 0}, identity);
  return reshape(getRow(scanByDoubling(rows, 0, combine), filled - 1), kept);
}
