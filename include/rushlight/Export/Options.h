/// What is exported, for callers that see no MLIR header.
#pragma once

#include <string>
#include <vector>

namespace rushlight::exporter {

enum class Dialect {
  /// torch-mlir's backend contract.
  Torch,
  /// Linalg on tensors, in upstream dialects alone.
  Linalg,
  StableHLO,
  Tosa,
};

/// Whether the dialect has only pure ops on tensors, and so no state and no check on data.
inline bool isPure(Dialect dialect) { return dialect >= Dialect::StableHLO; }

struct ExportOptions {
  Dialect dialect = Dialect::Torch;
  /// Whether weights and states are appended to the arguments of the functions that use them.
  bool appendsWeights = false;
  /// For the backend contract: the ops that stay whole, with or without `torch.` in their names.
  std::vector<std::string> legalOps;
  /// For the backend contract: false keeps every op whole that can be.
  bool decomposes = true;
};

} // namespace rushlight::exporter
