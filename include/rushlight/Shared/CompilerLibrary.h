/// The way into librushlight-compiler.so, which holds the compiler and LLVM once for both commands
/// and for Python.
#pragma once

#include "rushlight/Driver/Emit.h"
#include "rushlight/Driver/Extract.h"
#include "rushlight/Driver/Optimizer.h"
#include "rushlight/Inspect/Drawing.h"
#include "rushlight/Inspect/InspectionReport.h"
#include "rushlight/Onnx/Model.h"
#include "rushlight/Ops/Catalog.h"

namespace rushlight {

/// Each member points to the function of its name.
struct CompilerLibrary {
  decltype(&onnx::openModel) openModel;
  decltype(&rushlight::compileProgram) compileProgram;
  decltype(&rushlight::exportProgram) exportProgram;
  decltype(&rushlight::listKernels) listKernels;
  decltype(&rushlight::externalizeLiterals) externalizeLiterals;
  decltype(&rushlight::extractProgram) extractProgram;
  decltype(&rushlight::runOptimizer) runOptimizer;

  decltype(&rushlight::inspectProgram) inspectProgram;
  decltype(&rushlight::describeInspection) describeInspection;
  decltype(&rushlight::formatInspection) formatInspection;
  decltype(&rushlight::drawFlow) drawFlow;
  decltype(&rushlight::renderSvg) renderSvg;

  decltype(&rushlight::isOpDefined) isOpDefined;
  decltype(&ops::listFamilies) listFamilies;
  decltype(&ops::listSynonyms) listSynonyms;
  decltype(&ops::listOnnxOps) listOnnxOps;
};

} // namespace rushlight

/// The library's only symbol. So no other copy of LLVM in the process can meet ours, and one
/// `dlsym` serves a program that loads the library only once it has something to compile.
extern "C" const rushlight::CompilerLibrary rushlightCompiler;
