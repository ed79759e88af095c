#pragma once

#include "rushlight/Support/DType.h"
#include "rushlight/Support/SymInt.h"

#include "mlir/IR/Builders.h"

#include <unordered_map>

namespace rushlight::codegen {

using Values = llvm::SmallVector<mlir::Value>;

/// The lanes of a vector, of which the first `count` are in use. A width of 1 means scalars.
struct Lanes {
  int64_t width = 1;
  SymInt count = width;

  /// The symbol for the number of a lane. Expressions that mention it are vectors.
  SymInt getLane() const { return width == 1 ? 0 : SymInt::symbol("lane", 0, width - 1); }
  bool isFull() const { return (count >= width).isTrue(); }
};

/// Emits `arith`, `vector` and `scf` ops. Indices are SymInts over symbols that are bound to
/// values, so static cases fold away, and an access is contiguous when its position says so.
///
/// A value that is the same in all lanes stays a scalar until it meets a vector.
class CodeBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  virtual ~CodeBuilder() = default;

  template <typename Op, typename... Arguments>
  mlir::Value make(Arguments &&...arguments) {
    return Op::create(*this, std::forward<Arguments>(arguments)...);
  }

  /// How an element is held in a register. Halves and complex numbers are only moved, as integers.
  mlir::Type getElementType(DType dtype);
  mlir::Type getPointerType();
  /// `element`, or a vector of it if `like` is one.
  static mlir::Type getTypeLike(mlir::Value like, mlir::Type element);

  /// A scalar, or a splat if `type` is a vector.
  mlir::Value constant(mlir::Type type, double value);
  mlir::Value integer(mlir::Type type, int64_t value);
  mlir::Value splat(mlir::Value value, int64_t width);
  /// Makes all values vectors if one is.
  void unify(llvm::MutableArrayRef<mlir::Value> values);
  mlir::Value select(mlir::Value condition, mlir::Value ifTrue, mlir::Value ifFalse);
  mlir::Value getMask(const Lanes &lanes);

  void bind(SymInt symbol, mlir::Value value) { symbols[symbol] = value; }
  /// A new symbol for an i64 value, or a vector of them, that lies in [0, max].
  SymInt name(mlir::Value value, SymInt max = maxSize);
  /// Computes an expression once, here, and promises that it lies in [0, max].
  SymInt let(SymInt value, SymInt max = maxSize);
  mlir::Value evaluate(SymInt expression);
  bool isVector(SymInt expression);

  void loop(SymInt count, llvm::function_ref<void(SymInt)> body);
  Values loop(SymInt count, const Values &initial,
              llvm::function_ref<Values(SymInt, const Values &)> body);
  /// Covers [0, count) with whole vectors and then a partial one. `body` gets the first index.
  void vectorLoop(SymInt count, int64_t width, llvm::function_ref<void(SymInt, Lanes)> body);
  Values vectorLoop(SymInt count, int64_t width, const Values &initial,
                    llvm::function_ref<Values(SymInt, Lanes, const Values &)> body);
  void when(SymBool condition, llvm::function_ref<void()> then,
            llvm::function_ref<void()> otherwise = {});
  void when(mlir::Value condition, llvm::function_ref<void()> then);

  /// Positions count elements of `dtype`.
  virtual mlir::Value getAddress(mlir::Value pointer, DType dtype, SymInt position);
  mlir::Value load(mlir::Value pointer, DType dtype, SymInt position, const Lanes &lanes = {});
  void store(mlir::Value value, mlir::Value pointer, DType dtype, SymInt position,
             const Lanes &lanes = {});
  /// Asks for a cache line in the first- or second-level cache. Any address is safe.
  void prefetch(mlir::Value address, int level);

  /// The distance between the positions of neighbouring lanes, if it is the same for all.
  std::optional<SymInt> getLaneStride(SymInt position, const Lanes &lanes);

protected:
  /// Up to so many lanes are loaded one by one, in place of a gather.
  int64_t maxLoadsForGather = 0;
  /// Whether indices are computed in 32 bits wherever their ranges allow.
  bool narrowsIndices = false;

  mlir::Type getStorageType(DType dtype);

private:
  /// `load` and `store` for values of the storage type.
  virtual mlir::Value loadStored(mlir::Value pointer, DType dtype, SymInt position,
                                 const Lanes &lanes);
  virtual void storeStored(mlir::Value value, mlir::Value pointer, DType dtype, SymInt position,
                           const Lanes &lanes);
  mlir::Value loadVector(mlir::Value pointer, DType dtype, SymInt position, const Lanes &lanes);
  mlir::Value loadContiguous(mlir::Value address, DType dtype, const Lanes &lanes);
  mlir::Value gather(mlir::Value pointer, DType dtype, SymInt position, const Lanes &lanes);
  void storeVector(mlir::Value value, mlir::Value pointer, DType dtype, SymInt position,
                   const Lanes &lanes);

  struct IndexAlgebra;
  std::unordered_map<SymInt, mlir::Value> symbols;
  int64_t nameCount = 0;
};

} // namespace rushlight::codegen
