#include "Arguments.h"

#include "Onnx/OnnxRules.h"

#include "rushlight/Support/Wording.h"

namespace rushlight::trace {

/// Half of an int's range, which leaves room to reason about sums without overflow.
static constexpr int64_t maxIntArgument = int64_t(1) << 62;

mlir::Type stripOptional(mlir::Type type) {
  if (!torch::hasKind(type, "optional"))
    return type;
  return mlir::cast<torch::NamedType>(type).getContainedTypes().front();
}

std::optional<HostType> getStaticType(mlir::Type type) {
  auto tensor = mlir::dyn_cast<torch::TensorType>(type);
  if (!tensor || !tensor.getDType() || !tensor.getSizes() ||
      llvm::is_contained(*tensor.getSizes(), torch::TensorType::unknownSize))
    return std::nullopt;
  return HostType{*tensor.getDType(), tensor.getSizes()->vec()};
}

std::optional<HostType> findStaticCast(mlir::Value value) {
  for (Operation *user : value.getUsers())
    if (auto cast = mlir::dyn_cast<torch::TensorStaticInfoCastOp>(user))
      if (std::optional<HostType> type = getStaticType(cast.getType()))
        return type;
  return std::nullopt;
}

namespace {
/// A tensor's type, as far as the program declares it. Unknown sizes are negative.
struct DeclaredTensor {
  std::optional<DType> dtype;
  std::optional<llvm::ArrayRef<int64_t>> sizes;
};

/// Declares one argument of the traced function.
class Declaration {
public:
  Declaration(Interpreter &interpreter, mlir::Block &block, mlir::BlockArgument source,
              std::vector<std::optional<SymInt>> boundSizes, const Shape &positiveSizes)
      : graph(interpreter.graph), block(block), source(source), number(block.getNumArguments()),
        boundSizes(std::move(boundSizes)), positiveSizes(positiveSizes) {
    const auto &inputTypes = interpreter.moduleTrace.options.inputTypes;
    if (auto found = inputTypes.find(number); found != inputTypes.end())
      given = found->second;
  }

  Argument declare(mlir::Type type);

private:
  Node add(DType dtype, const Shape &sizes);
  Value declareTensor(DeclaredTensor declared);
  Value declareScalar(DType dtype);
  Value declareValue(mlir::Type type);
  const HostType &requireGiven(std::string_view missing);
  void mark(llvm::StringRef name) {
    argument.attributes.set(name, mlir::UnitAttr::get(source.getContext()));
  }

  CoreGraph &graph;
  mlir::Block &block;
  mlir::BlockArgument source;
  int number;
  std::vector<std::optional<SymInt>> boundSizes;
  const Shape &positiveSizes;
  std::optional<HostType> given;
  Argument argument;
};
} // namespace

Node Declaration::add(DType dtype, const Shape &sizes) {
  argument.traced = block.addArgument(graph.getType(dtype, sizes), graph.source.location);
  return wrap(argument.traced);
}

const HostType &Declaration::requireGiven(std::string_view missing) {
  if (!given)
    given = findStaticCast(source);
  if (!given)
    fail(ErrorKind::UntypedInput, "the program does not declare its {}; {}", missing,
         spellOption(format("give the input, as in --input={}:2x3xf32=random", number),
                     "call the function to give it one"));
  return *given;
}

Value Declaration::declareTensor(DeclaredTensor declared) {
  HostType type;
  type.sizes = declared.sizes ? declared.sizes->vec()
                              : requireGiven(declared.dtype ? "rank" : "rank or dtype").sizes;
  type.dtype = declared.dtype ? *declared.dtype : requireGiven("dtype").dtype;
  boundSizes.resize(type.sizes.size());
  Shape sizes;
  for (auto [axis, size] : llvm::enumerate(type.sizes)) {
    sizes.push_back(
        size >= 0 ? size
                  : boundSizes[axis].value_or(SymInt::symbol(format("in{}.{}", number, axis))));
    for (SymInt symbol : positiveSizes)
      sizes.back() = sizes.back().substitute(
          symbol, SymInt::symbol(symbol.getName(), 1, symbol.getRange().max));
    size = size >= 0 ? size : 1;
  }
  (void)type.getByteCount(); // Rejects sizes that are too large.
  return Tensor::fromNode(add(type.dtype, sizes));
}

/// `dtype` is the scalar's own, which for a builtin type may be narrower than what it travels as.
Value Declaration::declareScalar(DType dtype) {
  mark(core::scalarAttrName);
  if (isComplex(dtype))
    fail("a complex scalar is not supported yet");
  if (isMinifloat(dtype))
    fail("a scalar of type {} is not supported; pass a tensor", dtype);
  if (isFloat(dtype))
    return RuntimeNumber{Tensor::fromNode(add(DType::F64, {}))};
  bool isBool = dtype == DType::Bool;
  int64_t most = std::min(maxIntArgument, llvm::maxIntN(getByteSize(dtype) * 8));
  SymInt symbol = SymInt::symbol(format("in{}", number), isBool ? 0 : -most - 1, isBool ? 1 : most);
  add(isBool ? DType::Bool : DType::I64, {});
  argument.attributes.set(core::valueAttrName, core::SizeAttr::get(source.getContext(), symbol));
  return isBool ? Value(SymBool::fromBit(symbol)) : Value(symbol);
}

Value Declaration::declareValue(mlir::Type type) {
  if (auto tensor = mlir::dyn_cast<torch::TensorType>(type)) {
    mlir::Type element = tensor.getElementType();
    if (std::optional<DType> carrier = findCarrier(source, element))
      return holdInput(graph, as<Tensor>(declareTensor({carrier, tensor.getSizes()})), element);
    return declareTensor(
        {element ? std::optional(convertDType(element)) : std::nullopt, tensor.getSizes()});
  }
  if (auto tensor = mlir::dyn_cast<mlir::TensorType>(type))
    return declareTensor({convertDType(tensor.getElementType()),
                          tensor.hasRank() ? std::optional(tensor.getShape()) : std::nullopt});
  if (type.isIntOrIndexOrFloat())
    return declareScalar(convertDType(type));
  for (auto [kind, dtype] :
       {std::pair{"int", DType::I64}, {"float", DType::F64}, {"bool", DType::Bool}})
    if (torch::hasKind(type, kind))
      return declareScalar(dtype);
  if (torch::hasKind(type, "number"))
    return declareScalar(given && !isFloat(given->dtype) ? DType::I64 : DType::F64);
  if (!torch::hasKind(type, "none"))
    fail("its type {} is not supported; inputs are tensors, numbers and None", print(type));
  mark(core::noneAttrName);
  add(DType::Bool, {});
  return ops::None();
}

Argument Declaration::declare(mlir::Type type) {
  argument.value = declareValue(stripOptional(type));
  return std::move(argument);
}

std::vector<Argument> declareArguments(Interpreter &interpreter, FuncOp function,
                                       mlir::Block &block, const Shape &positiveSizes) {
  auto boundSizes = findBoundSizes(function);
  std::vector<Argument> arguments;
  for (auto [index, source] : llvm::enumerate(function.getArguments())) {
    if (index == 0 && !getClassName(source.getType()).empty()) {
      arguments.push_back({getSelf(interpreter, source.getType())});
      continue;
    }
    auto bound = function.getArgAttrOfType<mlir::TypeAttr>(index, "torch.type_bound");
    unsigned number = block.getNumArguments();
    try {
      arguments.push_back(Declaration(interpreter, block, source, boundSizes[index], positiveSizes)
                              .declare(bound ? bound.getValue() : source.getType()));
    } catch (const Error &error) {
      fail(error.kind, "input {}: {}", number, error.what());
    }
    if (mlir::StringAttr device = getDeviceName(function.getArgAttr(index, affinityAttrName)))
      arguments.back().attributes.set(core::deviceAttrName, device);
  }
  return arguments;
}

} // namespace rushlight::trace
