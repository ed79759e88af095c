#include "Schema.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/JSON.h>

#include <climits>
#include <cstring>

namespace rushlight::onnx {

/// Protobuf counts the bytes of a message in an int.
static constexpr int64_t maxMessageBytes = INT_MAX;

ModelProto parseModel(std::string_view bytes) {
  if (bytes.size() > maxMessageBytes)
    fail("an ONNX file cannot be over 2 GB; save the model with external data");
  ModelProto model;
  if (!model.ParseFromArray(bytes.data(), int(bytes.size())))
    fail("this ONNX file is cut off or damaged: its {} are no whole model",
         countOf(bytes.size(), "byte"));
  if (!model.has_graph() || model.ir_version() < 1)
    fail("this ONNX file is cut off or damaged: it has no {}",
         model.has_graph() ? "IR version" : "graph");
  if (model.ir_version() > ::onnx::IR_VERSION)
    fail(ErrorKind::Unsupported, "the model has IR version {}, but only those up to {} are read",
         model.ir_version(), int(::onnx::IR_VERSION));
  // The operator sets follow the graph, so a file may end before them and still be a message.
  if (model.opset_import().empty())
    fail("this ONNX file is cut off, damaged or older than IR version 3: it imports no opset");
  return model;
}

std::string getText(llvm::StringRef name) {
  return llvm::json::isUTF8(name) ? name.str() : llvm::json::fixUTF8(name);
}

llvm::StringRef getDomain(llvm::StringRef declared) {
  return declared == "ai.onnx" ? "" : declared;
}

bool isConstant(const NodeProto &node) {
  return node.op_type() == "Constant" && getDomain(node.domain()).empty() && node.input().empty() &&
         node.output_size() == 1;
}

const ElementFormat &getElementFormat(int code) {
  static constexpr ElementFormat formats[] = {
      {TensorProto::FLOAT, "f32", 32, DType::F32},
      {TensorProto::DOUBLE, "f64", 64, DType::F64},
      {TensorProto::FLOAT16, "f16", 16, DType::F16},
      {TensorProto::BFLOAT16, "bf16", 16, DType::BF16},
      {TensorProto::COMPLEX64, "complex<f32>", 64, DType::C64},
      {TensorProto::COMPLEX128, "complex<f64>", 128, DType::C128},
      {TensorProto::BOOL, "i1", 8, DType::Bool},
      {TensorProto::INT8, "si8", 8, DType::I8},
      {TensorProto::INT16, "si16", 16, DType::I16},
      {TensorProto::INT32, "si32", 32, DType::I32},
      {TensorProto::INT64, "si64", 64, DType::I64},
      {TensorProto::UINT8, "ui8", 8, DType::U8},
      {TensorProto::UINT16, "ui16", 16, DType::I16},
      {TensorProto::UINT32, "ui32", 32, DType::I32},
      {TensorProto::UINT64, "ui64", 64, DType::I64},
      {TensorProto::FLOAT8E4M3FN, "f8E4M3FN", 8, DType::F8E4M3FN},
      {TensorProto::FLOAT8E4M3FNUZ, "f8E4M3FNUZ", 8, DType::F8E4M3FNUZ},
      {TensorProto::FLOAT8E5M2, "f8E5M2", 8, DType::F8E5M2},
      {TensorProto::FLOAT8E5M2FNUZ, "f8E5M2FNUZ", 8, DType::F8E5M2FNUZ},
      {TensorProto::FLOAT8E8M0, "f8E8M0FNU", 8, DType::F8E8M0FNU},
      {TensorProto::FLOAT6E2M3, "f6E2M3FN", 6, DType::U8},
      {TensorProto::FLOAT6E3M2, "f6E3M2FN", 6, DType::U8},
      {TensorProto::FLOAT4E2M1, "f4E2M1FN", 4, DType::U8},
      {TensorProto::INT4, "si4", 4, DType::U8},
      {TensorProto::UINT4, "ui4", 4, DType::U8},
      {TensorProto::INT2, "si2", 2, DType::U8},
      {TensorProto::UINT2, "ui2", 2, DType::U8},
      {TensorProto::STRING, "!torch.str", 0, DType::U8},
  };
  for (const ElementFormat &known : formats)
    if (known.code == code)
      return known;
  fail("the element type {} is unknown", code);
}

int64_t countElements(const TensorProto &tensor) {
  return HostType{DType::U8, {tensor.dims().begin(), tensor.dims().end()}}.getElementCount();
}

HostType getStoredType(const TensorProto &tensor) {
  const ElementFormat &elements = getElementFormat(tensor.data_type());
  if (elements.bits < 8)
    return {DType::U8, {(countElements(tensor) * elements.bits + 7) / 8}};
  return {elements.stored, {tensor.dims().begin(), tensor.dims().end()}};
}

const std::string *findEntry(const TensorProto &tensor, std::string_view key) {
  for (const auto &entry : tensor.external_data())
    if (entry.key() == key)
      return &entry.value();
  return nullptr;
}

/// The lowest `width` bytes of each number. Like ONNX, all our targets are little-endian.
template <typename Number>
static std::string takeNumbers(google::protobuf::RepeatedField<Number> &field,
                               size_t width = sizeof(Number)) {
  google::protobuf::RepeatedField<Number> numbers;
  numbers.Swap(&field);
  std::string bytes(numbers.size() * width, 0);
  for (auto [index, number] : llvm::enumerate(numbers))
    std::memcpy(&bytes[index * width], &number, width);
  return bytes;
}

static std::string packSixBits(std::string_view codes) {
  constexpr size_t width = 6;
  std::string bytes((codes.size() * width + 7) / 8, 0);
  for (size_t bit = 0; bit < codes.size() * width; ++bit)
    bytes[bit / 8] |= (codes[bit / width] >> bit % width & 1) << bit % 8;
  return bytes;
}

static std::string takeTypedData(TensorProto &tensor) {
  int bits = getElementFormat(tensor.data_type()).bits;
  switch (tensor.data_type()) {
  case TensorProto::FLOAT:
  case TensorProto::COMPLEX64:
    return takeNumbers(*tensor.mutable_float_data());
  case TensorProto::DOUBLE:
  case TensorProto::COMPLEX128:
    return takeNumbers(*tensor.mutable_double_data());
  case TensorProto::INT64:
    return takeNumbers(*tensor.mutable_int64_data());
  case TensorProto::UINT32:
  case TensorProto::UINT64:
    return takeNumbers(*tensor.mutable_uint64_data(), bits / 8);
  default:
    // Elements of 2 and 4 bits are packed already, a byte to each number.
    std::string bytes = takeNumbers(*tensor.mutable_int32_data(), std::max(bits / 8, 1));
    return bits == 6 ? packSixBits(bytes) : bytes;
  }
}

std::string takeBytes(TensorProto &tensor) {
  if (tensor.has_segment())
    fail(ErrorKind::Unsupported, "it is stored in segments, which are not read");
  std::string bytes = std::move(*tensor.mutable_raw_data());
  tensor.clear_raw_data();
  if (bytes.empty())
    bytes = takeTypedData(tensor);
  if (HostType type = getStoredType(tensor); type.getByteCount() != bytes.size())
    fail("it has {}, but {} needs {}", countOf(bytes.size(), "byte"), type, type.getByteCount());
  return bytes;
}

TensorProto makeDense(const SparseTensorProto &sparse) {
  const TensorProto &values = sparse.values(), &indices = sparse.indices();
  TensorProto dense;
  dense.set_name(values.name());
  dense.set_data_type(values.data_type());
  *dense.mutable_dims() = sparse.dims();
  int64_t width = getElementFormat(values.data_type()).bits / 8;
  if (width == 0)
    fail(ErrorKind::Unsupported, "a sparse tensor of {} is not supported",
         TensorProto::DataType_Name(values.data_type()));
  int64_t byteCount = getStoredType(dense).getByteCount();
  if (byteCount > maxMessageBytes)
    fail(ErrorKind::Unsupported, "as a dense tensor it would be over 2 GB");

  // A value has either one index into the flat tensor, or one for each axis.
  std::vector<int64_t> extents(sparse.dims().begin(), sparse.dims().end());
  if (indices.dims_size() == 1)
    extents = {countElements(dense)};
  int64_t count = countElements(values);
  if (count > 0 && (indices.data_type() != TensorProto::INT64 ||
                    countElements(indices) != count * extents.size()))
    fail("it needs {} of type int64 for each of its {}", countOf(extents.size(), "coordinate"),
         countOf(count, "value"));

  std::string &bytes = *dense.mutable_raw_data();
  bytes.resize(byteCount);
  const char *nextIndex = indices.raw_data().data();
  for (int64_t number = 0; number < count; ++number) {
    int64_t position = 0;
    for (int64_t extent : extents) {
      int64_t index = 0;
      std::memcpy(&index, std::exchange(nextIndex, nextIndex + sizeof(index)), sizeof(index));
      if (index < 0 || index >= extent)
        fail("its index {} is out of range for a size of {}", index, extent);
      position = position * extent + index;
    }
    values.raw_data().copy(&bytes[position * width], width, number * width);
  }
  return dense;
}

} // namespace rushlight::onnx
