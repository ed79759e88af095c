/// The short-time Fourier transform and its inverse.
#include "Compose.h"

using namespace rushlight;
using namespace rushlight::ops;

using OptionalSize = std::optional<SymInt>;

namespace {
struct Frames {
  Frames(SymInt length, OptionalSize givenHop, OptionalSize givenWidth, bool isNormalized)
      : length(length), hop(givenHop.value_or(floorDiv(length, 4))),
        width(givenWidth.value_or(length)), norm(isNormalized ? "ortho" : "backward") {
    require(length > 0 && hop > 0, "n_fft and hop_length must be positive, got {} and {}", length,
            hop);
    require(width > 0 && width <= length, "win_length must lie from 1 to {}, got {}", length,
            width);
  }

  /// The window in the middle of a frame.
  Tensor getWindow(const OptionalTensor &window, DType dtype) const {
    SymInt before = floorDiv(length - width, 2);
    Tensor values = window ? matchSizes(*window, {width}, "the window") : full({width}, 1, dtype);
    return matchSizes(pad(values, {before}, {length - width - before}, 0), {length}, "the window");
  }

  Tensor transform(std::string_view op, const Tensor &rows) const {
    return callOp(op, {rows, length, SymInt(-1), norm});
  }

  SymInt length, hop, width;
  std::string norm;
};
} // namespace

static Tensor padEnds(const Tensor &signals, SymInt count, const std::string &mode) {
  SymInt length = signals.getSize(-1);
  Shape batch = getSizeRange(signals, 0, signals.getRank() - 1);
  Tensor padded = callOp(
      "aten.pad", {reshape(signals, {1, product(batch), length}), toList({count, count}), mode});
  return reshape(padded, concat(batch, {padded.getSize(-1)}));
}

static Tensor stft(const Tensor &self, SymInt length, OptionalSize hop, OptionalSize width,
                   const OptionalTensor &window, bool isCentered, const std::string &padding,
                   bool isNormalized, std::optional<bool> isOneSided,
                   std::optional<bool> givesComplex, std::optional<bool> alignsToWindow) {
  require(!isIntegerOrBool(self.getDType()) && (self.getRank() == 1 || self.getRank() == 2),
          "expected one signal or a batch of them, of a floating-point or complex dtype, got {}",
          self);
  require(!alignsToWindow || !isCentered, "align_to_window applies only if center is false");
  Frames frames(length, hop, width, isNormalized);
  Tensor x = isCentered ? padEnds(self, floorDiv(length, 2), padding) : self;
  if (alignsToWindow == true)
    x = padEnds(x, floorDiv(length - frames.width, 2), padding);
  x = unfold(x, -1, length, frames.hop);
  if (window || frames.width != length)
    x = x * frames.getWindow(window, self.getDType());
  bool isReal = !isComplex(x.getDType());
  require(isReal || isOneSided != true, "a complex signal or window has no one-sided transform");
  Tensor spectra = transpose(
      frames.transform(isOneSided.value_or(isReal) ? "aten.fft_rfft" : "aten.fft_fft", x), -2, -1);
  // Before PyTorch 2, a program did not have to say which it wants.
  if (!givesComplex.value_or(!isReal))
    spectra = callOp("aten.view_as_real", {spectra});
  return spectra.copy(spectra.getLayout().strides);
}

/// The sum of frames [batch..., count, length], each of which starts a hop after the last.
static Tensor overlapAndAdd(const Tensor &frames, SymInt hop) {
  SymInt count = frames.getSize(-2), length = frames.getSize(-1), layers = ceilDiv(length, hop);
  Shape batch = getSizeRange(frames, 0, frames.getRank() - 2);
  Tensor samples = iota(length + hop * (count - 1));
  Tensor sources = apply(MapKind::Div, {samples, Operand(hop)}) - unsqueeze(iota(layers), 1);
  Tensor offsets = samples - sources * hop;
  Tensor isInside = (sources >= 0) & (sources < count) & (offsets < length);
  Tensor terms = gather(
      reshape(frames, {product(batch), count * length}),
      {getIndexAlong({product(batch), 1, 1}, 0), where(isInside, sources * length + offsets, 0)});
  return reshape(sum(where(isInside, terms, 0), {1}), concat(batch, samples.getSizes()));
}

static Tensor istft(const Tensor &self, SymInt length, OptionalSize hop, OptionalSize width,
                    const OptionalTensor &givenWindow, bool isCentered, bool isNormalized,
                    std::optional<bool> givenOneSided, OptionalSize wanted, bool givesComplex) {
  require(isComplex(self.getDType()) && (self.getRank() == 2 || self.getRank() == 3) &&
              self.getElementCount() > 0,
          "expected one complex spectrogram or a batch of them, got {}", self);
  Frames frames(length, hop, width, isNormalized);
  require(frames.hop <= frames.width, "hop_length {} exceeds win_length {}", frames.hop,
          frames.width);
  SymInt bins = self.getSize(-2);
  SymBool fitsOne = eq(bins, floorDiv(length, 2) + 1), fitsBoth = eq(bins, length);
  require(givesComplex || givenOneSided == false ? fitsBoth && givenOneSided != true
          : givenOneSided                        ? fitsOne
                                                 : fitsOne || fitsBoth,
          "{} frequencies do not fit an n_fft of {} here", bins, length);
  Tensor window = frames.getWindow(givenWindow, getComponentType(self.getDType()));
  require(givesComplex || !isComplex(window.getDType()), "a complex window needs return_complex");
  Tensor x =
      frames.transform(givesComplex ? "aten.fft_ifft" : "aten.fft_irfft", transpose(self, -2, -1));
  Tensor signals = overlapAndAdd(x * window, frames.hop);
  Tensor envelope =
      overlapAndAdd(broadcastTo(window * window, {self.getSize(-1), length}), frames.hop);

  SymInt start = isCentered ? floorDiv(length, 2) : 0, whole = envelope.getSize(0);
  SymInt size = wanted.value_or(whole - 2 * start), kept = min(size, whole - start);
  require(size > 0, "the result would have {} samples", size);
  envelope = slice(envelope, 0, start, kept);
  signals = guardAll(slice(signals, -1, start, kept) / envelope, ~(abs(envelope) < 1e-11),
                     makeMessage("the windows add up to zero at {} samples"));
  Shape none(signals.getRank(), 0);
  return pad(signals, none, withSize(none, signals.getRank() - 1, size - kept), 0);
}

template <>
void ops::registerFamily<"Spectrogram">(OpRegistry &ops) {
  ops.add("aten::stft.center(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, "
          "Tensor? window=None, bool center=True, str pad_mode=\"reflect\", bool normalized=False, "
          "bool? onesided=None, bool? return_complex=None, bool? align_to_window=None) -> Tensor",
          stft);
  ops.add(
      "aten::stft(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? "
      "window=None, bool normalized=False, bool? onesided=None, bool? return_complex=None, bool? "
      "align_to_window=None) -> Tensor",
      [](const Tensor &self, SymInt length, OptionalSize hop, OptionalSize width,
         const OptionalTensor &window, bool isNormalized, std::optional<bool> isOneSided,
         std::optional<bool> givesComplex, std::optional<bool> alignsToWindow) {
        return stft(self, length, hop, width, window, false, "constant", isNormalized, isOneSided,
                    givesComplex, alignsToWindow);
      });
  ops.add("aten::istft(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? "
          "window=None, bool center=True, bool normalized=False, bool? onesided=None, int? "
          "length=None, bool return_complex=False) -> Tensor",
          istft);
}
