#pragma once

#include "Grouping.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"

#include <unordered_map>

namespace rushlight::core {

/// Gives new kernels a place and a name in a module.
class KernelTable {
public:
  explicit KernelTable(mlir::ModuleOp module) : symbols(module) {}

  void add(KernelOp kernel) {
    do
      kernel.setSymName("kernel" + std::to_string(count++));
    while (symbols.lookup(kernel.getSymName()));
    symbols.insert(kernel);
  }

private:
  mlir::SymbolTable symbols;
  size_t count = 0;
};

/// Builds a kernel together with its launch. It takes expressions in the caller's symbols, and
/// moves what does not shape the code (buffers, offsets, symbols, constants, messages) into the
/// launch.
class KernelBuilder {
public:
  KernelBuilder(KernelTable &kernels, mlir::Location location, KernelForm form,
                llvm::ArrayRef<Axis> parallel, llvm::ArrayRef<Axis> inner, size_t bodyCount);

  KernelOp getKernel() { return kernel; }

  /// Ops go to the end of this body from now on.
  void startBody(size_t number);
  template <typename Op, typename... Arguments>
  Op create(Arguments &&...arguments) {
    return Op::create(builder, kernel.getLoc(), std::forward<Arguments>(arguments)...);
  }
  TensorType getScalarType(DType dtype) { return TensorType::get(kernel.getContext(), {}, dtype); }

  mlir::Value constant(DType dtype, uint64_t bits);
  mlir::Value size(SymInt value);
  mlir::Value guard(GuardOp original, mlir::Value input, mlir::Value valid);

  /// A symbol for a value of the body, which may then appear in the position of a load or store.
  SymInt bindIndex(mlir::Value index, SymInt size);

  /// `tensor` is a value of the caller.
  mlir::Value load(mlir::Value tensor, DType dtype, SymInt position);

  /// Adds a result to the launch, and returns its number.
  size_t addResult(TensorType type);
  void store(size_t result, SymInt position, mlir::Value value,
             Combiner combiner = Combiner::Replace);
  /// Makes a result the last pointer, for a template that writes it itself.
  void addPointerToResult(size_t result);

  LaunchOp finish(mlir::OpBuilder &caller, mlir::Value target = {});

private:
  struct Pointer {
    bool isResult;
    size_t tensor;
    SymInt byteOffset;
    bool operator==(const Pointer &) const = default;
  };
  struct Access {
    size_t pointer;
    SymInt position;
    llvm::SmallVector<mlir::Value> indices;
  };

  Shape declare(llvm::StringRef prefix, llvm::ArrayRef<Axis> axes);
  SymInt localize(SymInt expression, llvm::SmallVectorImpl<mlir::Value> *indices = nullptr);
  Access addAccess(bool isResult, size_t tensor, DType dtype, SymInt position);

  mlir::OpBuilder builder;
  KernelOp kernel;
  /// The kernel's names for the caller's loop variables and for its other symbols.
  std::unordered_map<SymInt, SymInt> variables, symbols;
  std::unordered_map<SymInt, mlir::Value> boundIndices;
  llvm::SmallVector<mlir::Value> inputs;
  llvm::SmallVector<mlir::Type> resultTypes;
  llvm::SmallVector<Pointer> pointers;
  Shape integers;
  llvm::SmallVector<mlir::Attribute> faults;
};

/// Launches a kernel that copies `source`, into `target` if there is one.
mlir::Value launchCopy(KernelTable &kernels, mlir::OpBuilder &caller, mlir::Value source,
                       mlir::Value target = {});

} // namespace rushlight::core
