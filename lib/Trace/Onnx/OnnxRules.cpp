#include "OnnxRules.h"

#include "Control/RuntimeControl.h"
#include "Control/RuntimeList.h"
#include "Folding.h"

#include "rushlight/Core/Rounding.h"
#include "rushlight/Ops/Compute.h"
#include "rushlight/Ops/Onnx.h"
#include "rushlight/Ops/Views.h"

namespace rushlight::trace {

namespace onnx = ops::onnx;

static constexpr llvm::StringLiteral namePrefix = "onnx.", attributePrefix = "torch.onnx.";
/// On a function: the version of the default domain, and a dictionary of those of the others.
static constexpr llvm::StringLiteral opsetAttrName = "torch.onnx_meta.opset_version",
                                     opsetsAttrName = "torch.onnx_meta.opset_versions";
/// Our reader adds these: on a node, its domain unless that is the default one, its version if that
/// is not its function's, and the names of its graphs; and on a function, that its nodes give their
/// domains.
static constexpr llvm::StringLiteral domainAttrName = "torch.onnx_meta.domain",
                                     versionAttrName = "torch.onnx_meta.version",
                                     graphsAttrName = "torch.onnx_meta.graphs",
                                     namesDomainsAttrName = "torch.onnx_meta.names_domains";
/// On a primitive whose result carries another element type: ONNX's code for that type.
static constexpr llvm::StringLiteral heldAttrName = "onnx.element_type";

/// A loop with more trips is left to run time, as each one that is unrolled costs time to load.
static constexpr int64_t maxUnrolledTrips = 32;

bool isOnnxNode(Operation *op) {
  auto wrapper = mlir::dyn_cast<torch::OperatorOp>(op);
  return wrapper && wrapper.getName().starts_with(namePrefix);
}

llvm::StringRef getNodeName(Operation *node) {
  auto name = node->getLoc()->findInstanceOf<mlir::NameLoc>();
  return name && isOnnxNode(node) ? name.getName().getValue() : "";
}

static std::optional<int64_t> toInteger(mlir::Attribute attribute) {
  auto integer = mlir::dyn_cast_if_present<mlir::IntegerAttr>(attribute);
  return integer ? integer.getValue().trySExtValue() : std::nullopt;
}

static mlir::Attribute getFunctionAttr(Operation *node, llvm::StringRef name) {
  auto function = node->getParentOfType<FuncOp>();
  return function ? function->getAttr(name) : nullptr;
}

static mlir::DictionaryAttr getOtherOpsets(Operation *node) {
  auto opsets =
      mlir::dyn_cast_if_present<mlir::DictionaryAttr>(getFunctionAttr(node, opsetsAttrName));
  return opsets ? opsets : mlir::DictionaryAttr::get(node->getContext());
}

/// 0 if the model does not import the domain.
static int64_t findOpset(Operation *node, llvm::StringRef domain) {
  for (mlir::Attribute version : {node->getAttr(versionAttrName),
                                  domain.empty() ? getFunctionAttr(node, opsetAttrName) : nullptr,
                                  getOtherOpsets(node).get(domain.empty() ? "ai.onnx" : domain)})
    if (std::optional<int64_t> opset = toInteger(version))
      return *opset;
  return 0;
}

/// The node without its operands, and with None for the value of each attribute.
static onnx::Use identify(Operation *node) {
  onnx::Use use;
  use.name = mlir::cast<torch::OperatorOp>(node).getName().drop_front(namePrefix.size());
  for (mlir::NamedAttribute attribute : node->getAttrs())
    if (llvm::StringRef name = attribute.getName(); name.consume_front(attributePrefix))
      use.attributes[name.str()];
  if (auto domain = node->getAttrOfType<mlir::StringAttr>(domainAttrName))
    use.domain = domain == "ai.onnx" ? "" : domain.str();
  use.opset = findOpset(node, use.domain);
  if (node->hasAttr(domainAttrName) || getFunctionAttr(node, namesDomainsAttrName) ||
      onnx::fitsDefinition(use))
    return use;
  // torch-mlir's importer drops the domain. The name and the attributes tell which it was.
  for (mlir::NamedAttribute imported : getOtherOpsets(node)) {
    onnx::Use other = use;
    other.domain = imported.getName().str();
    other.opset = findOpset(node, other.domain);
    if (onnx::fitsDefinition(other) ||
        (!onnx::isDefined("", use.name) && onnx::isDefined(other.domain, use.name)))
      return other;
  }
  return use;
}

std::string getOnnxName(Operation *node) {
  onnx::Use use = identify(node);
  return format("{}{}{}{}", namePrefix.str(), use.domain, use.domain.empty() ? "" : ".", use.name);
}

bool isOnnxDefined(Operation *node) {
  onnx::Use use = identify(node);
  return onnx::isDefined(use.domain, use.name);
}

static const onnx::HeldType *findHeldType(mlir::Type elementType) {
  if (!elementType || elementType.isF32() || elementType.isSignedInteger(64))
    return nullptr;
  std::string name = print(elementType);
  for (const onnx::HeldType &type : onnx::listHeldTypes())
    if (type.name == name)
      return &type;
  return nullptr;
}

static const onnx::HeldType *findHeldType(const Tensor &tensor) {
  Operation *op = tensor.isView() ? nullptr : unwrap(tensor.read()).getDefiningOp();
  std::optional<int64_t> code = op ? toInteger(op->getAttr(heldAttrName)) : std::nullopt;
  for (const onnx::HeldType &type : onnx::listHeldTypes())
    if (type.code == code)
      return &type;
  return nullptr;
}

/// The note is on a reshape that changes nothing, which the first pass removes.
static Tensor withHeldType(CoreGraph &graph, const Tensor &tensor, const onnx::HeldType *type) {
  if (findHeldType(tensor.copy()) == type)
    return tensor.copy();
  Node node = tensor.read();
  auto same = graph.create<core::ReshapeOp>(CoreGraph::getType(node), unwrap(node));
  if (type)
    same->setAttr(heldAttrName, mlir::Builder(same).getI64IntegerAttr(type->code));
  return Tensor::fromNode(wrap(same));
}

std::optional<DType> findCarrier(mlir::BlockArgument input, mlir::Type elementType) {
  Operation *function = input.getOwner()->getParentOp();
  const onnx::HeldType *type = findHeldType(elementType);
  if (!type || (!function->hasAttr(opsetAttrName) && !function->hasAttr(opsetsAttrName)))
    return std::nullopt;
  return type->carrier;
}

Tensor holdInput(CoreGraph &graph, const Tensor &carriers, mlir::Type elementType) {
  const onnx::HeldType *type = findHeldType(elementType);
  return withHeldType(graph, onnx::guardCarriers(carriers, *type), type);
}

namespace {
/// Serves the definition of one node.
class NodeTracer final : public onnx::Tracer {
public:
  NodeTracer(Interpreter &interpreter, Operation *node, const ScriptRuleFinder &findRule)
      : interpreter(interpreter), graph(interpreter.graph), node(node), findRule(findRule) {}

  Values evaluate();

  std::optional<Shape> findIntegers(const Tensor &tensor) override {
    return Folder(graph).findIntegers(tensor.read());
  }
  std::optional<std::vector<double>> findFloats(const Tensor &tensor) override {
    return Folder(graph).findFloats(tensor.read());
  }
  Shape readIntegers(const Tensor &tensor, Range range) override {
    return Folder(graph).readIntegers(tensor.read(), range);
  }
  Tensor makeLiteral(DType dtype, const Shape &sizes, const std::vector<uint64_t> &bits) override;

  const onnx::HeldType *findHeldType(const Tensor &tensor) override {
    return trace::findHeldType(tensor);
  }
  Tensor withHeldType(const Tensor &tensor, const onnx::HeldType *type) override {
    return trace::withHeldType(graph, tensor, type);
  }
  std::optional<int64_t> getDeclaredCode(size_t output) override;
  void allowRoundingLeft(const Tensor &product) override {
    unwrap(product.read())
        .getDefiningOp()
        ->setDiscardableAttr(core::allowsRoundingAttrName, mlir::UnitAttr::get(node->getContext()));
  }

  Values branch(SymBool condition, const std::function<Values(bool)> &run) override;
  Values loop(SymInt limit, const Values &values,
              const std::function<Values(const Values &)> &run) override;
  Value callScriptOp(std::string_view name, const Values &operands) override;
  Tensor stack(const Value &list) override;

private:
  Value convert(mlir::Attribute attribute);
  Tensor convertTensor(mlir::ElementsAttr data);
  Value convert(mlir::Region &region);
  void refuseHeldTypes(const Values &values);

  Interpreter &interpreter;
  CoreGraph &graph;
  Operation *node;
  const ScriptRuleFinder &findRule;
};
} // namespace

Tensor NodeTracer::makeLiteral(DType dtype, const Shape &sizes, const std::vector<uint64_t> &bits) {
  if (bits.empty())
    return Tensor::fromNode(graph.undefined(dtype, sizes));
  size_t size = getByteSize(dtype);
  std::vector<char> bytes(bits.size() * size);
  for (auto [index, element] : llvm::enumerate(bits))
    std::memcpy(&bytes[index * size], &element, size);
  return Tensor::fromNode(
      graph.record<core::LiteralOp>(graph.getType(dtype, sizes), llvm::ArrayRef(bytes)));
}

std::optional<int64_t> NodeTracer::getDeclaredCode(size_t output) {
  auto type = output < node->getNumResults()
                  ? mlir::dyn_cast<torch::TensorType>(node->getResult(output).getType())
                  : nullptr;
  if (const onnx::HeldType *held = type ? trace::findHeldType(type.getElementType()) : nullptr)
    return held->code;
  return type && type.getDType() ? onnx::encodeElementType(*type.getDType()) : std::nullopt;
}

/// Where paths meet at run time, a tensor would lose the note of its type.
void NodeTracer::refuseHeldTypes(const Values &values) {
  walkValue(makeList(values), [&](const Value &value) {
    if (const onnx::HeldType *type =
            holds<Tensor>(value) ? findHeldType(as<Tensor>(value)) : nullptr)
      failAtLimit(
          "a tensor of {} cannot pass through a branch, a loop or a sequence; cast it first",
          type->name);
  });
}

Values NodeTracer::branch(SymBool condition, const std::function<Values(bool)> &run) {
  if (condition.asInt().isConstant())
    return run(condition.isTrue());
  return evaluateBranch(interpreter, node, condition, [&](bool taken) {
    try {
      Values results = run(taken);
      if (node->getNumRegions() > 0)
        refuseHeldTypes(results);
      return results;
    } catch (const Error &error) {
      std::string message = format("{}: {}", graph.source.opName.str(), error.what());
      throw Failure{node->getLoc(), message, {}, error.kind};
    }
  });
}

Values NodeTracer::loop(SymInt limit, const Values &values,
                        const std::function<Values(const Values &)> &run) {
  auto runTrip = [&](const Values &carried) {
    Values next = run(carried);
    refuseHeldTypes(next);
    return next;
  };
  refuseHeldTypes(interpreter.get(node->getOperands()));
  if ((limit <= maxUnrolledTrips).isTrue() || !as<SymBool>(values.front()).isTrue() ||
      !(limit > 0).isTrue())
    return evaluateLoop(interpreter, node, limit, values, runTrip);
  // The first trip often settles ranks and dtypes.
  Values first = values;
  first.front() = SymInt(0);
  return traceLoop(interpreter, node, 1, limit, runTrip(first), runTrip);
}

Value NodeTracer::callScriptOp(std::string_view name, const Values &operands) {
  const Rule &rule = findRule(name);
  if (rule.specialCase)
    if (std::optional<Values> results = rule.specialCase(interpreter, node, operands)) {
      refuseHeldTypes(operands);
      return results->front();
    }
  if (rule.apply)
    return rule.apply(operands).front();
  llvm::for_each(operands, requireFixedStructure);
  return callAten(name, operands);
}

Tensor NodeTracer::stack(const Value &list) {
  const RuntimeList *items = findRuntimeList(list);
  if (items && llvm::none_of(items->sizes, [](const auto &table) { return table.has_value(); }))
    return ops::slice(items->rows, 0, 0, items->length);
  return as<Tensor>(callScriptOp("aten.stack", {list, SymInt(0)}));
}

Tensor NodeTracer::convertTensor(mlir::ElementsAttr data) {
  const onnx::HeldType *held = trace::findHeldType(data.getElementType());
  if (!held)
    return evaluateLiteral(interpreter, node, data, data.getType());
  mlir::Builder builder(node);
  llvm::ArrayRef<int64_t> sizes = data.getShapedType().getShape();
  int64_t count = HostType{DType::U8, sizes.vec()}.getByteCount();
  bool isPacked = held->bits < 8 && !mlir::isa<mlir::DenseElementsAttr>(data);
  mlir::Type element =
      held->bits < 8 ? builder.getIntegerType(8, false) : builder.getIntegerType(held->bits);
  auto storedType = isPacked ? mlir::RankedTensorType::get({(count * held->bits + 7) / 8}, element)
                             : mlir::RankedTensorType::get(sizes, element);
  Tensor stored = evaluateLiteral(interpreter, node, data, storedType);
  return withHeldType(onnx::decodeStored(stored, *held, {sizes.begin(), sizes.end()}, isPacked),
                      held);
}

Value NodeTracer::convert(mlir::Attribute attribute) {
  if (std::optional<int64_t> integer = toInteger(attribute))
    return SymInt(*integer);
  if (auto real = mlir::dyn_cast<mlir::FloatAttr>(attribute))
    return real.getValueAsDouble();
  if (auto text = mlir::dyn_cast<mlir::StringAttr>(attribute))
    return text.str();
  if (auto data = mlir::dyn_cast<mlir::ElementsAttr>(attribute))
    return convertTensor(data);
  if (auto type = mlir::dyn_cast<mlir::TypeAttr>(attribute))
    return print(type.getValue());
  auto array = mlir::dyn_cast<mlir::ArrayAttr>(attribute);
  if (!array)
    failAtLimit("the attribute value {} is not supported", print(attribute));
  Values items;
  for (mlir::Attribute item : array)
    items.push_back(convert(item));
  return makeList(std::move(items));
}

Value NodeTracer::convert(mlir::Region &region) {
  if (!region.hasOneBlock() || !region.front().mightHaveTerminator())
    fail("a graph must be one block that ends in torch.operator_terminator");
  mlir::Block &block = region.front();
  auto subgraph = std::make_shared<onnx::Subgraph>();
  subgraph->inputCount = block.getNumArguments();
  subgraph->outputCount = block.back().getNumOperands();
  subgraph->run = [this, &block](const Values &inputs) {
    Values outputs = interpreter.run(block, inputs);
    if (outputs.size() != block.back().getNumOperands())
      fail("a graph must end in torch.operator_terminator");
    return outputs;
  };
  subgraph->makeEmptyStack = [&block](size_t output) {
    auto type = mlir::dyn_cast<torch::TensorType>(block.back().getOperand(output).getType());
    if (!type || !type.getDType())
      failAtLimit("the loop has no trips, and its body declares no type for output {}", output);
    Shape sizes = {0};
    for (int64_t size : type.getSizes().value_or(llvm::ArrayRef<int64_t>()))
      sizes.push_back(std::max<int64_t>(size, 0));
    return ops::full(sizes, 0, *type.getDType());
  };
  return std::shared_ptr<ops::Object>(subgraph);
}

/// The names of the attributes that a node's regions stand for, which are sorted.
static std::vector<std::string> getGraphNames(Operation *node, const onnx::Use &use) {
  size_t count = node->getNumRegions();
  std::vector<std::string> names;
  if (auto given = node->getAttrOfType<mlir::ArrayAttr>(graphsAttrName))
    for (mlir::Attribute name : given)
      if (auto text = mlir::dyn_cast<mlir::StringAttr>(name))
        names.push_back(text.str());
  if (names.size() == count)
    return names;
  if (use.name == "If" && count == 2)
    return {"else_branch", "then_branch"};
  if (count > 1)
    failAtLimit("{} are too many for this op", countOf(count, "graph"));
  return std::vector<std::string>(count, "body");
}

Values NodeTracer::evaluate() {
  onnx::Use use = identify(node);
  if (use.opset <= 0)
    fail("the model does not say which opset of {} it has",
         use.domain.empty() ? "ONNX" : use.domain);
  use.inputs = interpreter.get(node->getOperands());
  use.outputCount = node->getNumResults();
  for (auto &[name, value] : use.attributes)
    value = convert(node->getAttr(attributePrefix.str() + name));
  for (auto [name, region] : llvm::zip(getGraphNames(node, use), node->getRegions()))
    use.attributes[name] = convert(region);
  return onnx::call(use, *this);
}

/// The sizes of inputs whose least value is 0, although a check after `last` fails for that.
static Shape findPositiveSizes(mlir::Block &entry, Operation *last) {
  Shape open, found;
  for (mlir::Value input : entry.getArguments())
    for (SymInt size : core::getTensorType(input).getSizes())
      if (size.isSymbol() && size.getRange().min == 0 && size.getRange().max > 0)
        open.push_back(size);
  for (Operation &op : llvm::make_range(last ? ++last->getIterator() : entry.begin(), entry.end()))
    if (auto check = mlir::dyn_cast<core::CheckOp>(op))
      for (SymInt size : open)
        if (check.getCondition().dependsOn(size) && check.getCondition().substitute(size, 0) == 0)
          found.push_back(size);
  return found;
}

Values evaluateOnnxNode(Interpreter &interpreter, Operation *node,
                        const ScriptRuleFinder &findRule) {
  mlir::Block &entry = interpreter.graph.getEntry().getBlock();
  Operation *last = entry.empty() ? nullptr : &entry.back();
  Values outputs = NodeTracer(interpreter, node, findRule).evaluate();
  if (Shape sizes = findPositiveSizes(entry, last); !sizes.empty())
    throw PositiveSizesFound{sizes};
  return outputs;
}

} // namespace rushlight::trace
