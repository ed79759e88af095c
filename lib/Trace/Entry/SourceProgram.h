#pragma once

#include "Values.h"

namespace rushlight::trace {

/// A function to trace, and the name that it is called by.
struct Entry {
  std::string name;
  FuncOp function;
};

/// Answers questions about the module being traced, without evaluating any of it.
class SourceProgram {
public:
  explicit SourceProgram(mlir::ModuleOp module);

  mlir::ModuleOp getModule() const { return module; }
  Operation *findSymbol(llvm::StringRef name) const { return symbols.lookup(name); }
  /// These are null if there is no such function.
  FuncOp findFunction(llvm::StringRef name) const;
  FuncOp findMethod(llvm::StringRef className, llvm::StringRef name) const;
  /// The function that an op calls or takes the address of, going by declared types.
  FuncOp findCallee(Operation *op) const;

  /// The entry of that name, or the default one for an empty name. Throws Error.
  Entry selectEntry(const std::string &name) const;
  std::optional<Entry> findDefaultEntry() const;
  /// Those with a body that are public, or that nothing calls.
  std::vector<FuncOp> findUncalledFunctions() const;
  /// The public methods of the root module or, without one, the public functions that are whole.
  std::vector<Entry> listPublicEntries() const;

  bool hasObjectGraph() const { return !objectPaths.empty(); }
  /// The outermost object of a class, or null.
  torch::NnModuleOp findInstance(llvm::StringRef className) const;
  std::string getPath(torch::NnModuleOp object) const { return objectPaths.lookup(object); }
  /// Where an op stands among those that are directly in the module.
  int64_t getPosition(Operation *op) const { return positions.lookup(op); }

  /// The ops whose regions give globals their first values, in order.
  llvm::ArrayRef<Operation *> getInitializers() const { return initializers; }

private:
  void findObjectPaths();
  /// What an error suggests: the whole functions that nothing calls.
  std::vector<std::string> listChoices() const;

  mlir::ModuleOp module;
  torch::NnModuleOp root;
  llvm::StringMap<Operation *> symbols;
  llvm::MapVector<Operation *, std::string> objectPaths;
  llvm::DenseMap<Operation *, int64_t> positions;
  std::vector<Operation *> initializers;
};

/// The class of a `!torch.nn.Module`; empty for other types.
llvm::StringRef getClassName(mlir::Type type);

/// The line of an op in the file, or 0 if that is not known.
unsigned getLine(Operation *op);

} // namespace rushlight::trace
