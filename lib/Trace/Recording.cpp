#include "Recording.h"

#include "rushlight/Ops/Define.h"
#include "rushlight/Torch/Names.h"
#include "rushlight/Trace/WholeOps.h"

#include <cmath>

namespace rushlight::trace {

namespace {
/// Values in the form that WholeOps.h describes: their tensors, and an item that describes each.
struct Flattened {
  Flattened(mlir::MLIRContext *context, const Values &values)
      : builder(context), items(describeAll(values)) {}

  mlir::ArrayAttr describeAll(const Values &values) {
    return builder.getArrayAttr(
        llvm::map_to_vector(values, [&](const Value &value) { return describe(value); }));
  }

  mlir::Attribute describe(const Value &value) {
    auto named = [&](llvm::StringRef kind) {
      return mlir::TypeAttr::get(torch::NamedType::get(builder.getContext(), kind));
    };
    if (holds<ops::None>(value) || holds<ops::Device>(value))
      return named(holds<ops::None>(value) ? "none" : "Device");
    if (const auto *list = std::get_if<List>(&value))
      return describeAll(**list);
    if (const auto *text = std::get_if<std::string>(&value))
      return builder.getStringAttr(*text);
    if (const auto *real = std::get_if<double>(&value))
      return builder.getF64FloatAttr(*real);
    if (const auto *bit = std::get_if<SymBool>(&value); bit && bit->asInt().isConstant())
      return builder.getBoolAttr(bit->isTrue());
    if (const auto *integer = std::get_if<SymInt>(&value); integer && integer->isConstant())
      return builder.getI64IntegerAttr(integer->getConstantTerm());
    if (!holds<Tensor>(value) && !isNumber(value))
      fail("it cannot stay whole, as the backend contract has no place for {}", value);
    tensors.push_back(unwrap(toTensor(value).read()));
    if (holds<Tensor>(value))
      return named("tensor");
    DType dtype = getNumberType(value);
    return named(dtype == DType::Bool ? "bool" : isFloat(dtype) ? "float" : "int");
  }

  mlir::Builder builder;
  llvm::SmallVector<mlir::Value> tensors;
  mlir::ArrayAttr items;
};
} // namespace

static bool isNamedInPlace(llvm::StringRef name) {
  llvm::StringRef stem = name.split('.').second.split('.').first;
  return stem.ends_with("_") && !stem.ends_with("__");
}

static std::string getPureName(const Rule &rule) {
  std::optional<std::string> twin =
      rule.definition ? ops::getPureTwin(*rule.definition) : std::nullopt;
  return twin.value_or(torch::getCurrentName(rule.name));
}

static Keeping getKeeping(const TraceOptions &options, const Rule &rule) {
  if (!options.keeps)
    return Keeping::Never;
  return std::max(options.keeps(getPureName(rule)),
                  options.keeps(torch::getCurrentName(rule.name)));
}

bool isCustom(const TraceOptions &options, const Rule &rule) {
  return !rule.isSupported() && getKeeping(options, rule) == Keeping::Always;
}

static bool readsStorage(llvm::StringRef name) {
  return name.starts_with("aten.as_strided") || name == "aten.resize";
}

bool dependsOnLayout(llvm::StringRef name) {
  return readsStorage(name) || name.starts_with("aten.view_as_complex") ||
         name.starts_with("aten._reshape_alias") || name == "aten.view.dtype";
}

/// Whether this is a nearest-neighbour resize by a fractional scale. PyTorch's kernels for it pick
/// different pixels, and the strides, which an export lacks, choose among them.
static bool resizesByLayout(llvm::StringRef name, const Values &operands) {
  name.consume_back(".vec");
  if (name != "aten.upsample_nearest2d" && name != "aten.upsample_nearest3d")
    return false;
  bool hasFraction = false;
  walkValue(makeList(operands), [&](const Value &value) {
    const auto *scale = std::get_if<double>(&value);
    hasFraction |= scale && *scale != std::floor(*scale);
  });
  return hasFraction;
}

/// The operands for an op that reads its storage, with the first one a contiguous tensor that is
/// all of that storage. Nothing if there is no such tensor.
static std::optional<Values> exposeStorage(llvm::StringRef name, Values operands) {
  auto self = as<Tensor>(operands.front());
  Tensor base = self.getBase();
  if (!ops::isContiguous(base))
    return std::nullopt;
  if (name != "aten.as_strided" && name != "aten.as_strided_copy") {
    bool isWholeStorage =
        ops::isContiguous(self) && self.getElementCount() == base.getElementCount();
    return isWholeStorage ? std::optional(operands) : std::nullopt;
  }
  // The schema is as_strided(self, size, stride, storage_offset).
  Value &storageOffset = operands[3];
  if (holds<ops::None>(storageOffset))
    storageOffset = self.getLayout().offset;
  operands.front() = base;
  return operands;
}

static torch::OperatorOp record(CoreGraph &graph, const std::string &name, Operation *op,
                                const Flattened &operands, mlir::ArrayAttr resultItems,
                                mlir::TypeRange types) {
  auto whole = graph.create<torch::OperatorOp>(types, name, operands.tensors, /*regionsCount=*/0);
  whole->setAttr(operandsAttrName, operands.items);
  whole->setAttr(resultsAttrName, resultItems);
  if (auto wrapper = mlir::dyn_cast<torch::OperatorOp>(op)) {
    std::string prefix = wrapper.getName().starts_with("torch.") ? "torch." : "";
    whole->setAttr(operatorAttrName, mlir::StringAttr::get(op->getContext(), prefix + name));
  }
  return whole;
}

static bool givesTensors(const Values &results) {
  bool hasTensor = false, hasNumber = false;
  walkValue(makeList(results), [&](const Value &value) {
    hasTensor |= holds<Tensor>(value);
    hasNumber |= isNumber(value);
  });
  return hasTensor && !hasNumber;
}

Values callAndRecord(Interpreter &interpreter, const Rule &rule, Operation *op,
                     const Values &operands, std::optional<DType> declaredType) {
  Keeping keeping = getKeeping(interpreter.moduleTrace.options, rule);
  // An object, such as a quantised tensor, exists only in the trace.
  if (keeping == Keeping::Never || llvm::any_of(operands, holds<std::shared_ptr<ops::Object>>))
    return ops::call(*rule.definition, operands, declaredType);

  std::string name = getPureName(rule);
  bool isInPlace = ops::getPureTwin(*rule.definition).has_value();
  const ops::Definition &pure = isInPlace ? *ops::findDefinition(name) : *rule.definition;
  Values whole = operands;
  llvm::append_range(whole, ops::getMissingOperands(pure, operands.size()));
  mlir::MLIRContext *context = op->getContext();
  Flattened before(context, whole);
  Values results = ops::call(pure, operands, declaredType);

  auto giveUp = [&](std::string_view cause) {
    if (keeping == Keeping::Always)
      fail("it cannot stay whole, as {}; take it out of backend-legal-ops", cause);
    return isInPlace ? ops::call(*rule.definition, operands, declaredType) : results;
  };
  Flattened after(context, whole);
  // Rank 0 is left out, as a number becomes a new tensor each time that it is flattened.
  for (auto [old, now] : llvm::zip(before.tensors, after.tensors))
    if (old != now && core::getTensorType(old).getRank() > 0)
      return giveUp("it writes to an operand");
  if (isNamedInPlace(name))
    return giveUp("it writes to an operand");
  std::optional<Values> recorded = readsStorage(name) ? exposeStorage(name, whole) : whole;
  if (!recorded)
    return giveUp("its result depends on how its operand lies in memory");
  if (!givesTensors(results) || (keeping == Keeping::IfPossible && resizesByLayout(name, operands)))
    return results;
  Flattened inputs(context, *recorded), outputs(context, results);
  if (isInPlace && (!holds<Tensor>(operands[0]) ||
                    outputs.tensors.front().getType() != inputs.tensors.front().getType()))
    return giveUp("it converts its result as it writes it");
  llvm::append_range(inputs.tensors, outputs.tensors);
  record(interpreter.graph, name, op, inputs, outputs.items, mlir::ValueRange(outputs.tensors));
  if (!isInPlace)
    return results;
  as<Tensor>(operands[0]).write(as<Tensor>(results[0]));
  return {operands[0]};
}

/// Each `?` becomes a symbol that the op defines.
static core::TensorType getDeclaredType(CoreGraph &graph, mlir::Type type) {
  for (auto [kind, dtype] :
       {std::pair{"int", DType::I64}, {"float", DType::F64}, {"bool", DType::Bool}})
    if (torch::hasKind(type, kind))
      return graph.getType(dtype, {});
  auto tensor = mlir::dyn_cast<torch::TensorType>(type);
  if (!tensor || !tensor.getSizes() || !tensor.getDType())
    fail("an op with no definition must declare each result as a number, or as a tensor with a "
         "rank and a dtype, not as {}",
         print(type));
  Shape sizes;
  for (llvm::ArrayRef<int64_t> declared = *tensor.getSizes(); int64_t size : declared)
    sizes.push_back(size < 0 ? graph.addSymbol({0, maxSize}) : size);
  return graph.getType(*tensor.getDType(), sizes);
}

Values recordCustomOp(Interpreter &interpreter, const Rule &rule, Operation *op) {
  if (op->getNumRegions() > 0 || isNamedInPlace(rule.name))
    fail("an op with no definition cannot pass through if it has regions or writes in place");
  CoreGraph &graph = interpreter.graph;
  mlir::Builder builder(op);
  llvm::SmallVector<mlir::Type> types;
  llvm::SmallVector<mlir::Attribute> items;
  for (mlir::Type type : op->getResultTypes()) {
    types.push_back(getDeclaredType(graph, type));
    items.push_back(mlir::TypeAttr::get(mlir::isa<torch::TensorType>(type)
                                            ? torch::NamedType::get(op->getContext(), "tensor")
                                            : type));
  }
  Values operands = interpreter.get(op->getOperands());
  llvm::for_each(operands, requireFixedStructure);
  auto whole = record(graph, getPureName(rule), op, Flattened(op->getContext(), operands),
                      builder.getArrayAttr(items), types);
  whole->setAttr(customAttrName, op->getDiscardableAttrDictionary());
  Values results;
  for (auto [result, type] : llvm::zip(whole.getResults(), op->getResultTypes())) {
    Tensor tensor = Tensor::fromNode(wrap(result));
    results.push_back(mlir::isa<torch::TensorType>(type) ? Value(tensor) : RuntimeNumber{tensor});
  }
  return results;
}

} // namespace rushlight::trace
