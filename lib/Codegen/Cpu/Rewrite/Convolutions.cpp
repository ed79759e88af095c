/// Chooses an algorithm for each convolution.
#include "Convolutions.h"

#include "Cpu/Passes.h"
#include "Winograd.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;

/// In f32 elements.
static constexpr int64_t widestVector = 16;

/// Vectors that straddle the runs of contiguous elements would have to be gathered. With few
/// channels, as in a first layer, a copy costs less, unless the matmul reads the runs in place.
static bool hasShortRuns(ConvolutionOp op) {
  Shape kernel = op.getKernelSizes();
  SymInt channels = getTensorType(op.getWeight()).getSizes().back();
  bool joinsTaps = op.getGroups() == 1 && op.getDilations().back() == 1;
  bool isReadInPlace = op.getKind() == ConvolutionKind::Forward && joinsTaps &&
                       kernel.size() <= 2 &&
                       getTensorType(op.getImage()).getDType() == op.getType().getDType();
  SymInt run = joinsTaps ? channels * kernel.back() : channels;
  return !isReadInPlace && floorMod(run, widestVector) != 0;
}

ConvolutionCopies codegen::chooseCopies(ConvolutionOp op) {
  if (op.isDepthwise())
    return {.depthwiseWeight = !op.getChannelsFirst()};
  // Each pixel is read only once, so a copy would save nothing.
  if (product(op.getKernelSizes()) == 1)
    return {};
  return {.image = op.getImage().getDefiningOp<PermuteOp>() != nullptr,
          .patches = hasShortRuns(op)};
}

static void lowerConvolutions(mlir::Block &body, const Limits &limits) {
  auto convolutions = llvm::to_vector(body.getOps<ConvolutionOp>());
  if (convolutions.empty())
    return;
  llvm::DenseSet<mlir::Value> loadTimeValues = findLoadTimeValues(body);
  // Winograd's branch would keep a constant convolution from moving to load time.
  llvm::erase_if(convolutions, [&](ConvolutionOp op) {
    return suitsWinograd(op) && loadTimeValues.contains(op.getWeight()) &&
           !loadTimeValues.contains(op);
  });
  for (ConvolutionOp op : convolutions) {
    op.replaceAllUsesWith(ConvolutionExpander(op, chooseCopies(op)).expand());
    op.erase();
  }
  simplify(body, limits);
}

std::unique_ptr<mlir::Pass> codegen::createLowerConvolutionsPass(const Limits &limits) {
  return makePass("rushlight-lower-convolutions",
                  "Turn convolutions into a CPU's matmuls and loops", [=](mlir::ModuleOp module) {
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      lowerConvolutions(function.front(), limits);
                  });
}
