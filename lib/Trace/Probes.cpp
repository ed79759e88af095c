#include "Probes.h"

#include "Entry/SourceProgram.h"

#include "rushlight/Support/Wording.h"
#include "rushlight/Torch/Reader.h"

namespace rushlight::trace {

Probes::Probes(const std::vector<std::string> &names) {
  for (const std::string &name : names) {
    Probe &probe = probes.emplace_back(Probe{name});
    llvm::StringRef text = name;
    if (text.consume_front("line:") && !text.getAsInteger(10, probe.line) && probe.line > 0)
      continue;
    size_t start = name.rfind('%');
    if (start == std::string::npos || start + 1 == name.size() ||
        (start != 0 && name[start - 1] != '/'))
      fail("{} takes %N, %N#K, line:L or PATH/%N, not '{}'", spellOption("--return", "returns="),
           name);
    probe.call = name.substr(0, start == 0 ? 0 : start - 1);
    probe.result = name.substr(start);
  }
}

/// The leaves of a value, with tensors as they are now.
static void appendSnapshot(const Value &value, Values &snapshot) {
  walkValue(value, [&](const Value &part) {
    if (const auto *tensor = std::get_if<Tensor>(&part))
      snapshot.emplace_back(Tensor::fromNode(tensor->read()));
    else if (!holds<List>(part) && !holds<Tuple>(part) && !holds<Dict>(part))
      snapshot.push_back(part);
  });
}

/// `%5` also names the whole group `%5#0`, `%5#1`, and `%5#0` a result that stands alone.
static bool isNamed(mlir::OpResult result, llvm::StringRef wanted) {
  llvm::StringRef name = torch::getResultName(result);
  return name == wanted || name.split('#').first == wanted ||
         (wanted.consume_back("#0") && name == wanted);
}

Probes::Matches Probes::match(Operation *op, Call call) const {
  Matches matches;
  for (auto [number, probe] : llvm::enumerate(probes)) {
    bool isInCall = probe.call.empty()
                        ? call.isEntry
                        : probe.call == call.path || probe.call == call.function.getName();
    if (probe.captured || !(probe.line ? getLine(op) == probe.line : isInCall))
      continue;
    for (mlir::OpResult result : op->getResults())
      if (probe.line || isNamed(result, probe.result))
        matches.emplace_back(number, result);
  }
  return matches;
}

void Probes::observe(Operation *op, const Values &results, Call call) {
  for (auto [number, result] : match(op, call)) {
    std::optional<Values> &captured = probes[number].captured;
    appendSnapshot(results[result.getResultNumber()], captured ? *captured : captured.emplace());
  }
  if (llvm::all_of(probes, [](const Probe &probe) { return probe.captured.has_value(); }))
    throw AllCaptured();
}

Values Probes::getCaptured() const {
  Values values;
  std::string_view option = spellOption("--return", "returns");
  for (const Probe &probe : probes) {
    if (probe.captured)
      llvm::append_range(values, *probe.captured);
    else if (probe.line)
      fail("{}={}: no op with a result runs on that line, outside run-time branches and loops",
           option, probe.text);
    else if (probe.call.empty())
      fail("{}={}: the function computes no value of that name; for one inside a call, put "
           "the module's path or the callee's name first, as in layers.0/{}",
           option, probe.text, probe.result);
    else
      fail("{}={}: no call of a module or function '{}' computes {}", option, probe.text,
           probe.call, probe.result);
  }
  return values;
}

std::string suggestProbe(FuncOp function) {
  for (Operation &op : llvm::reverse(function.front())) {
    if (op.getNumOperands() == 0 || op.getNumResults() != 1 ||
        !mlir::isa<torch::TensorType>(op.getResult(0).getType()))
      continue;
    llvm::StringRef name = torch::getResultName(op.getResult(0));
    return name.empty() ? format("line:{}", getLine(&op)) : name.str();
  }
  return "";
}

} // namespace rushlight::trace
