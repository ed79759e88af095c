#include "Minifloats.h"

#include "Schema.h"
#include "rushlight/Ops/Call.h"
#include "rushlight/Ops/Define.h"
#include "rushlight/Support/Minifloats.h"

using namespace rushlight;
using namespace rushlight::ops;

Tensor ops::convertMinifloat(const Tensor &tensor, DType dtype) {
  auto cast = [](const Tensor &from, DType to) {
    return Tensor::fromNode(
        recordElementwise({from.read()}, [&](const std::vector<Node> &arranged) {
          return getGraph().cast(arranged[0], to);
        }));
  };
  if (dtype == DType::F4E2M1FNx2 && tensor.getKnownFloat() == 0)
    return Tensor::fromNode(getGraph().constant(dtype, 0));
  for (DType each : {tensor.getDType(), dtype})
    require(each != DType::F4E2M1FNx2,
            "{} holds two numbers in each element, so it cannot be converted; view it as u8", each);
  Tensor wide = isFloat8(tensor.getDType()) ? cast(tensor, DType::F32) : tensor.to(DType::F32);
  return isFloat8(dtype) ? cast(wide, dtype) : wide.to(dtype);
}

/// Besides views, the ops that only move, convert or describe their operands.
static constexpr std::string_view movingOps =
    "_assert_tensor_metadata _index_put_impl _scaled_mm _scaled_mm_v2 _shape_as_tensor _to_copy "
    "_unsafe_view as_strided_scatter cat clone collapse column_stack constant_pad_nd "
    "convert_element_type copy device device_put diagonal_scatter dim dtype embedding empty_like "
    "fill flip fliplr flipud full_like gather hstack index index_copy index_put index_select "
    "is_contiguous is_floating_point layout len masked_fill new_empty new_empty_strided new_full "
    "new_ones new_zeros numel ones_like pad repeat repeat_interleave roll rot90 select_backward "
    "select_scatter size slice_backward slice_scatter stack storage_offset stride "
    "sym_is_contiguous sym_numel sym_size sym_storage_offset sym_stride tile vstack where zero "
    "zeros_like";

/// The ops with which PyTorch computes on 8-bit floats.
static constexpr std::string_view computingOps =
    "_local_scalar_dense abs Bool eq equal Float Int isfinite isinf isnan item mm matmul mul ne";

static std::optional<DType> findMinifloat(const std::vector<Value> &values) {
  for (const Value &value : values) {
    const auto *tensor = std::get_if<Tensor>(&value);
    if (tensor && isMinifloat(tensor->getDType()))
      return tensor->getDType();
    if (const auto *list = std::get_if<List>(&value))
      for (const Value &item : **list)
        if (tensor = std::get_if<Tensor>(&item); tensor && isMinifloat(tensor->getDType()))
          return tensor->getDType();
  }
  return std::nullopt;
}

std::optional<std::vector<Value>> ops::callOnMinifloats(const Definition &definition,
                                                        const std::vector<Value> &given) {
  std::optional<DType> dtype = findMinifloat(given);
  const Schema &schema = definition.schema;
  if (!dtype || definition.isView || schema.isOneOf(movingOps))
    return std::nullopt;
  require(schema.isOneOf(computingOps) && !definition.isInPlace,
          "{} tensors are not supported here; convert them to a wider dtype first", *dtype);
  std::vector<Value> operands = given;
  for (Value &operand : operands)
    if (const auto *tensor = std::get_if<Tensor>(&operand)) {
      require(tensor->getDType() == dtype, "{} and {} have no common dtype", *dtype,
              tensor->getDType());
      operand = tensor->to(DType::F32).copy(getStridesOfCopy(*tensor, MemoryFormat::Preserve));
    } else if (isNumber(operand) && !schema.isOneOf("mul")) { // A comparison rounds its number.
      operand = RuntimeNumber{toOperand(operand).to(*dtype).to(DType::F64)};
    }
  std::vector<Value> results = call(definition, operands);
  if (const auto *result = std::get_if<Tensor>(&results[0]); result && isFloat(result->getDType()))
    results[0] = result->to(*dtype).copy(result->getLayout().strides);
  return results;
}
