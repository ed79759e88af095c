/// The classes that protoc makes of ONNX's schema, and what they say about tensors.
#pragma once

#include "rushlight/Formats/ProgramFile.h"

#include <llvm/ADT/StringRef.h>
#include <onnx-ml.pb.h>

namespace rushlight::onnx {

using ::onnx::AttributeProto;
using ::onnx::FunctionProto;
using ::onnx::GraphProto;
using ::onnx::ModelProto;
using ::onnx::NodeProto;
using ::onnx::SparseTensorProto;
using ::onnx::TensorProto;
using ::onnx::TypeProto;
using ::onnx::ValueInfoProto;
using Nodes = google::protobuf::RepeatedPtrField<NodeProto>;

/// The entry of `external_data` in which `openModel` leaves the key of a weight.
inline constexpr std::string_view weightKeyEntry = "rushlight.key";

/// All functions here throw Error for a model that is damaged.
ModelProto parseModel(std::string_view bytes);

/// A name as valid UTF-8, which protobuf does not see to.
std::string getText(llvm::StringRef name);

/// Empty for the default domain, which has two names.
llvm::StringRef getDomain(llvm::StringRef declared);

bool isConstant(const NodeProto &node);

struct ElementFormat {
  TensorProto::DataType code;
  /// The type as torch-mlir's importer writes it.
  llvm::StringLiteral spelling;
  /// It is 0 for strings.
  int bits;
  /// The dtype of the same width. Narrower elements are packed into bytes, lowest bits first.
  DType stored;
};

const ElementFormat &getElementFormat(int code);

int64_t countElements(const TensorProto &tensor);

/// How a weight file holds the tensor. Packed elements are one row of bytes.
HostType getStoredType(const TensorProto &tensor);

/// The value of an entry of `external_data`, or null.
const std::string *findEntry(const TensorProto &tensor, std::string_view key);

/// Moves the elements out of whichever field holds them, as the bytes of `getStoredType`.
std::string takeBytes(TensorProto &tensor);

/// The values and indices must be raw data.
TensorProto makeDense(const SparseTensorProto &sparse);

} // namespace rushlight::onnx
