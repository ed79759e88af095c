#include "Extract.h"

#include "rushlight/Torch/Reader.h"
#include "rushlight/Trace/Debug.h"

namespace rushlight::trace {

static Extraction extract(mlir::ModuleOp module, TraceOptions options) {
  Entry entry =
      SourceProgram(module).selectEntry(options.functions.empty() ? "" : options.functions[0]);
  Extraction extraction{.fails = exposeValues(module, entry, options)};
  options.returns.clear();
  pruneModule(module, entry.function, sliceEntry(module, entry, options, extraction.fails));

  for (FuncOp function : module.getOps<FuncOp>())
    function.setPrivate();
  if (!SourceProgram(module).findDefaultEntry())
    entry.function.setPublic();
  if (SourceProgram(module).findDefaultEntry()->function != entry.function)
    extraction.function = entry.name;
  torch::removeReaderAttributes(module);
  return extraction;
}

} // namespace rushlight::trace

std::optional<rushlight::Extraction> rushlight::extractValues(mlir::ModuleOp module,
                                                              TraceOptions options) {
  module.getContext()->loadDialect<core::CoreDialect>();
  try {
    return trace::extract(module, std::move(options));
  } catch (const trace::Failure &failure) {
    failure.emit();
  } catch (const Error &error) {
    emitCaught(module.getLoc(), error);
  }
  return std::nullopt;
}
