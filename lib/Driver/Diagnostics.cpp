#include "Diagnostics.h"

#include "rushlight/Core/PassSupport.h"
#include "rushlight/Support/Format.h"

#include "llvm/ADT/StringExtras.h"

using namespace rushlight;

/// Exports hold lines of megabytes, so only the neighbourhood of the place is quoted.
static std::string quote(const llvm::SourceMgr &sources, mlir::FileLineColLoc place) {
  constexpr size_t mostColumns = 200;
  for (unsigned id = sources.getNumBuffers(); id > 0; --id) {
    const llvm::MemoryBuffer &file = *sources.getMemoryBuffer(id);
    const char *start = sources.getBufferInfo(id).getPointerForLineNumber(place.getLine());
    if (file.getBufferIdentifier() != place.getFilename() || !start || place.getLine() == 0)
      continue;
    llvm::StringRef line = llvm::StringRef(start, file.getBufferEnd() - start).split('\n').first;
    size_t skipped = place.getColumn() > mostColumns ? place.getColumn() - mostColumns / 2 : 0;
    std::string text = line.substr(skipped, mostColumns).trim().str();
    llvm::erase_if(text, std::not_fn(llvm::isPrint));
    return format("    {}{}{}\n", skipped ? "... " : "", text,
                  line.size() > skipped + mostColumns ? " ..." : "");
  }
  return {};
}

std::string rushlight::render(const mlir::Diagnostic &diagnostic, const llvm::SourceMgr &sources) {
  std::vector<mlir::FileLineColLoc> places;
  diagnostic.getLocation()->walk([&](mlir::Location location) {
    if (auto place = mlir::dyn_cast<mlir::FileLineColLoc>(location))
      places.push_back(place);
    return mlir::WalkResult::advance();
  });
  auto prefix = [](mlir::Location place) { return core::describe(place) + ": "; };
  bool isNote = diagnostic.getSeverity() == mlir::DiagnosticSeverity::Note ||
                diagnostic.getSeverity() == mlir::DiagnosticSeverity::Remark;
  std::string text = format("{}{}: {}\n", places.empty() ? "" : prefix(diagnostic.getLocation()),
                            isNote ? "note" : "error", diagnostic.str());
  if (!isNote && !places.empty())
    text += quote(sources, places[0]);
  if (!isNote && places.size() > 1)
    text += prefix(places[1]) + "note: exported from here\n";
  for (const mlir::Diagnostic &note : diagnostic.getNotes())
    text += render(note, sources);
  return text;
}

Diagnostic rushlight::describe(const mlir::Diagnostic &error, const llvm::SourceMgr &sources) {
  auto place = error.getLocation()->findInstanceOf<mlir::FileLineColLoc>();
  return {place ? place.getFilename().str() : "", place ? place.getLine() : 0, error.str(),
          render(error, sources)};
}
