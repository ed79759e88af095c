#pragma once

#include "Resources.h"
#include "rushlight/Core/Control.h"
#include "rushlight/Support/Polynomial.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/IRMapping.h"

#include <unordered_map>

namespace rushlight::exporter {

using mlir::Operation;
using mlir::Type;
using mlir::Value;
using mlir::ValueRange;
using mlir::func::FuncOp;
using Values = llvm::SmallVector<Value>;

/// What both dialects share: signatures, symbolic integers, control flow, and where weights and
/// states come from. A subclass supplies the ops.
class Lowering {
public:
  Lowering(mlir::ModuleOp module, bool appendsWeights)
      : builder(module.getContext()), location(module.getLoc()), module(module),
        resources(module.getContext()), appendsWeights(appendsWeights) {}
  virtual ~Lowering() = default;

  /// Replaces the module's functions. Throws Error.
  void run();

protected:
  enum class Arithmetic { Add, Multiply, FloorDivide, Min, Max };
  enum class Comparison { AtLeast, Equal, Unequal };
  /// Gives the values that a region ends with.
  using BodyBuilder = llvm::function_ref<Values(ValueRange arguments)>;

  virtual Type convert(core::TensorType type) = 0;
  virtual Type getElementType(DType dtype) = 0;
  /// The type of a Python number.
  virtual Type getScalarType(DType dtype) = 0;
  /// The type of an argument that the call writes, if not that of its value.
  virtual Type getReferenceType(core::TensorType type) = 0;

  virtual Value makeInteger(int64_t value) = 0;
  virtual Value compute(Arithmetic kind, Value lhs, Value rhs) = 0;
  virtual Value compare(Comparison kind, Value lhs, Value rhs) = 0;
  /// Of a Python int or bool.
  virtual Value toInteger(Value scalar) = 0;
  virtual Value getSize(Value tensor, int64_t axis) = 0;
  virtual void require(Value condition, llvm::StringRef message) = 0;

  /// Between a Python number and a tensor of rank 0.
  virtual Value toTensor(Value scalar, core::TensorType type) = 0;
  virtual Value toScalar(Value tensor, DType dtype) = 0;
  /// Changes which sizes a tensor's type leaves open.
  virtual Value recast(Value tensor, Type type) = 0;

  /// The tensor in an argument, which has the type that `getReferenceType` gives if it is written.
  virtual Value readArgument(Value argument, core::TensorType type) = 0;
  /// Hands the new value of a written argument to the caller.
  virtual void writeArgument(Value argument, Value value, Values &results) = 0;
  virtual Value loadState(core::StateOp state) = 0;
  virtual void storeState(core::StateOp state, Value value) = 0;

  virtual ValueRange makeBranch(Value condition, mlir::TypeRange types, BodyBuilder ifTrue,
                                BodyBuilder ifFalse) = 0;
  virtual ValueRange makeLoop(ValueRange initial, llvm::function_ref<Value(ValueRange)> goesOn,
                              BodyBuilder body) = 0;
  virtual Operation *makeLiteral(mlir::ElementsAttr data, core::TensorType type) = 0;
  /// Any primitive that this class does not deal with, or an op that stays whole.
  virtual Values lowerPrimitive(Operation *op) = 0;
  /// The last word on a function that is complete.
  virtual void finish(FuncOp function) {}

  template <typename Op, typename... Arguments>
  Op make(Arguments &&...arguments) {
    return Op::create(builder, location, std::forward<Arguments>(arguments)...);
  }

  Value get(Value traced) const { return values.lookup(traced); }
  Value evaluate(SymInt expression);
  /// Makes the symbols among `sizes` that have no value yet stand for the tensor's.
  void bindSizes(Value tensor, llvm::ArrayRef<SymInt> sizes);
  /// Data whose elements all have these bits. A complex one has only a real part.
  mlir::ElementsAttr repeatElement(core::TensorType type, uint64_t bits);
  /// The data of a weight, a literal or a repeated constant.
  mlir::ElementsAttr getData(Value traced);
  /// Says on a literal or a global which weight it stands for, where its key does not.
  void describeWeight(Operation *op, Value traced);

  /// The operands of an elementwise op as they were before they were broadcast: each lines up with
  /// the last axes of the result, and has a size of 1 where it repeats.
  static Values skipBroadcasts(core::MapOp op);

  mlir::OpBuilder builder;
  mlir::Location location;
  mlir::ModuleOp module;
  /// The entry function that is being made, and the one that it is made from.
  FuncOp function, traced;

private:
  struct Algebra;
  /// An argument of the function that is being made.
  struct Parameter {
    /// An argument, a weight or a state of the traced function.
    Value traced;
    bool isScalar = false;
    /// What the call leaves in it, if it is written.
    Value update;
  };

  mlir::RankedTensorType getDataType(core::TensorType type);
  Value evaluateAtom(const sym::Atom *atom);
  Value compare(const sym::Atom *atom);
  Value test(SymInt condition);
  void bind(llvm::ArrayRef<SymInt> symbols, ValueRange integers);
  void bindArguments(llvm::ArrayRef<Parameter> parameters);

  std::vector<Parameter> listParameters();
  void lowerFunction();
  void lowerOps(mlir::Block &block);
  Values lower(Operation *op);
  Values lowerBody(FuncOp body, ValueRange inputs, mlir::TypeRange resultTypes);
  Values lowerBranch(core::BranchOp op);
  Values lowerLoop(core::LoopOp op);
  Value loadConstant(Operation *op);

  Resources resources;
  bool appendsWeights;
  mlir::IRMapping values;
  /// The expressions that have a value at the insertion point, symbols among them.
  std::unordered_map<SymInt, Value> integers;
  /// The weights and states that are arguments, by their attributes.
  llvm::DenseMap<std::pair<mlir::Attribute, Type>, Value> appended;
};

/// Sizes as a builtin or Torch type has them, with `unknown` for each that is not constant.
llvm::SmallVector<int64_t> getStaticSizes(llvm::ArrayRef<SymInt> sizes, int64_t unknown);

using AxisGroups = llvm::SmallVector<llvm::SmallVector<int64_t, 2>>;

/// Cuts both shapes into as many runs of axes as can be, such that runs at the same place have
/// equal counts of elements.
std::pair<AxisGroups, AxisGroups> groupAxes(const Shape &from, const Shape &to);

} // namespace rushlight::exporter
