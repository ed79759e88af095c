/// Elementwise arithmetic with PyTorch's rules: operands are promoted and broadcast, half precision
/// is computed in f32, and each result is rounded to its dtype. A definition of several steps
/// widens its operands first and rounds once.
#pragma once

#include "rushlight/Ops/Tensor.h"

namespace rushlight::ops {

DType promoteTypes(DType lhs, DType rhs);
/// PyTorch's `result_type`.
DType getPromotedType(const std::vector<Tensor> &operands);
/// What a function such as `exp` returns for `dtype`: integers and bools become f32.
DType getFloatType(DType dtype);
DType getComplexType(DType component);
/// Whether an in-place op may store a result of type `from` in a tensor of type `to`.
bool canCast(DType from, DType to);

/// Converts to the type that arithmetic is done in.
Tensor widen(const Tensor &tensor);
/// The same for a tensor that must be real and floating-point.
Tensor widenFloat(const Tensor &tensor);
/// Rounds to `dtype` first, as PyTorch does with the operands of most ops.
Tensor widenAs(const Tensor &tensor, DType dtype);
/// For the right operand of a product or a quotient, which PyTorch does not round if it is a
/// scalar.
Tensor widenFactor(const Tensor &tensor, DType dtype);

/// The `map` primitive on operands of one dtype, which it broadcasts.
Tensor map(MapKind kind, std::vector<Tensor> operands);
/// `map` on promoted operands.
Tensor apply(MapKind kind, std::vector<Tensor> operands);
/// The same for functions that take integers to floats.
Tensor applyFloat(MapKind kind, std::vector<Tensor> operands);

Tensor operator+(const Operand &lhs, const Operand &rhs);
Tensor operator-(const Operand &lhs, const Operand &rhs);
Tensor operator*(const Operand &lhs, const Operand &rhs);
/// True division.
Tensor operator/(const Operand &lhs, const Operand &rhs);
Tensor operator-(const Tensor &tensor);
/// `tensor * factor` in the tensor's dtype, with no multiplication for a factor of 1.
Tensor scale(const Tensor &tensor, const Operand &factor);

Tensor equal(const Operand &lhs, const Operand &rhs);
Tensor operator<(const Operand &lhs, const Operand &rhs);
Tensor operator<=(const Operand &lhs, const Operand &rhs);
Tensor operator>(const Operand &lhs, const Operand &rhs);
Tensor operator>=(const Operand &lhs, const Operand &rhs);
Tensor operator~(const Tensor &tensor);
Tensor operator&(const Operand &lhs, const Operand &rhs);
Tensor operator|(const Operand &lhs, const Operand &rhs);
Tensor operator^(const Operand &lhs, const Operand &rhs);

Tensor where(const Tensor &condition, const Operand &ifTrue, const Operand &ifFalse);
Tensor minimum(const Operand &lhs, const Operand &rhs);
Tensor maximum(const Operand &lhs, const Operand &rhs);
Tensor clamp(const Tensor &tensor, const Operand &least, const Operand &greatest);
Tensor floor(const Tensor &tensor);
Tensor abs(const Tensor &tensor);
Tensor isNaN(const Tensor &tensor);
Tensor exp(const Tensor &tensor);
Tensor log(const Tensor &tensor);
Tensor log1p(const Tensor &tensor);
Tensor sqrt(const Tensor &tensor);
Tensor rsqrt(const Tensor &tensor);
Tensor tanh(const Tensor &tensor);
Tensor sigmoid(const Tensor &tensor);
Tensor logSigmoid(const Tensor &tensor);
Tensor pow(const Operand &base, const Operand &exponent);

/// The parts of a complex tensor. A real one has an imaginary part of 0.
struct Parts {
  Tensor real, imag;
};
Parts getParts(const Tensor &tensor);
Tensor makeComplex(const Tensor &real, const Tensor &imag);

} // namespace rushlight::ops
