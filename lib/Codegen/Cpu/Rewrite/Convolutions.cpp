/// Chooses an algorithm for each convolution.
#include "Common/Rewrite/Phases.h"
#include "Cpu/Passes.h"
#include "WholeConvolutions.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Convolution.h"
#include "rushlight/Core/ConvolutionKernel.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;

/// In f32 elements.
static constexpr int64_t widestVector = 16;

/// Vectors that straddle the runs of contiguous elements would have to be gathered. With few
/// channels, as in a first layer, a copy costs less, unless the matmul reads the runs in place.
static bool hasShortRuns(ConvolutionOp op) {
  Shape kernel = op.getKernelSizes();
  SymInt channels = getTensorType(op.getWeight()).getSizes().back();
  bool joinsTaps = op.getGroups() == 1 && op.getDilations().back() == 1;
  SymInt run = joinsTaps ? channels * kernel.back() : channels;
  DType image = getTensorType(op.getImage()).getDType();
  // Dot products take four bytes at a time.
  bool hasWholeSteps =
      image == op.getType().getDType() || (getByteSize(image) == 1 && floorMod(run, 4) == 0);
  bool isReadInPlace = op.getKind() == ConvolutionKind::Forward && hasWholeSteps &&
                       (joinsTaps || (run >= widestVector).isTrue());
  return !isReadInPlace && floorMod(run, widestVector) != 0;
}

/// The copies with which loops and matmuls read a convolution's operands in whole vectors.
static ConvolutionCopies chooseCopies(ConvolutionOp op) {
  if (op.isDepthwise())
    return {.depthwiseWeight = !op.getChannelsFirst()};
  // Each pixel is read only once, so a copy would save nothing.
  if (product(op.getKernelSizes()) == 1)
    return {};
  return {.image = StridedView::of(op.getImage()).strides.back() != 1, .patches = hasShortRuns(op)};
}

/// A matmul copies a weight that is not packed in vectors of channels or of filters. PyTorch's
/// usual order has the taps last, so neither is contiguous until the weight has been stored again.
static void storeTapsApart(ConvolutionOp op) {
  Value weight = op.getWeight();
  Shape strides = StridedView::of(weight).strides;
  if (op.isDepthwise() || strides.front() == 1 || strides.back() == 1)
    return;
  mlir::ImplicitLocOpBuilder builder(op.getLoc(), op);
  if (!(strides.front() < strides.back()).isTrue())
    return op.getRhsMutable().set(MaterializeOp::create(builder, weight));
  auto order = llvm::to_vector(llvm::seq(op.getType().getRank()));
  std::swap(order.front(), order.back());
  Value stored = MaterializeOp::create(builder, PermuteOp::create(builder, weight, order));
  op.getRhsMutable().set(PermuteOp::create(builder, stored, order));
}

/// Drops the outer taps that meet only padding, as those of a wide dilation on a small image do.
static void dropIdleTaps(ConvolutionOp op) {
  std::optional<ConvolutionKernel> form = ConvolutionKernel::of(op);
  if (!form || form->kind != ConvolutionKind::Forward)
    return;
  TensorType weight = op.getRhs().getType();
  Shape sizes = weight.getShape(), starts(sizes.size(), 0);
  Shape before = op.getBefore(), after = op.getAfter();
  for (auto [axis, stride, dilation] : llvm::enumerate(form->strides, form->dilations)) {
    SymInt pixels = op.getLhs().getType().getSizes()[axis + 1];
    SymInt travel = (op.getType().getSizes()[axis + 1] - 1) * stride;
    SymInt first =
        max(min(ceilDiv(before[axis] - travel, dilation), floorDiv(before[axis], dilation)), 0);
    SymInt count = min(ceilDiv(before[axis] + pixels, dilation), sizes[axis + 1]) - first;
    if (!first.isConstant() || count.getConstant().value_or(0) <= 0 || count == sizes[axis + 1])
      continue;
    starts[axis + 1] = first;
    sizes[axis + 1] = count;
    before[axis] = before[axis] - first * dilation;
    after[axis] = max(travel + (count - 1) * dilation + 1 - before[axis] - pixels, 0);
  }
  if (sizes == weight.getShape())
    return;
  mlir::ImplicitLocOpBuilder builder(op.getLoc(), op);
  op.getRhsMutable().set(
      SliceOp::create(builder, weight.with(sizes), op.getWeight(), starts, Shape(sizes.size(), 1)));
  op.setBefore(before);
  op.setAfter(after);
}

/// The gradient of a depthwise weight is so much faster with the channels last that it repays two
/// transpositions.
static void putChannelsLast(ConvolutionOp op) {
  if (!op.getChannelsFirst() || op.getKind() != ConvolutionKind::WeightGradient ||
      !(op.getGroups() >= widestVector).isTrue())
    return;
  mlir::ImplicitLocOpBuilder builder(op.getLoc(), op);
  auto order = llvm::to_vector(llvm::seq(op.getType().getRank()));
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  for (mlir::OpOperand &operand : op->getOpOperands())
    operand.set(MaterializeOp::create(builder, PermuteOp::create(builder, operand.get(), order)));
  op.setChannelsFirst(false);
}

/// Whether `value` becomes a result of the function by elementwise steps, with its axes in their
/// present order.
static bool isReturned(Value value, int depth = 8) {
  return depth > 0 && llvm::any_of(value.getUsers(), [&](mlir::Operation *user) {
           return mlir::isa<mlir::func::ReturnOp>(user) ||
                  (mlir::isa<MapOp, CastOp, ReshapeOp>(user) &&
                   isReturned(user->getResult(0), depth - 1));
         });
}

/// An epilogue would write a result whose channels come first one element at a time. A loop that
/// transposes it afterwards takes less time.
static void storeBeforeTransposing(Value value, int depth = 8) {
  // Fewer elements do not repay a launch.
  constexpr int64_t leastElements = 4096;
  if ((getTensorType(value).getElementCount() < leastElements).isTrue())
    return;
  for (mlir::Operation *user : llvm::to_vector(value.getUsers())) {
    auto permute = mlir::dyn_cast<PermuteOp>(user);
    if (permute && permute.getOrder().back() + 1 != permute.getType().getRank() &&
        isReturned(permute)) {
      mlir::ImplicitLocOpBuilder builder(permute.getLoc(), permute);
      permute.getInputMutable().set(MaterializeOp::create(builder, value));
    } else if (depth > 0 && mlir::isa<MapOp, CastOp>(user)) {
      storeBeforeTransposing(user->getResult(0), depth - 1);
    }
  }
}

static void replace(ConvolutionOp op, Value result) {
  op.replaceAllUsesWith(result);
  op.erase();
}

static void lowerConvolutions(mlir::Block &body, const Limits &limits, const Target &target) {
  auto listConvolutions = [&] { return llvm::to_vector(body.getOps<ConvolutionOp>()); };
  if (listConvolutions().empty())
    return;
  llvm::DenseSet<Value> loadTimeValues = findLoadTimeValues(body);
  for (ConvolutionOp op : listConvolutions()) {
    dropIdleTaps(op);
    putChannelsLast(op);
    if (op.getKind() == ConvolutionKind::Forward && !op.getChannelsFirst())
      storeBeforeTransposing(op);
    if (op.getKind() != ConvolutionKind::Transposed)
      continue;
    if (!loadTimeValues.contains(op.getWeight()))
      storeTapsApart(op);
    // The depthwise template needs no padded copy. Matmuls share one.
    Value result = splitIntoPhases(op, /*sharesPadding=*/!op.isDepthwise());
    if (!result)
      continue;
    replace(op, result);
    // Several convolutions have stored their phases already.
    if (skipViews(result).getDefiningOp<ConvolutionOp>())
      storeBeforeTransposing(result);
  }
  loadTimeValues = findLoadTimeValues(body);
  for (ConvolutionOp op : listConvolutions()) {
    bool hasConstantWeight = loadTimeValues.contains(op.getWeight());
    if (Value result = keepWhole(op, hasConstantWeight, target)) {
      replace(op, result);
      continue;
    }
    if (op.getKind() == ConvolutionKind::Forward && !hasConstantWeight)
      storeTapsApart(op);
    replace(op, ConvolutionExpander(op, chooseCopies(op)).expand());
  }
  simplify(body, limits);
}

std::unique_ptr<mlir::Pass> codegen::createLowerConvolutionsPass(const Limits &limits,
                                                                 const Target &target) {
  return makePass("rushlight-lower-convolutions", "Choose a CPU's algorithm for each convolution",
                  [=](mlir::ModuleOp module) {
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      lowerConvolutions(function.front(), limits, target);
                  });
}
