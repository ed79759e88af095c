/// The extension `rushlight._compiler`. It alone loads LLVM, and is imported only to compile.
#include "Debugging.h"
#include "Interruptible.h"
#include "rushlight/Session/Session.h"
#include "rushlight/Shared/CompilerLibrary.h"
#include "rushlight/Support/StoredBlockFormats.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

using namespace rushlight;
using namespace rushlight::python;
namespace nb = nanobind;

static void openModel(Session &session, const std::string &path) {
  rushlightCompiler.openModel(session.file, path, session.givenWeights);
}

static Session compile(const Session &session, const BuildOptions &wanted, bool takesAllPublic,
                       bool usesCache, int threads) {
  auto outcome = std::make_shared<Session>(session);
  CompileOptions options{wanted};
  options.usesCache = usesCache;
  options.threads = threads;
  options.takesAllPublicFunctions = takesAllPublic;
  options.findWeightType = session.getWeightTypeFinder();
  if (wanted.placement.rank > 0)
    options.remark = [](const std::string &) {};
  runInterruptibly([outcome, options](const std::atomic<bool> &isCancelled) mutable {
    options.isCancelled = &isCancelled;
    rushlightCompiler.compileProgram(outcome->file, options);
  });
  return std::move(*outcome);
}

static std::string exportText(const Session &session, const std::string &outputType,
                              bool appendsWeights, const std::vector<std::string> &legalOps) {
  using enum exporter::Dialect;
  const std::map<std::string, exporter::Dialect> dialects{
      {"torch", Torch}, {"linalg-on-tensors", Linalg}, {"stablehlo", StableHLO}, {"tosa", Tosa}};
  CompileOptions options;
  options.pointsAtOrigins = true;
  return rushlightCompiler.exportProgram(session.file, options,
                                         {dialects.at(outputType), appendsWeights, legalOps},
                                         /*handleWeights=*/{});
}

static nb::dict listOpFamilies() {
  nb::dict families;
  for (const auto &[name, schemas] : rushlightCompiler.listFamilies())
    families[nb::cast(name)] = schemas;
  return families;
}

static nb::dict listOpSynonyms() {
  nb::dict synonyms;
  for (auto [other, usual] : rushlightCompiler.listSynonyms())
    synonyms[nb::cast(other)] = usual;
  return synonyms;
}

static nb::list listOnnxOps() {
  nb::list listed;
  for (const auto &[domain, name, opsets] : rushlightCompiler.listOnnxOps())
    listed.append(nb::make_tuple(domain, name, opsets));
  return listed;
}

static nb::list listBlockFormats() {
  nb::list formats;
  for (const StoredBlockFormat &stored : getStoredBlockFormats())
    if (stored.layout)
      formats.append(
          nb::make_tuple(stored.name, stored.ggmlType, stored.recordElements, stored.recordBytes));
  return formats;
}

NB_MODULE(_compiler, module) {
  // It defines the types, and what becomes of errors.
  nb::module_::import_("rushlight._native");
  module.def("open_model", openModel, nb::call_guard<nb::gil_scoped_release>());
  module.def("compile", compile);
  defineDebugging(module);
  module.def("export", exportText, nb::call_guard<nb::gil_scoped_release>());
  module.def("is_op_defined", rushlightCompiler.isOpDefined);
  module.def("list_block_formats", listBlockFormats);
  module.def("list_op_families", listOpFamilies);
  module.def("list_op_synonyms", listOpSynonyms);
  module.def("list_onnx_ops", listOnnxOps);
}
