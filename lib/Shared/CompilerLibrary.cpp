#include "rushlight/Shared/CompilerLibrary.h"

using namespace rushlight;

const CompilerLibrary rushlightCompiler = {
    .openModel = onnx::openModel,
    .compileProgram = compileProgram,
    .exportProgram = exportProgram,
    .listKernels = listKernels,
    .externalizeLiterals = externalizeLiterals,
    .extractProgram = extractProgram,
    .runOptimizer = runOptimizer,
    .inspectProgram = inspectProgram,
    .describeInspection = describeInspection,
    .formatInspection = formatInspection,
    .drawFlow = drawFlow,
    .renderSvg = renderSvg,
    .isOpDefined = isOpDefined,
    .listFamilies = ops::listFamilies,
    .listSynonyms = ops::listSynonyms,
    .listOnnxOps = ops::listOnnxOps,
};
