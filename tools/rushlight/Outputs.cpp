#include "Outputs.h"

#include "Console.h"
#include "Elements.h"
#include "rushlight/Formats/Saving.h"

#include <algorithm>

using namespace rushlight;
using namespace rushlight::tool;

static std::string parsePath(const std::string &spec) {
  std::string path = spec.substr(1);
  if ((spec.front() != '@' && spec.front() != '+') || path.empty())
    fail(ErrorKind::Usage, "--output={}: expected @FILE, +FILE, - or nothing", spec);
  if (path.ends_with(".npz") || path.ends_with(".irpa") || path.ends_with(".gguf"))
    fail(ErrorKind::Usage,
         "--output={}: the formats that can be written are .safetensors, .npy and raw .bin", spec);
  if (path.ends_with(".safetensors") && spec.front() == '+')
    fail(ErrorKind::Usage, "--output={}: a safetensors file cannot be extended; write @{}", spec,
         path);
  return path;
}

Outputs::Outputs(const std::vector<std::string> &specs,
                 const std::function<void(const std::string &)> &checkPath) {
  for (const std::string &spec : specs) {
    if (spec.empty() || spec == "-") {
      targets.push_back({spec.empty() ? Target::Discard : Target::Print});
      continue;
    }
    std::string path = parsePath(spec);
    checkPath(path);
    writesDataToStdout |= isSameFile(path, "/dev/stdout");
    if (path.ends_with(".safetensors"))
      bundles.push_back(path);
    else
      targets.push_back({spec.front() == '@' ? Target::Create : Target::Extend, path});
  }
}

std::vector<Outputs::Target> Outputs::assignTargets(const Signature &signature) const {
  const std::vector<ValueKind> &kinds = signature.results;
  if (targets.empty())
    return {kinds.size(), {bundles.empty() ? Target::Print : Target::Discard}};
  std::vector<Target> assigned = targets;
  // IREE drops results that are None, so its users give no output for them.
  if (targets.size() + std::ranges::count(kinds, ValueKind::None) == kinds.size())
    for (size_t number = 0; number < kinds.size(); ++number)
      if (kinds[number] == ValueKind::None)
        assigned.insert(assigned.begin() + number, {Target::Discard});
  if (assigned.size() != kinds.size())
    fail("'{}' has {}, but --output is given for {}; give one for each (--output= discards one), "
         "or write all to @FILE.safetensors",
         signature.name, countOf(kinds.size(), "result"), targets.size());
  for (size_t number = 0; number < kinds.size(); ++number)
    if (kinds[number] == ValueKind::None && !assigned[number].path.empty())
      fail("result {} is None, so it cannot be written to {}", number, assigned[number].path);
  return assigned;
}

std::string tool::formatResult(size_t number, ValueKind kind, const HostTensor &result,
                               int64_t maxElements) {
  return format("result[{}]: {}{}\n", number, kind == ValueKind::Tensor ? "hal.buffer_view\n" : "",
                kind == ValueKind::None ? "(null)" : formatTensor(result, maxElements));
}

static std::vector<std::pair<std::string, HostTensor>> collectEntries(const Outcome &outcome) {
  std::vector<std::pair<std::string, HostTensor>> entries;
  for (size_t number = 0; number < outcome.results.size(); ++number)
    if (outcome.signature.results[number] != ValueKind::None)
      entries.emplace_back(std::to_string(number), outcome.results[number]);
  for (size_t number = 0; number < outcome.inputs.size(); ++number)
    if (outcome.signature.inputs[number].isWritten)
      entries.emplace_back(format("input.{}", number), outcome.inputs[number]);
  return entries;
}

void Outputs::write(const Outcome &outcome, int64_t maxPrintedElements, OutputFiles files) const {
  std::string text = writesDataToStdout ? "" : format("EXEC @{}\n", outcome.signature.name);
  std::vector<Target> assigned = assignTargets(outcome.signature);
  for (size_t number = 0; number < assigned.size(); ++number) {
    const auto &[action, path] = assigned[number];
    const HostTensor &result = outcome.results[number];
    if (action == Target::Print)
      text += formatResult(number, outcome.signature.results[number], result, maxPrintedElements);
    if (path.empty())
      continue;
    FileContents &file = action == Target::Create ? files.create(path) : files.extend(path);
    path.ends_with(".npy") ? writeNpy(file, result) : file.append(result);
  }
  for (const std::string &path : bundles)
    writeSafetensors(files.create(path), collectEntries(outcome));
  printResult(text);
  files.commit();
}
