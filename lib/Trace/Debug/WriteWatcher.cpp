#include "WriteWatcher.h"

#include "Control/RuntimeList.h"

namespace rushlight::trace {

std::vector<Tensor> findTensors(const Values &values) {
  std::vector<Tensor> tensors;
  walkValue(makeList(values), [&](const Value &value) {
    if (holds<Tensor>(value) || holds<RuntimeNumber>(value))
      tensors.push_back(holds<Tensor>(value) ? std::get<Tensor>(value)
                                             : std::get<RuntimeNumber>(value).tensor);
    else if (const auto *list = findObject<RuntimeList>(value))
      tensors.push_back(list->rows);
    else if (const auto *maybe = findObject<Maybe>(value))
      llvm::append_range(tensors, findTensors({maybe->value}));
  });
  return tensors;
}

void WriteWatcher::watch(const std::vector<Tensor> &tensors) {
  for (const Tensor &tensor : tensors) {
    Tensor root = tensor.getRoot();
    storages.try_emplace(root.getIdentity(), root, root.read());
  }
}

std::vector<const void *> WriteWatcher::findWrites(const std::vector<Tensor> &operands) {
  bool hasChanged = llvm::any_of(operands, [&](const Tensor &operand) {
    auto *found = storages.find(getStorage(operand));
    return found != storages.end() && found->second.first.read() != found->second.second;
  });
  return hasChanged ? findAllWrites() : std::vector<const void *>();
}

std::vector<const void *> WriteWatcher::findAllWrites() {
  std::vector<const void *> written;
  for (auto &[storage, watched] : storages)
    if (Node now = watched.first.read(); std::exchange(watched.second, now) != now)
      written.push_back(storage);
  return written;
}

} // namespace rushlight::trace
