#pragma once

#include "Aliases.h"

#include <llvm/ADT/MapVector.h>

namespace rushlight::trace {

/// The tensors in some values, and in whatever those hold.
std::vector<Tensor> findTensors(const Values &values);

/// Notices writes to storages. It keeps them alive, so that their addresses stay distinct.
class WriteWatcher {
public:
  void watch(const std::vector<Tensor> &tensors);

  /// The storages that have changed since they were last looked at. It is enough to start from an
  /// op's operands: any other tensor changes only through a link to one of them.
  std::vector<const void *> findWrites(const std::vector<Tensor> &operands);
  std::vector<const void *> findAllWrites();

private:
  llvm::MapVector<const void *, std::pair<Tensor, Node>> storages;
};

} // namespace rushlight::trace
