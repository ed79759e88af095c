#include "rushlight/Onnx/Reader.h"

#include "Attributes.h"
#include "Graphs.h"
#include "rushlight/Support/SymInt.h"
#include "rushlight/Torch/Annotations.h"
#include "rushlight/Torch/Reader.h"
#include "rushlight/Torch/TorchDialect.h"

#include <llvm/Support/SaveAndRestore.h>
#include <mlir/IR/DialectResourceBlobManager.h>

using llvm::StringRef;
using mlir::Value;

namespace rushlight::onnx {

/// A small file could otherwise use up the stack or the memory, by functions that call each other.
static constexpr int maxDepth = 100;
static constexpr int64_t maxInlinedNodes = 1 << 20;

namespace {
struct Scope;

/// The versions of operator sets, by domain.
using Opsets = std::map<StringRef, int64_t>;

/// An attribute with the scope that it was written in, where the names in a graph are looked up.
struct BoundAttribute {
  const AttributeProto *value;
  const Scope *scope;
};
/// Sorted by name, which is the order of an op's regions.
using Attributes = std::map<StringRef, BoundAttribute>;

/// One call of a local function. The main graph has an empty one.
struct Call {
  /// It goes before the names of nodes and values.
  std::string prefix;
  Opsets opsets;
  Attributes attributes;
};

/// The names of one graph or function.
struct Scope {
  const Call &call;
  const Scope *outer = nullptr;
  /// A constant gets its op at its first use.
  llvm::StringMap<std::variant<Value, const TensorProto *>> values;
  llvm::StringMap<const TypeProto *> types;

  void define(StringRef name, std::variant<Value, const TensorProto *> value) {
    if (!name.empty() && !values.try_emplace(name, value).second)
      fail("the value '{}' is defined twice", getText(name));
  }
  void addTypes(const google::protobuf::RepeatedPtrField<ValueInfoProto> &declarations) {
    for (const ValueInfoProto &declared : declarations)
      if (declared.has_type())
        types[declared.name()] = &declared.type();
  }
};

class Reader {
public:
  Reader(mlir::MLIRContext &context, const std::string &fileName, bool keepResultNames)
      : file(mlir::FileLineColLoc::get(&context, fileName, 0, 0)), location(file),
        builder(&context), converter(&context), keepResultNames(keepResultNames) {}

  mlir::OwningOpRef<mlir::ModuleOp> read(const ModelProto &model,
                                         const std::map<int, HostType> &inputTypes);
  /// Of the node that is being read, or else of the file.
  mlir::Location getLocation() const { return location; }

private:
  void describeModel(const ModelProto &model, mlir::func::FuncOp function);
  void bindSizes(mlir::Block &block, const std::vector<std::vector<std::string>> &sizeNames);
  llvm::SmallVector<Value> readGraph(const GraphProto &graph, Scope scope, mlir::Block &block);
  void readNodes(const Nodes &nodes, Scope &scope);
  void readNode(const NodeProto &node, Scope &scope);
  void inlineCall(const NodeProto &node, const FunctionProto &function, Attributes attributes,
                  Scope &caller);
  void createOperator(const NodeProto &node, const Attributes &attributes, Scope &scope);
  void markOpset(mlir::Operation *op, StringRef domain, const Call &call);
  Value lookUp(StringRef name, const Scope &scope);
  Value getConstant(const TensorProto &tensor, const std::string &name);
  mlir::Location locate(const std::string &name) {
    return mlir::NameLoc::get(builder.getStringAttr(name), file);
  }

  mlir::Location file, location;
  mlir::OpBuilder builder;
  Converter converter;
  bool keepResultNames;

  Opsets opsets;
  /// By domain, name and overload.
  std::map<std::array<StringRef, 3>, const FunctionProto *> functions;
  /// All constants stand before this, at the start of the function.
  torch::ConstantNoneOp none;
  llvm::DenseMap<const TensorProto *, Value> constants;
  int depth = 0;
  int64_t inlinedNodes = 0;
};
} // namespace

template <typename ModelOrFunction>
static Opsets readOpsets(const ModelOrFunction &owner) {
  Opsets opsets;
  for (const auto &opset : owner.opset_import())
    opsets[getDomain(opset.domain())] = opset.version();
  return opsets;
}

/// A reference to an attribute that the call lacks is dropped, so the op's own default holds.
static Attributes bindAttributes(const NodeProto &node, const Scope &scope) {
  Attributes attributes;
  for (const AttributeProto &attribute : node.attribute()) {
    BoundAttribute bound{&attribute, &scope};
    if (const std::string &reference = attribute.ref_attr_name(); !reference.empty()) {
      if (scope.call.prefix.empty())
        fail("its attribute '{}' refers to that of a function, but it is in none",
             getText(attribute.name()));
      auto given = scope.call.attributes.find(reference);
      if (given == scope.call.attributes.end())
        continue;
      bound = given->second;
    }
    if (!attributes.emplace(attribute.name(), bound).second)
      fail("it has the attribute '{}' twice", getText(attribute.name()));
  }
  return attributes;
}

/// Null unless the node is a `Constant` of a tensor. `openModel` has made sparse ones dense.
static const TensorProto *findConstant(const NodeProto &node, const Attributes &attributes) {
  if (!isConstant(node) || attributes.size() != 1)
    return nullptr;
  const auto &[name, attribute] = *attributes.begin();
  bool isTensor = (name == "value" || name == "sparse_value") && attribute.value->has_t();
  return isTensor ? &attribute.value->t() : nullptr;
}

Value Reader::getConstant(const TensorProto &tensor, const std::string &name) {
  Value &constant = constants[&tensor];
  if (constant)
    return constant;
  mlir::ElementsAttr data = converter.convertTensor(tensor);
  mlir::Type type = torch::TensorType::get(builder.getContext(), /*isValue=*/true,
                                           data.getShapedType().getShape(), data.getElementType());
  mlir::OpBuilder top(none);
  auto op = torch::OperatorOp::create(top, locate(name), type, "onnx.Constant", {}, 0);
  op->setAttr(torch::onnxValueAttrName, data);
  if (const std::string *key = findEntry(tensor, weightKeyEntry))
    op->setAttr(torch::keyAttrName, builder.getStringAttr(*key));
  if (keepResultNames)
    torch::setResultNames(op, {"%" + name});
  return constant = op.getResult(0);
}

Value Reader::lookUp(StringRef name, const Scope &scope) {
  if (name.empty())
    return none;
  for (const Scope *each = &scope; each; each = each->outer)
    if (auto found = each->values.find(name); found != each->values.end()) {
      const auto *tensor = std::get_if<const TensorProto *>(&found->second);
      return tensor ? getConstant(**tensor, each->call.prefix + getText(name))
                    : std::get<Value>(found->second);
    }
  fail("the value '{}' is used, but no input, initialiser or node defines it", getText(name));
}

void Reader::markOpset(mlir::Operation *op, StringRef domain, const Call &call) {
  if (!domain.empty())
    op->setAttr("torch.onnx_meta.domain", builder.getStringAttr(getText(domain)));
  auto own = call.opsets.find(domain);
  auto usual = opsets.find(domain);
  if (own != call.opsets.end() && (usual == opsets.end() || own->second != usual->second))
    op->setAttr("torch.onnx_meta.version", converter.convertInteger(own->second));
  else if (domain.empty() && usual == opsets.end())
    fail("this ONNX file is cut off or damaged: it imports no opset of the standard ops");
}

void Reader::createOperator(const NodeProto &node, const Attributes &attributes, Scope &scope) {
  llvm::SmallVector<Value> operands;
  for (const std::string &name : node.input())
    operands.push_back(lookUp(name, scope));
  llvm::SmallVector<mlir::Type> types;
  llvm::SmallVector<std::string> names;
  for (const std::string &name : node.output()) {
    const TypeProto *declared = scope.types.lookup(name);
    types.push_back(
        name.empty() ? none.getType()
                     : converter.convertType(declared ? *declared : TypeProto::default_instance()));
    names.push_back(name.empty() ? "" : "%" + scope.call.prefix + getText(name));
  }
  mlir::NamedAttrList converted;
  llvm::SmallVector<BoundAttribute> graphs;
  llvm::SmallVector<mlir::Attribute> graphNames;
  for (const auto &[name, attribute] : attributes) {
    if (getKind(*attribute.value) == AttributeProto::GRAPH) {
      graphs.push_back(attribute);
      graphNames.push_back(builder.getStringAttr(getText(name)));
    } else {
      converted.set("torch.onnx." + getText(name), converter.convertAttribute(*attribute.value));
    }
  }
  if (!graphs.empty())
    converted.set("torch.onnx_meta.graphs", builder.getArrayAttr(graphNames));

  auto op = torch::OperatorOp::create(builder, location, types, "onnx." + getText(node.op_type()),
                                      operands, graphs.size());
  op->setDiscardableAttrs(converted.getDictionary(builder.getContext()));
  markOpset(op, getDomain(node.domain()), scope.call);
  if (keepResultNames)
    torch::setResultNames(op, names);
  for (auto [region, graph] : llvm::zip(op->getRegions(), graphs)) {
    mlir::OpBuilder::InsertionGuard guard(builder);
    mlir::Block &block = *builder.createBlock(&region);
    llvm::SmallVector<Value> results =
        readGraph(graph.value->g(), {graph.scope->call, graph.scope}, block);
    torch::OperatorTerminatorOp::create(builder, location, results);
  }
  for (auto [name, result] : llvm::zip(node.output(), op.getResults()))
    scope.define(name, result);
}

void Reader::inlineCall(const NodeProto &node, const FunctionProto &function, Attributes attributes,
                        Scope &caller) {
  if (node.input_size() > function.input_size() || node.output_size() > function.output_size())
    fail("the function '{}' has only {} and {}", getText(function.name()),
         countOf(function.input_size(), "input"), countOf(function.output_size(), "output"));
  Call call{caller.call.prefix + getNodeName(node) + "/", readOpsets(function),
            std::move(attributes)};
  Scope scope{call};
  for (const AttributeProto &fallback : function.attribute_proto())
    call.attributes.try_emplace(fallback.name(), BoundAttribute{&fallback, &scope});
  for (auto [number, name] : llvm::enumerate(function.input()))
    scope.define(name, number < node.input_size() ? lookUp(node.input(number), caller) : none);
  scope.addTypes(function.value_info());
  readNodes(function.node(), scope);
  for (auto [outer, inner] : llvm::zip(node.output(), function.output())) {
    if (outer.empty())
      continue;
    Value result = lookUp(inner, scope);
    // A cast gives the caller's name an op to stand on.
    if (keepResultNames) {
      result = torch::createCast(builder, location, result, result.getType())->getResult(0);
      torch::setResultNames(result.getDefiningOp(), {"%" + caller.call.prefix + getText(outer)});
    }
    caller.define(outer, result);
  }
}

void Reader::readNode(const NodeProto &node, Scope &scope) {
  if (node.op_type().empty())
    fail("this ONNX file is damaged: a node has no op");
  Attributes attributes = bindAttributes(node, scope);
  auto function = functions.find({getDomain(node.domain()), node.op_type(), node.overload()});
  if (function != functions.end())
    inlineCall(node, *function->second, std::move(attributes), scope);
  else if (const TensorProto *tensor = findConstant(node, attributes))
    scope.define(node.output(0), tensor);
  else
    createOperator(node, attributes, scope);
}

void Reader::readNodes(const Nodes &nodes, Scope &scope) {
  llvm::SaveAndRestore nesting(depth, depth + 1);
  inlinedNodes += scope.call.prefix.empty() ? 0 : nodes.size();
  mlir::Location outer = location;
  // The name of a node so deep would fill a page.
  if (depth > maxDepth || inlinedNodes > maxInlinedNodes)
    location = file;
  if (depth > maxDepth)
    fail("functions and subgraphs nest more than {} deep; does a function call itself?", maxDepth);
  if (inlinedNodes > maxInlinedNodes)
    fail("the calls of functions expand to more than {} nodes", maxInlinedNodes);
  for (const NodeProto *node : sortNodes(nodes)) {
    location = locate(scope.call.prefix + getNodeName(*node));
    readNode(*node, scope);
  }
  location = outer;
}

/// Adds the inputs to the block as its arguments, and gives the outputs.
llvm::SmallVector<Value> Reader::readGraph(const GraphProto &graph, Scope scope,
                                           mlir::Block &block) {
  for (const ValueInfoProto *input : listInputs(graph))
    scope.define(input->name(), block.addArgument(converter.convertType(input->type()),
                                                  locate(getText(input->name()))));
  for (const TensorProto &tensor : graph.initializer())
    scope.define(tensor.name(), &tensor);
  scope.addTypes(graph.value_info());
  scope.addTypes(graph.output());
  readNodes(graph.node(), scope);
  llvm::SmallVector<Value> outputs;
  for (const ValueInfoProto &output : graph.output())
    outputs.push_back(lookUp(output.name(), scope));
  return outputs;
}

void Reader::bindSizes(mlir::Block &block, const std::vector<std::vector<std::string>> &sizeNames) {
  mlir::OpBuilder top = mlir::OpBuilder::atBlockBegin(&block);
  llvm::StringMap<Value> symbols;
  for (auto [argument, names] : llvm::zip(block.getArguments(), sizeNames)) {
    if (names.empty())
      continue;
    llvm::SmallVector<Value> operands;
    llvm::SmallVector<mlir::AffineExpr> sizes;
    for (auto [name, size] :
         llvm::zip(names, *mlir::cast<torch::TensorType>(argument.getType()).getSizes())) {
      sizes.push_back(name.empty() ? top.getAffineConstantExpr(size)
                                   : top.getAffineSymbolExpr(operands.size()));
      if (name.empty())
        continue;
      Value &symbol = symbols[name];
      if (!symbol)
        symbol =
            torch::SymbolicIntOp::create(top, file, torch::NamedType::get(top.getContext(), "int"),
                                         name, /*min_val=*/0, maxSize);
      operands.push_back(symbol);
    }
    torch::BindSymbolicShapeOp::create(
        top, file, argument, operands,
        mlir::AffineMap::get(/*dimCount=*/0, operands.size(), sizes, top.getContext()));
  }
}

void Reader::describeModel(const ModelProto &model, mlir::func::FuncOp function) {
  auto describe = [&](StringRef name, mlir::Attribute value) {
    function->setAttr(("torch.onnx_meta." + name).str(), value);
  };
  mlir::NamedAttrList versions;
  for (auto [domain, version] : opsets) {
    if (domain.empty())
      describe("opset_version", converter.convertInteger(version));
    else
      versions.set(getText(domain), converter.convertInteger(version));
  }
  if (!versions.empty())
    describe("opset_versions", versions.getDictionary(builder.getContext()));
  describe("ir_version", converter.convertInteger(model.ir_version()));
  describe("producer_name", builder.getStringAttr(getText(model.producer_name())));
  describe("producer_version", builder.getStringAttr(getText(model.producer_version())));
  // torch-mlir's importer drops the domains of nodes, so there they have to be inferred.
  describe("names_domains", builder.getUnitAttr());
}

mlir::OwningOpRef<mlir::ModuleOp> Reader::read(const ModelProto &model,
                                               const std::map<int, HostType> &inputTypes) {
  opsets = readOpsets(model);
  for (const FunctionProto &local : model.functions())
    if (!functions.insert({{getDomain(local.domain()), local.name(), local.overload()}, &local})
             .second)
      fail("the function '{}' is defined twice", getText(local.name()));

  const GraphProto &graph = model.graph();
  mlir::OwningOpRef<mlir::ModuleOp> module = mlir::ModuleOp::create(file);
  builder.setInsertionPointToStart(module->getBody());
  auto function = mlir::func::FuncOp::create(
      builder, file, graph.name().empty() ? "main" : makeIdentifier(graph.name()),
      builder.getFunctionType({}, {}));
  describeModel(model, function);
  mlir::Block &block = *builder.createBlock(&function.getBody());
  none = torch::ConstantNoneOp::create(builder, file,
                                       torch::NamedType::get(builder.getContext(), "none"));
  Call main;
  llvm::SmallVector<Value> outputs = readGraph(graph, {main}, block);
  if (outputs.empty())
    fail("the model has no outputs");
  mlir::func::ReturnOp::create(builder, file, outputs);
  function.setFunctionType(
      builder.getFunctionType(block.getArgumentTypes(), mlir::ValueRange(outputs).getTypes()));
  // Only the names on inputs count. Those on other values are often wrong in real files.
  bindSizes(block, nameSizes(listInputs(graph), inputTypes));
  return module;
}

mlir::OwningOpRef<mlir::ModuleOp> readModel(const Source &source, mlir::MLIRContext &context,
                                            bool keepResultNames,
                                            const std::map<int, HostType> &inputTypes) {
  context.loadDialect<torch::TorchDialect>();
  Reader reader(context, source.name, keepResultNames);
  try {
    return reader.read(parseModel(source.getBytes()), inputTypes);
  } catch (const Error &error) {
    mlir::emitError(reader.getLocation(), error.what());
    return nullptr;
  }
}

void embedWeights(mlir::ModuleOp module, const std::vector<EmbeddedWeight> &weights) {
  llvm::StringMap<const StoredTensor *> stored;
  for (const EmbeddedWeight &weight : weights)
    stored[weight.tensor.key] = &weight.tensor;
  for (auto function : module.getOps<mlir::func::FuncOp>())
    for (auto op : function.getOps<torch::OperatorOp>()) {
      auto data = op->getAttrOfType<mlir::DenseResourceElementsAttr>(torch::onnxValueAttrName);
      if (!data || data.getRawHandle().getBlob())
        continue;
      // Text that is ready to print has the key only as the name of the resource.
      auto key = op->getAttrOfType<mlir::StringAttr>(torch::keyAttrName);
      const StoredTensor *weight = stored.lookup(key ? key : data.getRawHandle().getKey());
      if (!weight)
        continue;
      HostTensor tensor = weight->load();
      data.getRawHandle().getResource()->setBlob(mlir::UnmanagedAsmResourceBlob::allocateWithAlign(
          {tensor.getElements<char>(), size_t(weight->byteCount)}, getByteSize(tensor.type.dtype),
          [owner = tensor.data](void *, size_t, size_t) {}));
      op->removeAttr(torch::keyAttrName);
    }
}

StringRef getInputName(mlir::BlockArgument argument) {
  auto named = mlir::dyn_cast<mlir::NameLoc>(argument.getLoc());
  auto place = named ? mlir::dyn_cast<mlir::FileLineColLoc>(named.getChildLoc()) : nullptr;
  return place && place.getLine() == 0 ? named.getName().getValue() : "";
}

} // namespace rushlight::onnx
