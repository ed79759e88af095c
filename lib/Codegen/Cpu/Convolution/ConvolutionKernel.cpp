/// Hands a kernel of the form `convolution` to the template that its weight was packed for.
#include "ConvolutionKernel.h"

#include "Direct.h"
#include "Winograd.h"

using namespace rushlight;
using namespace rushlight::codegen;

Workload codegen::emitConvolutionKernel(KernelEmitter &emitter) {
  ConvolutionProblem problem = describeConvolution(emitter);
  if (problem.kind == ConvolutionKind::WeightGradient)
    return emitDirectWeightGradient(emitter, problem);
  return problem.packedSizes.size() == WinogradLayout::rank ? emitWinograd(emitter, problem)
                                                            : emitDirect(emitter, problem);
}
