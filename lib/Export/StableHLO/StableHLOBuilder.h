#pragma once

#include "Common/ForeignLowering.h"
#include "Common/Pools.h"

namespace rushlight::exporter {

/// Makes StableHLO's ops, for sizes that may be symbolic. A symbolic integer is an i64 of rank 0.
class StableHLOBuilder : public ForeignLowering {
public:
  StableHLOBuilder(mlir::ModuleOp module, bool appendsWeights)
      : ForeignLowering(module, appendsWeights, "StableHLO", "stablehlo") {}

protected:
  using TensorType = core::TensorType;
  using Axes = llvm::SmallVector<int64_t>;

  /// A value of the output, with the sizes that its type hides behind `?`.
  struct Tensor {
    Value value;
    TensorType type;

    operator Value() const { return value; }
    DType getDType() const { return type.getDType(); }
    int64_t getRank() const { return type.getRank(); }
    SymInt getSize(size_t axis) const { return type.getSizes()[axis]; }
  };

  Type getElementType(DType dtype) override;

  Value makeInteger(int64_t value) override { return makeScalar(DType::I64, value); }
  Value compute(Arithmetic kind, Value lhs, Value rhs) override;
  Value compare(Comparison kind, Value lhs, Value rhs) override;
  Value toInteger(Value scalar) override { return recast(scalar, getScalarType(DType::I64)); }
  Value getSize(Value tensor, int64_t axis) override;
  void require(Value condition, llvm::StringRef message) override;
  /// It converts elements too.
  Value recast(Value tensor, Type type) override;
  Value loadState(core::StateOp state) override;

  ValueRange makeBranch(Value condition, mlir::TypeRange types, BodyBuilder ifTrue,
                        BodyBuilder ifFalse) override;
  ValueRange makeLoop(ValueRange initial, llvm::function_ref<Value(ValueRange)> goesOn,
                      BodyBuilder body) override;
  Operation *makeLiteral(mlir::ElementsAttr data, TensorType type) override;

  Tensor getTensor(Value traced) const { return {get(traced), core::getTensorType(traced)}; }
  Tensor makeTensor(llvm::StringRef name, TensorType type, ValueRange operands,
                    Attributes attributes = {}) {
    return {emit(name, convert(type), operands, attributes), type};
  }
  /// An op whose result has the type of its last operand.
  Value apply(llvm::StringRef name, ValueRange operands) {
    return emit(name, operands.back().getType(), operands);
  }
  /// `direction` is `EQ`, `LT` or the like.
  Value compare(llvm::StringRef direction, Value lhs, Value rhs);
  void fillRegion(mlir::Region &region, mlir::TypeRange argumentTypes, BodyBuilder body);
  /// An op with a region that combines two elements.
  Tensor makeCombining(llvm::StringRef name, Combiner combiner, TensorType type,
                       ValueRange operands, Attributes attributes);
  /// It takes PyTorch's steps: narrow floats go by way of f32, and narrow integers wrap.
  Tensor cast(Tensor input, DType to);

  Tensor makeScalar(DType dtype, uint64_t bits);
  /// The integers as a tensor of rank 1.
  Value makeVector(llvm::ArrayRef<SymInt> integers);
  mlir::Attribute getArray(llvm::ArrayRef<int64_t> integers) {
    return builder.getDenseI64ArrayAttr(integers);
  }
  /// They are all constants.
  mlir::Attribute getArray(llvm::ArrayRef<SymInt> integers) {
    return getArray(getStaticSizes(integers, 0));
  }

  // Movement.cpp has these.

  Tensor fill(TensorType type, uint64_t bits);
  /// Each element is its index along `axis`.
  Tensor iota(const Shape &sizes, int64_t axis);
  /// Each element is `offset + dot(strides, its index)`.
  Tensor getPositions(const Shape &sizes, SymInt offset, const Shape &strides);
  /// Axis i of the input becomes axis `axes[i]`.
  Tensor broadcast(Tensor input, const Shape &sizes, llvm::ArrayRef<int64_t> axes);
  Tensor reshape(Tensor input, const Shape &sizes);
  Tensor permute(Tensor input, llvm::ArrayRef<int64_t> order);
  Tensor reverse(Tensor input, llvm::ArrayRef<int64_t> axes);
  /// Steps are positive.
  Tensor slice(Tensor input, const Shape &starts, const Shape &sizes, const Shape &steps);
  Tensor slice(Tensor input, size_t axis, SymInt start, SymInt count);
  Tensor concatenate(llvm::ArrayRef<Tensor> parts, int64_t axis);
  /// `element` has rank 0.
  Tensor pad(Tensor input, Tensor element, const Shape &before, const Shape &after);
  /// Replaces a slice with steps of 1.
  Tensor insert(Tensor target, Tensor update, const Shape &starts);
  /// As `core.gather`.
  Tensor gather(Tensor input, llvm::ArrayRef<Tensor> indices);
  /// The elements at these row-major positions.
  Tensor take(Tensor input, Tensor positions);
  /// One tensor with the indices side by side along a further axis, if there are several.
  Tensor stackIndices(llvm::ArrayRef<Tensor> indices);

  // Products.cpp has these.

  Tensor reduceWindows(const Pool &pool, Combiner combiner, Tensor neutral);
  Tensor multiply(core::MatmulOp op);
  Tensor convolve(core::ConvolutionOp op);

private:
  /// An operand of a product, as it was before any transpose. Its axis i is the tensor's `axes[i]`.
  struct Factor {
    Tensor tensor;
    Axes axes;
  };

  Factor getFactor(Operation *product, Value operand);
  Factor turnWeight(const Factor &weight, SymInt groups);
  mlir::NamedAttribute getPrecision(const Factor &factor);

  Tensor combine(llvm::StringRef name, Tensor lhs, SymInt rhs);
  llvm::SmallVector<Tensor> splitPositions(Tensor positions, llvm::ArrayRef<SymInt> sizes);
  Tensor reshapeByGathering(Tensor input, const Shape &sizes);
};

inline bool areConstant(llvm::ArrayRef<SymInt> integers) {
  return llvm::all_of(integers, std::mem_fn(&SymInt::isConstant));
}

/// For all kinds but the comparisons.
std::string getStableHLOName(MapKind kind, DType dtype);
/// `[0, 1, 2]`.
std::string spellList(llvm::ArrayRef<int64_t> integers);
llvm::SmallVector<int64_t> listAxes(int64_t first, int64_t end);
/// Where each of the sizes `from` is among those of `to`, if all others there are 1.
std::optional<llvm::SmallVector<int64_t>> findAxes(llvm::ArrayRef<SymInt> from,
                                                   llvm::ArrayRef<SymInt> to);

} // namespace rushlight::exporter
