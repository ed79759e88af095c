#include "KeptValues.h"

#include "Console.h"
#include "Elements.h"
#include "rushlight/Formats/TensorFile.h"
#include "rushlight/Support/Printable.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::tool;

void tool::takeKeptValues(const KeptValues &kept, std::vector<HostTensor> &results,
                          FileContents &file) {
  size_t next = results.size() - kept.names.size();
  std::vector<std::pair<std::string, HostTensor>> entries;
  for (const std::string &name : kept.names) {
    HostTensor tensor = std::move(results[next++]);
    // Safetensors has no name for these.
    if (DType dtype = tensor.type.dtype; dtype == DType::C32 || dtype == DType::C128) {
      tensor.type.dtype = getComponentType(dtype);
      tensor.type.sizes.push_back(2);
    }
    entries.emplace_back(makePrintable(name), std::move(tensor));
  }
  results.resize(results.size() - kept.names.size());
  writeSafetensors(file, std::move(entries));
  if (kept.skippedOps > 0)
    printNote(format("--dump-values leaves out {} inside run-time branches and loops",
                     countOf(kept.skippedOps, "op")));
}

static bool isFinite(const HostTensor &tensor) {
  if (!tensor.data || !holdsFloats(tensor.type.dtype))
    return true;
  int64_t count = tensor.type.getElementCount() * (isComplex(tensor.type.dtype) ? 2 : 1);
  for (int64_t index = 0; index < count; ++index)
    if (!std::isfinite(getFloat(tensor, index)))
      return false;
  return true;
}

void tool::noteNonFiniteResults(const Outcome &outcome) {
  for (size_t number = 0; number < outcome.results.size(); ++number)
    if (!isFinite(outcome.results[number]))
      printNote(format("result {} holds NaN or infinity, which no op has made: it comes from an "
                       "input, a weight or a constant",
                       number));
}
