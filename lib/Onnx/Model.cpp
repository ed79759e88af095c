#include "rushlight/Onnx/Model.h"

#include "Schema.h"
#include "rushlight/Runtime/WatchedFile.h"
#include "rushlight/Support/Parse.h"
#include "rushlight/Torch/Annotations.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/Support/JSON.h>
#include <llvm/Support/ScopedPrinter.h>

#include <filesystem>

namespace fs = std::filesystem;

namespace rushlight::onnx {

namespace {
/// The files that a model may take data from: those in or below its folder.
class ExternalData {
public:
  ExternalData(std::string modelPath, WeightStore &given)
      : modelPath(std::move(modelPath)), given(given) {}

  StoredTensor find(const TensorProto &tensor, const std::string &key);

private:
  fs::path resolve(const std::string &location) const;
  const InputFile &open(const std::string &location);

  std::string modelPath;
  WeightStore &given;
  std::map<std::string, InputFile> files;
};

class WeightSplitter {
public:
  WeightSplitter(ProgramFile &program, const std::string &path, WeightStore &given)
      : program(program), path(path), given(given), externalData(path, given) {}

  void splitGraph(GraphProto &graph);
  void splitNodes(Nodes &nodes);
  /// A tensor with no `name` stays in the source, whatever its size.
  void splitAttribute(AttributeProto &attribute, const std::string &name = "");

  bool hasChangedSource = false;

private:
  void splitTensor(TensorProto &tensor, const std::string &name = "");
  TensorProto expand(SparseTensorProto &sparse, const std::string &name);
  StoredTensor takeData(TensorProto &tensor, const std::string &key);
  std::string makeKey(const std::string &name);

  ProgramFile &program;
  const std::string &path;
  WeightStore &given;
  ExternalData externalData;
  llvm::StringMap<int> nameCounts;
};
} // namespace

static bool isWithin(const fs::path &path, const fs::path &folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

fs::path ExternalData::resolve(const std::string &location) const {
  fs::path model = modelPath == "-" ? "" : findOrigin(modelPath), relative = location;
  if (model.empty())
    fail("its data is in '{}', which cannot be found from a pipe; give the model's name", location);
  if (relative.is_absolute() || llvm::is_contained(relative, "..") ||
      location.find('\0') != location.npos)
    fail("its data is in '{}', but must be in the model's own folder", location);
  std::error_code error, ignored;
  fs::path folder = fs::canonical(fs::absolute(modelPath, ignored).parent_path(), ignored);
  fs::path file = fs::canonical(folder / relative, error);
  if (error)
    fail("its data is in '{}', which cannot be read: {}", (folder / relative).native(),
         error.message());
  // In the cache of the Hugging Face hub, the model and its data are links into one other folder.
  if (!isWithin(file, folder) && file.parent_path() != model.parent_path())
    fail("its data is in '{}', which is a link that leads out of the model's own folder", location);
  if (!fs::is_regular_file(file, ignored))
    fail("its data is in '{}', which is not a file", location);
  return file;
}

const InputFile &ExternalData::open(const std::string &location) {
  if (auto found = files.find(location); found != files.end())
    return found->second;
  InputFile file(resolve(location));
  if (file.getKind() == FileKind::LfsPointer)
    file.reject("this is a Git LFS pointer; fetch the data with 'git lfs pull'");
  given.addOrigin(file.getPath());
  return files.emplace(location, file).first->second;
}

static uint64_t readByteCount(const TensorProto &tensor, std::string_view key) {
  const std::string *text = findEntry(tensor, key);
  std::optional<uint64_t> count = text ? parseNumber<uint64_t>(*text) : 0;
  if (!count)
    fail("the {} of its external data is '{}', which is no count of bytes", key, *text);
  return *count;
}

StoredTensor ExternalData::find(const TensorProto &tensor, const std::string &key) {
  const std::string *location = findEntry(tensor, "location");
  if (!location || location->empty())
    fail("its data is external, but has no location");
  HostType type = getStoredType(tensor);
  if (uint64_t length = readByteCount(tensor, "length"); length && length != type.getByteCount())
    fail("it has {}, but {} needs {}", countOf(length, "byte"), type, type.getByteCount());
  const InputFile &file = open(*location);
  return StoredTensor::inFile(
      file, key, file.slice(readByteCount(tensor, "offset"), type.getByteCount(), "the tensor"),
      type);
}

/// Subgraphs and functions may repeat a name, and get `name#2` and so on.
std::string WeightSplitter::makeKey(const std::string &name) {
  std::string key = getText(name);
  for (int count; (count = ++nameCounts[key]) > 1;)
    key += format("#{}", count);
  return key;
}

static StoredTensor holdBytes(const std::string &key, const HostType &type, std::string bytes) {
  auto owner = std::make_shared<std::string>(std::move(bytes));
  Buffer data(owner, reinterpret_cast<std::byte *>(owner->data()));
  return EmbeddedWeight::inMemory("", key, {type, data}).tensor;
}

StoredTensor WeightSplitter::takeData(TensorProto &tensor, const std::string &key) {
  if (tensor.data_location() == TensorProto::EXTERNAL)
    return externalData.find(tensor, key);
  StoredTensor stored = holdBytes(key, getStoredType(tensor), takeBytes(tensor));
  stored.path = path;
  return stored;
}

static std::string copyBytes(const StoredTensor &stored, const HostType &type) {
  HostTensor tensor = stored.load(type);
  std::string bytes;
  MappedFiles origin;
  origin.add(tensor.data);
  origin.read([&] { bytes.assign(tensor.getElements<char>(), type.getByteCount()); });
  return bytes;
}

void WeightSplitter::splitTensor(TensorProto &tensor, const std::string &name) try {
  std::string key = name.empty() ? "" : makeKey(name);
  if (tensor.data_type() == TensorProto::STRING ||
      (!key.empty() && findEntry(tensor, weightKeyEntry)))
    return;
  StoredTensor own = takeData(tensor, key);
  const StoredTensor *replacement = key.empty() ? nullptr : given.find("", key);
  tensor.clear_external_data();
  tensor.clear_data_location();
  if (key.empty() || countElements(tensor) <= torch::maxKnownOnnxElements) {
    tensor.set_raw_data(copyBytes(replacement ? *replacement : own, *own.type));
    hasChangedSource |= replacement && tensor.raw_data() != copyBytes(own, *own.type);
    return;
  }
  auto &entry = *tensor.add_external_data();
  entry.set_key(std::string(weightKeyEntry));
  entry.set_value(key);
  if (!replacement)
    program.weights.push_back({"", std::move(own)});
} catch (const Error &error) {
  fail(error.kind, "tensor '{}': {}", getText(name.empty() ? tensor.name() : name), error.what());
}

TensorProto WeightSplitter::expand(SparseTensorProto &sparse, const std::string &name) {
  // Without a name, they end up as raw data.
  splitTensor(*sparse.mutable_values());
  if (sparse.has_indices())
    splitTensor(*sparse.mutable_indices());
  try {
    return makeDense(sparse);
  } catch (const Error &error) {
    fail(error.kind, "sparse tensor '{}': {}", getText(name), error.what());
  }
}

void WeightSplitter::splitAttribute(AttributeProto &attribute, const std::string &name) {
  if (attribute.has_sparse_tensor()) {
    *attribute.mutable_t() = expand(*attribute.mutable_sparse_tensor(), name);
    attribute.clear_sparse_tensor();
    attribute.set_type(AttributeProto::TENSOR);
  }
  if (attribute.has_t())
    splitTensor(*attribute.mutable_t(), name);
  for (TensorProto &tensor : *attribute.mutable_tensors())
    splitTensor(tensor);
  if (attribute.has_g())
    splitGraph(*attribute.mutable_g());
}

void WeightSplitter::splitNodes(Nodes &nodes) {
  for (NodeProto &node : nodes)
    for (AttributeProto &attribute : *node.mutable_attribute())
      splitAttribute(attribute, isConstant(node) ? node.output(0) : "");
}

void WeightSplitter::splitGraph(GraphProto &graph) {
  for (SparseTensorProto &sparse : *graph.mutable_sparse_initializer())
    *graph.add_initializer() = expand(sparse, sparse.values().name());
  graph.clear_sparse_initializer();
  for (TensorProto &tensor : *graph.mutable_initializer())
    splitTensor(tensor, tensor.name());
  splitNodes(*graph.mutable_node());
}

/// There are none if an output may stand for any number of results, as a sequence does.
static void attachOutputNames(ProgramFile &program, const GraphProto &graph) {
  llvm::json::Array names;
  for (const ValueInfoProto &output : graph.output()) {
    if (!output.type().has_tensor_type())
      return;
    names.push_back(getText(output.name()));
  }
  std::string text = llvm::to_string(llvm::json::Value(std::move(names)));
  HostType type{DType::U8, {int64_t(text.size())}};
  program.attachments["outputs.json"] = holdBytes("outputs.json", type, std::move(text));
}

void openModel(ProgramFile &program, const std::string &path, WeightStore &given) try {
  ModelProto model = parseModel(program.source.getBytes());
  // The file's bytes go first, as they are a second copy of the weights.
  program.source = {program.source.name};
  WeightSplitter splitter(program, path, given);
  splitter.splitGraph(*model.mutable_graph());
  for (FunctionProto &function : *model.mutable_functions()) {
    splitter.splitNodes(*function.mutable_node());
    for (AttributeProto &fallback : *function.mutable_attribute_proto())
      splitter.splitAttribute(fallback);
  }
  model.clear_training_info();
  if (model.ByteSizeLong() > INT_MAX)
    fail(ErrorKind::Unsupported, "the tensors in the model's attributes are over 2 GB");
  program.source = Source::copy(program.source.name, model.SerializeAsString());
  attachOutputNames(program, model.graph());
  if (splitter.hasChangedSource)
    program.compiled.reset();
} catch (const Error &error) {
  fail(error.kind, "{}: {}", path == "-" ? program.source.name : path, error.what());
}

} // namespace rushlight::onnx
