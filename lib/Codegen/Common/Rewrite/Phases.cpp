/// A transposed convolution adds each window's taps into the image. Seen from the image, a pixel's
/// phase, which is its index modulo the stride, decides which taps reach it. So the pixels of one
/// phase are a forward convolution with those taps, and no sum has to pass through memory.
#include "Phases.h"

#include "rushlight/Core/Convolution.h"
#include "rushlight/Core/Indexing.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;

/// Each phase is looked at.
static constexpr int64_t maxStride = 1024;

namespace {
/// Neighbouring phases of one axis that read the same windows. They are further filters of one
/// convolution.
struct Phases {
  int64_t first, count;
  /// The taps of the first phase go down from `lastTap`, by the stride. Each next phase has the
  /// taps after those.
  int64_t taps, lastTap;
  /// The padding of the forward convolution.
  int64_t before;
  SymInt after;
};

struct Axis {
  int64_t stride;
  /// The pixels of each phase. The last may lie past the end of the image.
  SymInt length;
  llvm::SmallVector<Phases, 3> phases;
};

class PhaseSplitter {
public:
  PhaseSplitter(ConvolutionOp op, llvm::ArrayRef<Axis> axes, bool sharesPadding)
      : op(op), axes(axes), sharesPadding(sharesPadding), builder(op.getLoc(), op),
        rank(op.getType().getRank()), batch(op.getType().getSizes().front()),
        groups(op.getGroups()), channels(op.getRhs().getType().getSizes().back()),
        filters(floorDiv(op.getRhs().getType().getSizes().front(), groups)), input(op.getLhs()),
        padding(axes.size(), 0) {}

  Value split() {
    if (sharesPadding)
      padInput();
    Shape interleaved = {batch}, whole = {batch};
    bool hasGaps = false;
    for (const Axis &axis : axes) {
      interleaved.insert(interleaved.end(), {axis.length, axis.stride});
      whole.push_back(axis.length * axis.stride);
      hasGaps |= llvm::any_of(axis.phases, [](const Phases &own) { return own.taps == 0; });
    }
    interleaved.push_back(groups * channels);
    whole.push_back(groups * channels);
    TensorType type = op.getType().with(interleaved);
    Value image = addPhases(hasGaps ? makeZeros(type) : UndefinedOp::create(builder, type), {});
    return SliceOp::create(builder, op.getType(), reshape(image, whole), Shape(rank, 0),
                           Shape(rank, 1));
  }

private:
  Value reshape(Value value, const Shape &sizes) {
    return ReshapeOp::create(builder, getTensorType(value).with(sizes), value);
  }

  Value makeZeros(TensorType type) {
    Value zero = ConstantOp::create(builder, type.with(Shape()), 0);
    return BroadcastOp::create(builder, type, reshape(zero, Shape(type.getRank(), 1)));
  }

  void padInput() {
    TensorType type = getTensorType(input);
    Shape sizes = type.getShape(), starts(rank, 0);
    for (auto [number, axis] : llvm::enumerate(axes)) {
      SymInt after = 0;
      for (const Phases &own : axis.phases) {
        padding[number] = std::max(padding[number], own.before);
        after = max(after, own.after);
      }
      starts[number + 1] = padding[number];
      sizes[number + 1] = padding[number] + sizes[number + 1] + after;
    }
    if (sizes != type.getShape())
      input = InsertOp::create(builder, type.with(sizes), makeZeros(type.with(sizes)), input,
                               starts, Shape(rank, 1));
  }

  /// Inserts all the phases that start with those `chosen` for the first axes.
  Value addPhases(Value image, llvm::SmallVector<Phases> chosen) {
    if (chosen.size() == axes.size()) {
      Value own = convolve(chosen);
      if (own.getType() == image.getType())
        return own;
      Shape starts = {0};
      for (const Phases &phases : chosen)
        starts.insert(starts.end(), {0, phases.first});
      starts.push_back(0);
      return InsertOp::create(builder, image.getType(), image, own, starts,
                              Shape(starts.size(), 1));
    }
    for (const Phases &own : axes[chosen.size()].phases) {
      chosen.push_back(own);
      if (own.taps > 0)
        image = addPhases(image, chosen);
      chosen.pop_back();
    }
    return image;
  }

  /// [groups * phases * channels, taps..., filters].
  Value getWeight(llvm::ArrayRef<Phases> chosen) {
    StridedView view = StridedView::of(op.getWeight());
    Shape sizes = {groups}, strides = {filters * view.strides.front()}, taps, tapStrides;
    for (auto [own, axis, stride] : llvm::zip(chosen, axes, llvm::drop_begin(view.strides))) {
      view.offset = view.offset + own.lastTap * stride;
      sizes.emplace_back(own.count);
      strides.push_back(stride);
      taps.emplace_back(own.taps);
      tapStrides.push_back(-axis.stride * stride);
    }
    sizes.push_back(channels);
    strides.push_back(view.strides.back());
    taps.push_back(filters);
    tapStrides.push_back(view.strides.front());
    Shape joined = {product(sizes)};
    llvm::append_range(joined, taps);
    llvm::append_range(sizes, taps);
    llvm::append_range(strides, tapStrides);
    return reshape(StridedOp::create(builder, op.getRhs().getType().with(sizes), view.source,
                                     view.offset, strides),
                   joined);
  }

  /// [batch, (length, phases)..., groups * channels].
  Value convolve(llvm::ArrayRef<Phases> chosen) {
    Shape sizes = op.getLhs().getType().getShape(), starts(rank, 0), before, after,
          output = {batch};
    for (auto [number, own] : llvm::enumerate(chosen)) {
      before.emplace_back(sharesPadding ? 0 : own.before);
      after.push_back(sharesPadding ? 0 : own.after);
      output.push_back(axes[number].length);
      if (sharesPadding) {
        starts[number + 1] = padding[number] - own.before;
        sizes[number + 1] = own.before + sizes[number + 1] + own.after;
      }
    }
    Value image =
        SliceOp::create(builder, op.getLhs().getType().with(sizes), input, starts, Shape(rank, 1));
    Value weight = getWeight(chosen);
    Shape apart = output;
    output.push_back(getTensorType(weight).getSizes().front());
    Value result = ConvolutionOp::create(
        builder, op.getType().with(output), ConvolutionKind::Forward, image, weight, Value(),
        Shape(axes.size(), 1), op.getDilations(), before, after, groups, /*channelsFirst=*/false);

    // The result is [batch, lengths..., groups, phases..., channels].
    auto groupAxis = int64_t(apart.size());
    llvm::SmallVector<int64_t> order = {0};
    Shape interleaved = {batch};
    apart.push_back(groups);
    for (auto [number, own] : llvm::enumerate(chosen)) {
      order.append({int64_t(number) + 1, int64_t(apart.size())});
      interleaved.insert(interleaved.end(), {axes[number].length, own.count});
      apart.emplace_back(own.count);
    }
    order.append({groupAxis, int64_t(apart.size())});
    apart.push_back(channels);
    interleaved.push_back(groups * channels);
    return reshape(PermuteOp::create(builder, reshape(result, apart), order), interleaved);
  }

  ConvolutionOp op;
  llvm::ArrayRef<Axis> axes;
  bool sharesPadding;
  mlir::ImplicitLocOpBuilder builder;
  size_t rank;
  SymInt batch, groups, channels, filters;
  /// The operand over which the forward windows slide, and how far it is padded before each axis.
  Value input;
  llvm::SmallVector<int64_t> padding;
};
} // namespace

static std::optional<Axis> findPhases(ConvolutionOp op, size_t number) {
  std::optional<int64_t> taps = op.getKernelSizes()[number].getConstant(),
                         stride = op.getStrides()[number].getConstant(),
                         dilation = op.getDilations()[number].getConstant(),
                         before = op.getBefore()[number].getConstant();
  if (!taps || !stride || !dilation || !before || *stride > maxStride ||
      (*stride > 1 && *dilation > 1))
    return std::nullopt;
  Axis axis{*stride, ceilDiv(op.getType().getSizes()[number + 1], *stride)};
  SymInt windows = op.getLhs().getType().getSizes()[number + 1];
  for (int64_t phase = 0; phase < *stride; ++phase) {
    // The first pixel of the phase meets its first tap in this window.
    int64_t window = (phase + *before) / *stride, firstTap = (phase + *before) % *stride;
    Phases own{.first = phase, .count = 1};
    if (firstTap < *taps) {
      own.taps = llvm::divideCeilSigned(*taps - firstTap, *stride);
      own.lastTap = firstTap + (own.taps - 1) * *stride;
      own.before = (own.taps - 1) * *dilation - window;
      own.after = max(axis.length + window - windows, 0);
    }
    if (own.before < 0)
      return std::nullopt;
    if (phase > 0 && firstTap > 0 && axis.phases.back().taps == own.taps)
      ++axis.phases.back().count;
    else
      axis.phases.push_back(own);
  }
  return axis;
}

Value codegen::splitIntoPhases(ConvolutionOp op, bool sharesPadding) {
  llvm::SmallVector<Axis, 3> axes;
  for (size_t number = 0; number < op.getStrides().size(); ++number) {
    std::optional<Axis> axis = findPhases(op, number);
    if (!axis)
      return {};
    axes.push_back(*axis);
  }
  return PhaseSplitter(op, axes, sharesPadding).split();
}
