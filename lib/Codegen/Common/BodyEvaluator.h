#pragma once

#include "CodeBuilder.h"
#include "rushlight/Core/CoreDialect.h"

namespace rushlight::codegen {

/// A place in a kernel's iteration space, or a vector of places, with what is known there.
struct Point {
  std::unordered_map<SymInt, SymInt> coordinates;
  Lanes lanes;
  /// The emitted values for values of a body.
  llvm::DenseMap<mlir::Value, mlir::Value> values;

  /// This point with one more coordinate. The variable of an axis of extent 1 needs none.
  Point with(SymInt variable, SymInt coordinate) const;
  /// This point, spread along `variable` from `first`.
  Point along(SymInt variable, SymInt first, const Lanes &lanes) const;
};

/// Emits the values and effects of a kernel's bodies at any point, for any device. A back end
/// derives from it to say where the arguments come from and where faults go.
class BodyEvaluator : public CodeBuilder {
public:
  core::KernelOp kernel;

  mlir::Block &getBody(size_t number) { return kernel.getBodies()[number].front(); }
  DType getYieldedType(size_t body) {
    return core::getTensorType(getBody(body).back().getOperand(0)).getDType();
  }
  mlir::Value getPointer(size_t number) { return pointers[number]; }

  /// Sets the coordinates of `variables` to those of item `number`, counted in row-major order.
  Point locate(SymInt number, llvm::ArrayRef<SymInt> variables, llvm::ArrayRef<SymInt> extents);
  SymInt place(SymInt expression, const Point &point);
  /// The position of a load or a store, whose indices it emits.
  SymInt placeAccess(SymInt position, mlir::ValueRange indices, Point &point);

  /// `emitMap` and `emitCast`, unless the device has a better way.
  virtual mlir::Value map(MapKind kind, DType dtype, Values operands);
  virtual mlir::Value convert(mlir::Value value, DType from, DType to);

  /// Emits a value of a body, unless `point` has it. Accumulations and products must be there.
  mlir::Value compute(mlir::Value value, Point &point);
  /// Emits a store or a guard.
  void execute(mlir::Operation *effect, Point &point);
  /// Emits all effects of a body, and returns what it yields, if anything.
  mlir::Value run(mlir::Block &body, Point &point);

  /// The distance between the lanes of a vector along `variable`, if it is the same for all.
  std::optional<SymInt> getStride(SymInt position, SymInt variable, int64_t width);
  /// How many accesses of `body` would be gathers or scatters in vectors along `variable`.
  int countScatteredAccesses(mlir::Block &body, SymInt variable, int64_t width);
  /// The widest power of two in [least, most] that keeps the most accesses of `body` contiguous: a
  /// reshape may split an axis finely.
  int64_t chooseWidth(mlir::Block &body, SymInt variable, int64_t most, int64_t least);

  static bool isEffect(mlir::Operation *op) { return mlir::isa<core::StoreOp, core::GuardOp>(op); }
  /// The expression in a load, a store or a size; else 0.
  static SymInt getExpression(mlir::Operation *op);

protected:
  explicit BodyEvaluator(core::KernelOp kernel);

  /// Takes the launch's pointers, and reads all the integers that the bodies use.
  void bindArguments(Values launchPointers);

private:
  /// Emits one of the launch's integers, as an i64.
  virtual mlir::Value getInteger(size_t number) = 0;
  /// Emits the recording of a broken guard: its number in the launch, and the offending integer.
  /// `lanes` are those of its point.
  virtual void reportFault(int64_t fault, mlir::Value value, const Lanes &lanes) = 0;

  mlir::Value getParameter(core::ParameterOp op);
  mlir::Value emitGuard(core::GuardOp op, Point &point);
  mlir::Value emitDequantize(core::DequantizeOp op, Point &point);

  Values pointers;
  llvm::DenseMap<mlir::Value, mlir::Value> parameters;
};

} // namespace rushlight::codegen
