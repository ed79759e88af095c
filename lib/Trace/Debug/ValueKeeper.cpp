#include "Entry/Arguments.h"

#include "rushlight/Trace/Debug.h"

namespace rushlight::trace {

namespace {
class ValueKeeper final : public Observer {
public:
  ValueKeeper(std::map<std::string, KeptValues> &kept, ArgumentNamer getName)
      : kept(kept), getName(std::move(getName)) {}

  void begin(Interpreter &, const Entry &entry, const std::vector<Argument> &arguments) override {
    current = &(kept[entry.name] = {});
    tensors.clear();
    counts.clear();
    skipped.clear();
    for (auto [source, argument] : llvm::zip(FuncOp(entry.function).getArguments(), arguments))
      if (const auto *tensor = std::get_if<Tensor>(&argument.value)) {
        std::string name = getName(source);
        keep(name.empty() ? format("%arg{}", source.getArgNumber()) : "%" + name, *tensor);
      }
  }

  void leave(Interpreter &interpreter, const Step &step, const Values &results) override {
    for (auto [result, value] : llvm::zip(step.op->getResults(), results)) {
      std::string name = step.getName(result);
      // Any other list only holds tensors that have names of their own.
      bool isNewList = step.rule.definition && holds<List>(value);
      if (name.empty() || !(holds<Tensor>(value) || isNewList))
        continue;
      if (interpreter.graph.isInBody())
        skipped.insert(step.op);
      else if (!isNewList)
        keep(name, std::get<Tensor>(value));
      else
        for (auto [index, item] : llvm::enumerate(*std::get<List>(value)))
          if (const auto *tensor = std::get_if<Tensor>(&item))
            keep(format("{}[{}]", name, index), *tensor);
    }
  }

  void end(Interpreter &, Values &results) override {
    llvm::append_range(results, tensors);
    current->skippedOps = skipped.size();
  }

private:
  void keep(const std::string &name, const Tensor &tensor) {
    int64_t count = ++counts[name];
    current->names.push_back(count == 1 ? name : format("{}@{}", name, count));
    tensors.emplace_back(Tensor::fromNode(tensor.read()));
  }

  std::map<std::string, KeptValues> &kept;
  ArgumentNamer getName;
  KeptValues *current = nullptr;
  Values tensors;
  llvm::StringMap<int64_t> counts;
  llvm::DenseSet<Operation *> skipped;
};
} // namespace

} // namespace rushlight::trace

std::shared_ptr<rushlight::trace::Observer>
rushlight::createValueKeeper(std::map<std::string, KeptValues> &kept, ArgumentNamer getName) {
  return std::make_shared<trace::ValueKeeper>(kept, std::move(getName));
}
