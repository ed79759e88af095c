#pragma once

#include "Interpreter.h"

namespace rushlight::trace {

/// The ops without a rule that the entry functions can reach, going by the text alone.
class UnsupportedOps {
public:
  UnsupportedOps(ModuleTrace &moduleTrace, llvm::ArrayRef<Entry> entries);

  bool empty() const { return found.empty(); }
  /// Whether one lies outside every branch and loop, so that no trace can get past it.
  bool isCertain() const { return hasCertainOp; }
  /// Emits one error for each name.
  void emit() const;

  struct Occurrences {
    Operation *first;
    int64_t count;
    /// The names of those that are nodes of an ONNX model.
    std::vector<std::string> nodes{};
  };
  const llvm::MapVector<llvm::StringRef, Occurrences> &getFound() const { return found; }

private:
  void scan(Operation *op, bool isCertain);
  void enqueue(Operation *body, bool isCertain);

  ModuleTrace &moduleTrace;
  llvm::MapVector<llvm::StringRef, Occurrences> found;
  llvm::DenseSet<Operation *> visited;
  std::deque<std::pair<Operation *, bool>> pending;
  bool hasCertainOp = false;
};

/// What to do about an op that has no rule.
std::string_view getAdvice(llvm::StringRef name);

} // namespace rushlight::trace
