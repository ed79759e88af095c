/// Ops that PyTorch records only for CUDA tensors. Most are another op with other operands.
#include "Compose.h"
#include "Statistics.h"

using namespace rushlight;
using namespace rushlight::ops;

using Tensors = std::vector<Tensor>;

static Value makeList(std::vector<Value> items) {
  return std::make_shared<std::vector<Value>>(std::move(items));
}

static Value toFloatValue(const Operand &number) {
  std::optional<double> known = number.getKnownFloat();
  return known ? Value(*known) : Value(RuntimeNumber{number.to(DType::F64)});
}

/// For an op all of whose results are tensors.
template <typename... Operands>
static Tensors callWith(std::string_view name, const Operands &...operands) {
  Tensors results;
  for (const Value &result : callForAll(name, {binding::toValue(operands)...}))
    results.push_back(std::get<Tensor>(result));
  return results;
}

static auto cudnnBatchNorm(const Tensor &input, const Tensor &weight, const OptionalTensor &bias,
                           const OptionalTensor &runningMean, const OptionalTensor &runningVar,
                           bool training, double momentum, const Operand &eps) {
  Tensors results = callWith("aten.native_batch_norm", input, weight, bias, runningMean, runningVar,
                             SymBool(training), Value(momentum), toFloatValue(eps));
  return std::tuple(results[0], results[1], results[2], full({0}, 0, DType::U8));
}

/// It serves training only. What its schema calls a variance is the reciprocal of the deviation.
static TensorTriple cudnnBatchNormBackward(const Tensor &input, const Tensor &grad,
                                           const Tensor &weight, const OptionalTensor &runningMean,
                                           const OptionalTensor &runningVar,
                                           const OptionalTensor &savedMean,
                                           const OptionalTensor &savedRstd, const Operand &eps,
                                           const Tensor & /*reserve*/) {
  SymBool yes = true;
  Tensors grads =
      callWith("aten.native_batch_norm_backward", grad, input, weight, runningMean, runningVar,
               savedMean, savedRstd, yes, toFloatValue(eps), makeList({yes, yes, yes}));
  return {grads[0], grads[1], grads[2]};
}

/// Also gives the reciprocal of each root mean square.
static TensorPair fusedRmsNorm(const Tensor &input, const Shape &shape,
                               const OptionalTensor &weight, const std::optional<Operand> &eps) {
  Tensor output =
      callWith("aten.rms_norm", input, shape, weight, eps ? toFloatValue(*eps) : Value())[0];
  Axes axes = getAxisRange(input.getRank() - int64_t(shape.size()), input.getRank());
  return {output, getInverseRootMeanSquare(widenFloat(input), axes, eps)};
}

static auto fusedRmsNormBackward(const Tensor &grad, const Tensor &input, const Shape &shape,
                                 const Tensor &saved, const OptionalTensor &weight,
                                 const std::vector<bool> &isWanted) {
  require(isWanted.size() == 2, "expected a mask of 2 gradients");
  Axes inner = getNormalizedAxes(input, shape);
  Tensor x = widenFloat(input), g = matchSizes(grad, x.getSizes(), "the gradient").to(x.getDType());
  Shape rows = concat(getSizeRange(x, 0, inner[0]), Shape(inner.size(), 1));
  require(eq(saved.getElementCount(), product(rows)), "the statistics {} do not fit {}", saved,
          input);
  Tensor rstd = reshape(saved, rows).to(x.getDType()), normalized = x * rstd;
  Tensor weighted = applyAffine(g, weight, std::nullopt, getSizeRange(x, inner[0], x.getRank()));
  OptionalTensor inputGrad, weightGrad;
  if (isWanted[0])
    inputGrad = ((weighted - normalized * mean(weighted * normalized, inner, KeepDim)) * rstd)
                    .to(input.getDType());
  if (isWanted[1] && weight)
    weightGrad = sum(g * normalized, getAxisRange(inner[0])).to(weight->getDType());
  return std::tuple(inputGrad, weightGrad);
}

/// cuDNN samples bilinearly, pads with zeros, and aligns the corners.
static Tensor cudnnGridSample(const Tensor &input, const Tensor &grid) {
  return callWith("aten.grid_sampler_2d", input, grid, SymInt(0), SymInt(0), SymBool(true))[0];
}

static TensorPair cudnnGridSampleBackward(const Tensor &input, const Tensor &grid,
                                          const Tensor &grad) {
  SymBool yes = true;
  Tensors grads = callWith("aten.grid_sampler_2d_backward", grad, input, grid, SymInt(0), SymInt(0),
                           yes, makeList({yes, yes}));
  return {grads[0], grads[1]};
}

/// An operand of a product whose result has that dtype.
static Tensor asFactor(const Tensor &operand, const Tensor &other, DType dtype) {
  requireSameDType(operand, other);
  require(dtype == operand.getDType() || (dtype == DType::F32 && isHalf(operand.getDType())),
          "a product of {} cannot have the dtype {}", operand.getDType(), dtype);
  return operand.to(dtype);
}

template <bool IsBatched>
static Tensor productAs(const Tensor &lhs, const Tensor &rhs, DType dtype) {
  return callWith(IsBatched ? "aten.bmm" : "aten.mm", asFactor(lhs, rhs, dtype),
                  asFactor(rhs, lhs, dtype))[0];
}

template <bool IsBatched>
static Tensor addProductAs(const Tensor &self, const Tensor &lhs, const Tensor &rhs, DType dtype,
                           const Operand &beta, const Operand &alpha) {
  return callWith(IsBatched ? "aten.baddbmm" : "aten.addmm", self.to(dtype),
                  asFactor(lhs, rhs, dtype), asFactor(rhs, lhs, dtype), toFloatValue(beta),
                  toFloatValue(alpha))[0];
}

/// Cuts rows into `count` parts that each have the sizes of `state`, in the compute type.
static Tensors cutIntoGates(const Tensor &rows, const OptionalTensor &bias, int64_t count,
                            const Tensor &state) {
  requireRank(state, 2, "the state");
  requireSameDType(state, rows);
  SymInt batch = state.getSize(0), width = state.getSize(1);
  Tensor whole = widenFloat(matchSizes(rows, {batch, count * width}, "the gates"));
  whole = applyAffine(whole, std::nullopt, bias, {count * width});
  Tensors gates;
  for (int64_t gate = 0; gate < count; ++gate)
    gates.push_back(slice(whole, 1, gate * width, width));
  return gates;
}

static Tensor joinGates(Tensors gates, DType dtype) {
  for (Tensor &gate : gates)
    gate = gate.to(dtype);
  return concatenate(gates, 1);
}

static OptionalTensor sumRowsIf(bool isWanted, const Tensor &rows) {
  return isWanted ? OptionalTensor(sum(widen(rows), {0}).to(rows.getDType())) : std::nullopt;
}

static Tensor throughSigmoid(const Tensor &grad, const Tensor &result) {
  return grad * (1 - result) * result;
}

static Tensor throughTanh(const Tensor &grad, const Tensor &result) {
  return grad * (1 - result * result);
}

/// The last result holds the four gates, for the gradient.
static TensorTriple fusedLstmCell(const Tensor &ofInput, const Tensor &ofHidden,
                                  const Tensor &memory, const OptionalTensor &inputBias,
                                  const OptionalTensor &hiddenBias) {
  Tensors x = cutIntoGates(ofInput, inputBias, 4, memory);
  Tensors h = cutIntoGates(ofHidden, hiddenBias, 4, memory);
  Tensor input = sigmoid(x[0] + h[0]), forget = sigmoid(x[1] + h[1]);
  Tensor candidate = tanh(x[2] + h[2]), output = sigmoid(x[3] + h[3]);
  Tensor next = forget * widen(memory) + input * candidate;
  DType dtype = memory.getDType();
  return {(output * tanh(next)).to(dtype), next.to(dtype),
          joinGates({input, forget, candidate, output}, dtype)};
}

/// The gradients of the gates, of the memory, and of either bias.
static Gradients fusedLstmCellBackward(const OptionalTensor &hiddenGrad,
                                       const OptionalTensor &nextGrad, const Tensor &memory,
                                       const Tensor &next, const Tensor &saved, bool hasBias) {
  if (!hiddenGrad && !nextGrad)
    return {};
  Tensors gates = cutIntoGates(saved, std::nullopt, 4, memory);
  const Tensor &input = gates[0], &forget = gates[1], &candidate = gates[2], &output = gates[3];
  auto accept = [&](const OptionalTensor &given) {
    return given ? cutIntoGates(*given, std::nullopt, 1, memory)[0]
                 : full(memory.getSizes(), 0, input.getDType());
  };
  Tensor squashed = tanh(accept(next)), outer = accept(hiddenGrad);
  Tensor inner = throughTanh(outer * output, squashed) + accept(nextGrad);
  Tensor gateGrads = joinGates(
      {throughSigmoid(inner * candidate, input), throughSigmoid(inner * widen(memory), forget),
       throughTanh(inner * input, candidate), throughSigmoid(outer * squashed, output)},
      memory.getDType());
  return {gateGrads, (inner * forget).to(memory.getDType()), sumRowsIf(hasBias, gateGrads)};
}

/// The second result holds what the gradient needs.
static TensorPair fusedGruCell(const Tensor &ofInput, const Tensor &ofHidden, const Tensor &state,
                               const OptionalTensor &inputBias, const OptionalTensor &hiddenBias) {
  Tensors x = cutIntoGates(ofInput, inputBias, 3, state);
  Tensors h = cutIntoGates(ofHidden, hiddenBias, 3, state);
  Tensor reset = sigmoid(x[0] + h[0]), update = sigmoid(x[1] + h[1]);
  Tensor candidate = tanh(x[2] + reset * h[2]);
  return {(candidate + update * (widen(state) - candidate)).to(state.getDType()),
          joinGates({reset, update, candidate, state, h[2]}, state.getDType())};
}

static auto fusedGruCellBackward(const Tensor &grad, const Tensor &saved, bool hasBias) {
  Tensors parts = cutIntoGates(saved, std::nullopt, 5, grad);
  const Tensor &reset = parts[0], &update = parts[1], &candidate = parts[2];
  const Tensor &state = parts[3], &recalled = parts[4];
  Tensor g = widen(grad), updateGrad = throughSigmoid(g * (state - candidate), update);
  Tensor candidateGrad = throughTanh(g * (1 - update), candidate);
  Tensor resetGrad = throughSigmoid(candidateGrad * recalled, reset);
  DType dtype = grad.getDType();
  Tensor ofInput = joinGates({resetGrad, updateGrad, candidateGrad}, dtype);
  Tensor ofHidden = joinGates({resetGrad, updateGrad, candidateGrad * reset}, dtype);
  return std::tuple(ofInput, ofHidden, (g * update).to(dtype), sumRowsIf(hasBias, ofInput),
                    sumRowsIf(hasBias, ofHidden));
}

template <>
void ops::registerFamily<"CudaLayers">(OpRegistry &ops) {
  ops.add("aten::cudnn_batch_norm(Tensor input, Tensor weight, Tensor? bias, Tensor? running_mean, "
          "Tensor? running_var, bool training, float exponential_average_factor, float epsilon) -> "
          "(Tensor, Tensor, Tensor, Tensor)",
          cudnnBatchNorm);
  ops.add("aten::cudnn_batch_norm_backward(Tensor input, Tensor grad_output, Tensor weight, "
          "Tensor? running_mean, Tensor? running_var, Tensor? save_mean, Tensor? save_var, float "
          "epsilon, Tensor reserveSpace) -> (Tensor, Tensor, Tensor)",
          cudnnBatchNormBackward);
  ops.add("aten::_fused_rms_norm(Tensor input, int[] normalized_shape, Tensor? weight, float? eps) "
          "-> (Tensor, Tensor)",
          fusedRmsNorm);
  ops.add("aten::_fused_rms_norm_backward(Tensor grad_out, Tensor input, int[] normalized_shape, "
          "Tensor rstd, Tensor? weight, bool[2] output_mask) -> (Tensor, Tensor)",
          fusedRmsNormBackward);
  ops.add("aten::cudnn_grid_sampler(Tensor self, Tensor grid) -> Tensor output", cudnnGridSample);
  ops.add("aten::cudnn_grid_sampler_backward(Tensor self, Tensor grid, Tensor grad_output) -> "
          "(Tensor grad_self, Tensor grad_grid)",
          cudnnGridSampleBackward);
  ops.add("aten::mm.dtype(Tensor self, Tensor mat2, ScalarType out_dtype) -> Tensor",
          productAs<false>);
  ops.add("aten::bmm.dtype(Tensor self, Tensor mat2, ScalarType out_dtype) -> Tensor",
          productAs<true>);
  ops.add("aten::addmm.dtype(Tensor self, Tensor mat1, Tensor mat2, ScalarType out_dtype, *, "
          "Scalar beta=1, Scalar alpha=1) -> Tensor",
          addProductAs<false>);
  ops.add("aten::baddbmm.dtype(Tensor self, Tensor batch1, Tensor batch2, ScalarType out_dtype, *, "
          "Scalar beta=1, Scalar alpha=1) -> Tensor",
          addProductAs<true>);
  ops.add("aten::_thnn_fused_lstm_cell(Tensor input_gates, Tensor hidden_gates, Tensor cx, Tensor? "
          "input_bias=None, Tensor? hidden_bias=None) -> (Tensor, Tensor, Tensor)",
          fusedLstmCell);
  ops.add("aten::_thnn_fused_lstm_cell_backward_impl(Tensor? grad_hy, Tensor? grad_cy, Tensor cx, "
          "Tensor cy, Tensor workspace, bool has_bias) -> (Tensor, Tensor, Tensor)",
          fusedLstmCellBackward);
  ops.add("aten::_thnn_fused_gru_cell(Tensor input_gates, Tensor hidden_gates, Tensor hx, Tensor? "
          "input_bias=None, Tensor? hidden_bias=None) -> (Tensor, Tensor)",
          fusedGruCell);
  ops.add("aten::_thnn_fused_gru_cell_backward(Tensor grad_hy, Tensor workspace, bool has_bias) -> "
          "(Tensor, Tensor, Tensor, Tensor, Tensor)",
          fusedGruCellBackward);
}
