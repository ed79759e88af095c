/// A convolution is a matmul for each group, whose operands are never stored as matrices: an
/// element is found from its row and its depth, and one that falls in the padding is a zero.
///
///   kind               rows       columns            depth
///   forward            windows    filters            taps, channels
///   transposed         pixels     channels           taps, filters
///   weight gradient    filters    taps, channels     windows
#include "rushlight/Core/ConvolutionKernel.h"
#include "Depthwise.h"
#include "Templates.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;

namespace {
/// The image, the weight or the output, with its channels last.
struct Tensor {
  mlir::Block *body;
  Shape variables, sizes;

  /// The matrix whose elements are those at these indices.
  BodyMatrix view(const MatrixAxis &rows, const MatrixAxis &columns, const Shape &indices,
                  SymBool isInside = true) const {
    BodyMatrix matrix{body, MatrixAxis::join(rows), MatrixAxis::join(columns), {}, isInside};
    for (auto [variable, index] : llvm::zip_equal(variables, indices))
      matrix.coordinates[variable] = index;
    return matrix;
  }
};

class Describer {
public:
  explicit Describer(CudaEmitter &emitter)
      : emitter(emitter), form(ConvolutionKernel::of(emitter.kernel)) {
    KernelOp kernel = emitter.kernel;
    size_t rank = kernel.getParallel().size();
    Shape variables = kernel.getInnerVariables();
    auto getOperand = [&](size_t number) {
      return Tensor{&emitter.getBody(number), llvm::ArrayRef(variables).slice(number * rank, rank),
                    kernel.getInner().slice(number * rank, rank)};
    };
    Tensor result{&emitter.getBody(2), kernel.getParallelVariables(), kernel.getParallel()};
    bool isForward = form.kind == ConvolutionKind::Forward;
    bool isTransposed = form.kind == ConvolutionKind::Transposed;
    image = isTransposed ? result : getOperand(0);
    weight = isForward || isTransposed ? getOperand(1) : result;
    output = isForward ? result : getOperand(isTransposed ? 0 : 1);

    auto makeAxis = [](llvm::StringRef name, llvm::ArrayRef<SymInt> extents) {
      return MatrixAxis{getVariables(name, extents), extents};
    };
    groups = makeAxis("group", SymInt(form.groups));
    filters = makeAxis("filter", floorDiv(weight.sizes.front(), form.groups));
    channels = makeAxis("channel", weight.sizes.back());
    taps = makeAxis("tap", llvm::ArrayRef(weight.sizes).drop_front().drop_back());
    windows = makeAxis("window", llvm::ArrayRef(output.sizes).drop_back());
    pixels = makeAxis("pixel", llvm::ArrayRef(image.sizes).drop_back());
  }

  MatmulProblem describe() const {
    MatrixAxis patch = MatrixAxis::join({taps, channels});
    if (form.kind == ConvolutionKind::Forward)
      return make(viewPatches(), viewWeight(filters, patch), viewOutput());
    if (form.kind == ConvolutionKind::WeightGradient)
      return make(viewOutput().transpose(), viewPatches().transpose(), viewWeight(filters, patch));
    MatrixAxis depth = MatrixAxis::join({taps, filters});
    return make(viewReachingWindows(depth), viewWeight(channels, depth),
                image.view(pixels, channels, append(pixels.variables, inAllGroups(channels))));
  }

  bool isDepthwise() const { return form.groups > 1 && channels.getSize() == 1; }

  /// The axes of the result, with those last that run along the channels of the operands.
  MatrixAxis getDepthwiseOrder() const {
    if (form.kind == ConvolutionKind::Transposed)
      return MatrixAxis::join({pixels, groups});
    return MatrixAxis::join(
        {form.kind == ConvolutionKind::Forward ? windows : taps, groups, filters});
  }

private:
  static Shape append(Shape indices, SymInt last) {
    indices.push_back(last);
    return indices;
  }

  SymInt inAllGroups(const MatrixAxis &axis) const {
    return groups.getFastest() * axis.getSize() + axis.getFastest();
  }

  MatmulProblem make(const BodyMatrix &left, const BodyMatrix &right,
                     const BodyMatrix &result) const {
    DType sumType = getDType(*result.body->getOps<ProductOp>().begin());
    return {groups, left, right, result, sumType, emitter.gpu.allowsTf32};
  }

  BodyMatrix viewOutput() const {
    return output.view(windows, filters, append(windows.variables, inAllGroups(filters)));
  }

  BodyMatrix viewWeight(const MatrixAxis &rows, const MatrixAxis &columns) const {
    Shape indices = {inAllGroups(filters)};
    llvm::append_range(indices, taps.variables);
    return weight.view(rows, columns, append(indices, channels.getFastest()));
  }

  /// [windows, taps and channels].
  BodyMatrix viewPatches() const {
    Shape indices = {windows.variables.front()};
    SymBool isInside = true;
    for (auto [axis, tap] : llvm::enumerate(taps.variables)) {
      SymInt pixel = windows.variables[axis + 1] * form.strides[axis] + tap * form.dilations[axis] -
                     form.before[axis];
      if (form.before[axis] > 0)
        isInside = isInside && pixel >= 0;
      if (form.after[axis] > 0)
        isInside = isInside && pixel <= image.sizes[axis + 1] - 1;
      indices.push_back(pixel);
    }
    return image.view(windows, MatrixAxis::join({taps, channels}),
                      append(indices, inAllGroups(channels)), isInside);
  }

  /// [pixels, taps and filters]: the output of the window that has this tap on this pixel.
  BodyMatrix viewReachingWindows(const MatrixAxis &depth) const {
    Shape indices = {pixels.variables.front()};
    SymBool isInside = true;
    for (auto [axis, tap] : llvm::enumerate(taps.variables)) {
      SymInt start = pixels.variables[axis + 1] + form.before[axis] - tap * form.dilations[axis];
      SymInt window = floorDiv(start, form.strides[axis]);
      isInside = isInside && start >= 0 && window <= output.sizes[axis + 1] - 1 &&
                 eq(window * form.strides[axis], start);
      indices.push_back(window);
    }
    return output.view(pixels, depth, append(indices, inAllGroups(filters)), isInside);
  }

  CudaEmitter &emitter;
  ConvolutionKernel form;
  Tensor image, weight, output;
  /// The windows and the pixels start with the batch of images.
  MatrixAxis groups, filters, channels, taps, windows, pixels;
};
} // namespace

bool ptx::emitConvolutionKernel(CudaEmitter &emitter) {
  Describer describer(emitter);
  if (describer.isDepthwise())
    emitDepthwiseSteps(emitter, describer.describe(), describer.getDepthwiseOrder());
  else
    emitMatmulSteps(emitter, describer.describe());
  return true;
}
