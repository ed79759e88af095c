/// Padding. Counts come in pairs from the last axis on, and a negative one cuts elements off.
#include "Taps.h"
#include "Windows.h"

using namespace rushlight;
using namespace rushlight::ops;

static void requirePadding(const Tensor &self, const Shape &pads) {
  SymBool fits = pads.size() % 2 == 0 && pads.size() <= 2 * self.getRank();
  require(fits, "the padding {} does not fit {}", pads, self);
  for (SymInt count : pads)
    require(count >= -maxSize && count <= maxSize, "the padding {} does not fit {}", pads, self);
}

static Tensor constantPad(const Tensor &self, const Shape &pads, const Operand &value) {
  requirePadding(self, pads);
  Tensor kept = self;
  Shape before(self.getRank(), 0), after = before;
  for (size_t index = 0; index < pads.size(); index += 2) {
    int64_t axis = self.getRank() - 1 - index / 2;
    SymInt length = self.getSize(axis) + min(pads[index], 0) + min(pads[index + 1], 0);
    require(length >= 0, "the padding {} does not fit {}", pads, self);
    kept = slice(kept, axis, max(-pads[index], 0), length);
    before[axis] = max(pads[index], 0);
    after[axis] = max(pads[index + 1], 0);
  }
  return pad(kept, before, after, value);
}

/// Gives the element that stands at each index, counted from the start of an axis of `length`.
using Edge = Tensor (*)(const Tensor &index, SymInt length, SymInt before, SymInt after);

static Tensor replicate(const Tensor &index, SymInt /*length*/, SymInt /*before*/,
                        SymInt /*after*/) {
  return index;
}

static Tensor reflect(const Tensor &index, SymInt length, SymInt before, SymInt after) {
  require(max(before, after) < length, "a padding of {} cannot be reflected in a size of {}",
          max(before, after), length);
  return length - 1 - abs(length - 1 - abs(index));
}

static Tensor wrapAround(const Tensor &index, SymInt length, SymInt before, SymInt after) {
  SymInt first = max(-before, 0), end = length + min(after, 0);
  require(max(before, after) <= end - first,
          "a padding of {} would wrap around a size of {} more than once", max(before, after),
          end - first);
  return where(index < first, index + (end - first),
               where(index >= end, index - (end - first), index));
}

static AxisTaps getEdgeTaps(Edge edge, const Tensor &self, const Shape &pads, int64_t dims) {
  require(dims > 0 && pads.size() == 2 * dims, "the padding {} does not fit {} dimensions", pads,
          dims);
  requirePadding(addBatch(self, dims), pads);
  AxisTaps taps;
  for (int64_t dim = -dims; dim < 0; ++dim) {
    SymInt length = self.getSize(dim), before = pads[-2 * dim - 2], after = pads[-2 * dim - 1];
    taps.push_back(
        {edge(getResultIndices(before + length + after) - before, length, before, after)});
  }
  return taps;
}

/// Copies the middle of each row as it is, so that only its ends need gathers.
static Tensor padEdges(Edge edge, const Tensor &self, const Shape &pads, int64_t dims) {
  AxisTaps taps = getEdgeTaps(edge, self, pads, dims);
  SymInt before = pads[0], length = self.getSize(-1), after = pads[1];
  if (!(before >= 0 && after >= 0).isTrue() || isStoredChannelsLast(self))
    return resample(self, taps);
  Tensor columns = taps.back().indices;
  auto getEnd = [&](SymInt first, SymInt count) {
    taps.back().indices = slice(columns, 0, first, count);
    return resample(self, taps);
  };
  Tensor left = getEnd(0, before), right = getEnd(before + length, after);
  taps.pop_back();
  Tensor middle = taps.empty() ? self : moveAxis(resample(moveAxis(self, -1, 0), taps), 0, -1);
  return concatenate({left, middle, right}, self.getRank() - 1);
}

template <Edge How, int Dims>
static Tensor edgePad(const Tensor &self, const Shape &pads) {
  return padEdges(How, self, pads, Dims);
}

template <Edge How, int Dims>
static Tensor edgePadBackward(const Tensor &grad, const Tensor &self, const Shape &pads) {
  return resampleBackward(grad, getEdgeTaps(How, self, pads, Dims), self.getSizes());
}

static Tensor padInMode(const Tensor &self, const Shape &pads, const std::string &mode,
                        const std::optional<Operand> &value) {
  if (mode == "constant")
    return constantPad(self, pads, value.value_or(0));
  Edge edge = mode == "reflect"     ? reflect
              : mode == "replicate" ? replicate
              : mode == "circular"  ? wrapAround
                                    : nullptr;
  require(edge != nullptr, "expected the mode constant, reflect, replicate or circular, got '{}'",
          mode);
  require(!value || value->getKnownFloat() == 0, "padding in mode '{}' takes no value", mode);
  return padEdges(edge, self, pads, pads.size() / 2);
}

template <>
void ops::registerFamily<"Padding">(OpRegistry &ops) {
  ops.add("aten::constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor",
          constantPad);
  ops.add(
      "aten::pad(Tensor self, SymInt[] pad, str mode=\"constant\", float? value=None) -> Tensor",
      padInMode);
  ops.add("aten::reflection_pad1d(Tensor self, SymInt[2] padding) -> Tensor", edgePad<reflect, 1>);
  ops.add("aten::reflection_pad1d_backward(Tensor grad_output, Tensor self, SymInt[2] padding) -> "
          "Tensor",
          edgePadBackward<reflect, 1>);
  ops.add("aten::reflection_pad2d(Tensor self, SymInt[4] padding) -> Tensor", edgePad<reflect, 2>);
  ops.add("aten::reflection_pad2d_backward(Tensor grad_output, Tensor self, SymInt[4] padding) -> "
          "Tensor",
          edgePadBackward<reflect, 2>);
  ops.add("aten::reflection_pad3d(Tensor self, SymInt[6] padding) -> Tensor", edgePad<reflect, 3>);
  ops.add("aten::reflection_pad3d_backward(Tensor grad_output, Tensor self, SymInt[6] padding) -> "
          "Tensor",
          edgePadBackward<reflect, 3>);
  ops.add("aten::replication_pad1d(Tensor self, SymInt[2] padding) -> Tensor",
          edgePad<replicate, 1>);
  ops.add("aten::replication_pad1d_backward(Tensor grad_output, Tensor self, SymInt[2] padding) -> "
          "Tensor",
          edgePadBackward<replicate, 1>);
  ops.add("aten::replication_pad2d(Tensor self, SymInt[4] padding) -> Tensor",
          edgePad<replicate, 2>);
  ops.add("aten::replication_pad2d_backward(Tensor grad_output, Tensor self, SymInt[4] padding) -> "
          "Tensor",
          edgePadBackward<replicate, 2>);
  ops.add("aten::replication_pad3d(Tensor self, SymInt[6] padding) -> Tensor",
          edgePad<replicate, 3>);
  ops.add("aten::replication_pad3d_backward(Tensor grad_output, Tensor self, SymInt[6] padding) -> "
          "Tensor",
          edgePadBackward<replicate, 3>);
}
