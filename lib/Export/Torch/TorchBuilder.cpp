#include "TorchBuilder.h"

#include "rushlight/Ops/Call.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Trace/Marks.h"
#include "rushlight/Trace/Trace.h"

using namespace rushlight;
using namespace rushlight::exporter;
using namespace rushlight::torch;

Type TorchBuilder::getNamedType(llvm::StringRef kind, llvm::ArrayRef<Type> contained) {
  return NamedType::get(builder.getContext(), kind, contained);
}

Type TorchBuilder::convert(core::TensorType type) {
  llvm::SmallVector<int64_t> sizes =
      getStaticSizes(type.getSizes(), torch::TensorType::unknownSize);
  return torch::TensorType::get(builder.getContext(), /*isValue=*/true, llvm::ArrayRef(sizes),
                                getElementType(type.getDType()));
}

Type TorchBuilder::getElementType(DType dtype) {
  return torch::getElementType(builder.getContext(), dtype);
}

Type TorchBuilder::getScalarType(DType dtype) {
  return getNamedType(dtype == DType::Bool ? "bool" : isFloat(dtype) ? "float" : "int");
}

Type TorchBuilder::getReferenceType(core::TensorType type) {
  return toggleValueSemantics(convert(type));
}

Value exporter::createConstant(mlir::OpBuilder &builder, mlir::Location location,
                               mlir::Attribute value) {
  if (!value)
    return ConstantNoneOp::create(builder, location);
  if (auto bit = mlir::dyn_cast<mlir::BoolAttr>(value))
    return ConstantBoolOp::create(builder, location, bit);
  if (auto integer = mlir::dyn_cast<mlir::IntegerAttr>(value))
    return ConstantIntOp::create(builder, location, integer);
  if (auto real = mlir::dyn_cast<mlir::FloatAttr>(value))
    return ConstantFloatOp::create(builder, location, real);
  return ConstantStrOp::create(builder, location, mlir::cast<mlir::StringAttr>(value));
}

Value TorchBuilder::makeConstant(mlir::Attribute value) {
  Value &constant = constants[value];
  if (!constant) {
    auto atStart = mlir::OpBuilder::atBlockBegin(&function.front());
    if (lastConstant)
      atStart.setInsertionPointAfter(lastConstant);
    constant = createConstant(atStart, function.getLoc(), value);
    lastConstant = constant.getDefiningOp();
  }
  return constant;
}

Type TorchBuilder::getListType(mlir::TypeRange items) {
  Type item = items.empty() ? getNamedType("int") : items.front();
  Type tensor =
      torch::TensorType::get(builder.getContext(), /*isValue=*/true, std::nullopt, Type());
  if (llvm::any_of(items, [](Type type) { return hasKind(type, "none"); }))
    item = getNamedType("optional", tensor);
  return getNamedType("list", mlir::isa<torch::TensorType>(item) ? tensor : item);
}

Value TorchBuilder::makeList(ValueRange items) {
  return make<PrimListConstructOp>(getListType(items.getTypes()), items);
}

Operation *TorchBuilder::makeOp(const llvm::Twine &name, ValueRange operands,
                                mlir::TypeRange types) {
  return builder.create(location, builder.getStringAttr("torch." + name), operands, types);
}

Value TorchBuilder::spell(const Shape &sizes) {
  // A size of -1 asks for inference, which whoever reads the output would have to allow for.
  return makeList(llvm::map_to_vector(sizes, [&](SymInt size) { return evaluate(max(size, 0)); }));
}

Value TorchBuilder::spell(DType dtype) { return makeInteger(ops::encodeDType(dtype)); }

Value TorchBuilder::makeInteger(int64_t value) {
  return makeConstant(builder.getI64IntegerAttr(value));
}

Value TorchBuilder::compute(Arithmetic kind, Value lhs, Value rhs) {
  constexpr std::array names = {"aten.add.int", "aten.mul.int", "aten.floordiv.int", "prim.min.int",
                                "prim.max.int"};
  return makeOp(names[size_t(kind)], {lhs, rhs}, lhs.getType())->getResult(0);
}

Value TorchBuilder::compare(Comparison kind, Value lhs, Value rhs) {
  constexpr std::array names = {"ge.int", "eq.int", "ne.int"};
  return aten(names[size_t(kind)], getNamedType("bool"), lhs, rhs);
}

Value TorchBuilder::toInteger(Value scalar) {
  return hasKind(scalar.getType(), "int") ? scalar : aten("Int.bool", getNamedType("int"), scalar);
}

Value TorchBuilder::getSize(Value tensor, int64_t axis) {
  return aten("size.int", getNamedType("int"), tensor, axis);
}

void TorchBuilder::require(Value condition, llvm::StringRef message) {
  make<RuntimeAssertOp>(condition, message);
}

Value TorchBuilder::toTensor(Value scalar, core::TensorType type) {
  return makeOp("prim.NumToTensor.Scalar", scalar, convert(type))->getResult(0);
}

Value TorchBuilder::toScalar(Value tensor, DType dtype) {
  if (Operation *source = tensor.getDefiningOp();
      source && source->getName().getStringRef() == "torch.prim.NumToTensor.Scalar" &&
      source->getOperand(0).getType() == getScalarType(dtype))
    return source->getOperand(0);
  return aten(dtype == DType::Bool ? "Bool.Tensor"
              : isFloat(dtype)     ? "Float.Tensor"
                                   : "Int.Tensor",
              getScalarType(dtype), tensor);
}

Value TorchBuilder::recast(Value tensor, Type type) {
  return tensor.getType() == type ? tensor : make<TensorStaticInfoCastOp>(type, tensor);
}

namespace {
/// Makes an affine expression of a size, and lists the symbols that it uses.
struct AffineAlgebra {
  mlir::AffineExpr constant(int64_t value) { return mlir::getAffineConstantExpr(value, context); }
  mlir::AffineExpr add(mlir::AffineExpr lhs, mlir::AffineExpr rhs) { return lhs + rhs; }
  mlir::AffineExpr multiply(mlir::AffineExpr lhs, mlir::AffineExpr rhs) { return lhs * rhs; }

  /// The sizes of arguments come from affine maps, so they hold no other atoms.
  mlir::AffineExpr atom(const sym::Atom *atom) {
    if (atom->kind == sym::Atom::FloorDiv) {
      mlir::AffineExpr dividend = sym::fold(atom->lhs, *this);
      return dividend.floorDiv(sym::fold(atom->rhs, *this));
    }
    RUSHLIGHT_ASSERT(atom->kind == sym::Atom::Symbol);
    SymInt symbol = sym::fromAtom(atom);
    if (!llvm::is_contained(symbols, symbol))
      symbols.push_back(symbol);
    return mlir::getAffineSymbolExpr(llvm::find(symbols, symbol) - symbols.begin(), context);
  }

  mlir::MLIRContext *context;
  Shape symbols;
};
} // namespace

Value TorchBuilder::readArgument(Value argument, core::TensorType type) {
  if (argument.getType() != convert(type))
    argument = make<CopyToValueTensorOp>(convert(type), argument);
  AffineAlgebra algebra{builder.getContext()};
  auto sizes =
      llvm::map_to_vector(type.getSizes(), [&](SymInt size) { return sym::fold(size, algebra); });
  // The symbol of a plain `?`, such as `in0.1`, says nothing.
  if (llvm::all_of(algebra.symbols,
                   [](SymInt one) { return one.getName().find('.') != std::string_view::npos; }))
    return argument;
  Values symbols;
  for (SymInt symbol : algebra.symbols) {
    Value &declared = declaredSymbols[symbol];
    if (!declared)
      declared = make<SymbolicIntOp>(getNamedType("int"), symbol.getName(), symbol.getRange().min,
                                     symbol.getRange().max);
    symbols.push_back(declared);
  }
  make<BindSymbolicShapeOp>(argument, symbols,
                            mlir::AffineMap::get(0, symbols.size(), sizes, builder.getContext()));
  return argument;
}

void TorchBuilder::writeArgument(Value argument, Value value, Values &) {
  make<OverwriteTensorContentsOp>(value, argument);
}

Value TorchBuilder::loadState(core::StateOp state) {
  if (state.getName() != randomStateName)
    fail("'{}' is written and lasts from call to call, but the backend contract has no state. "
         "weights=arguments makes it a written argument, and Linalg can hold it as it is",
         state.getName().str());
  // Each call draws its seed from the backend's generator.
  auto real = state.getType().with(DType::F64);
  Value place = makeLiteral(mlir::DenseElementsAttr::get(
                                mlir::RankedTensorType::get({}, builder.getF64Type()), 0.0),
                            real)
                    ->getResult(0);
  Value seed = aten("uniform", real, place, 0.0, 0x1p52, nullptr);
  return aten("to.dtype", state.getType(), seed, DType::I64, false, false, nullptr);
}

ValueRange TorchBuilder::makeBranch(Value condition, mlir::TypeRange types, BodyBuilder ifTrue,
                                    BodyBuilder ifFalse) {
  hasStrictShapes = false;
  auto op = make<PrimIfOp>(types, condition);
  mlir::OpBuilder::InsertionGuard guard(builder);
  builder.createBlock(&op.getThenRegion());
  make<PrimIfYieldOp>(ifTrue({}));
  builder.createBlock(&op.getElseRegion());
  make<PrimIfYieldOp>(ifFalse({}));
  return op.getResults();
}

ValueRange TorchBuilder::makeLoop(ValueRange initial, llvm::function_ref<Value(ValueRange)> goesOn,
                                  BodyBuilder body) {
  hasStrictShapes = false;
  Value limit = makeInteger(INT64_MAX);
  auto op = make<PrimLoopOp>(initial.getTypes(), limit, goesOn(initial), initial);
  op->setAttr(rolledAttrName, builder.getUnitAttr());
  mlir::OpBuilder::InsertionGuard guard(builder);
  mlir::Block *block = builder.createBlock(&op.getRegion(), {}, limit.getType(), location);
  for (Type type : initial.getTypes())
    block->addArgument(type, location);
  Values next = body(block->getArguments().drop_front());
  make<PrimLoopConditionOp>(goesOn(next), next);
  return op.getResults();
}

Operation *TorchBuilder::makeLiteral(mlir::ElementsAttr data, core::TensorType type) {
  return make<ValueTensorLiteralOp>(convert(type), data);
}

void TorchBuilder::finish(FuncOp finished) {
  if (hasStrictShapes && !declaredSymbols.empty())
    finished->setAttr("torch.assume_strict_symbolic_shapes", builder.getUnitAttr());
  hasStrictShapes = true;
  constants.clear();
  lastConstant = nullptr;
  declaredSymbols.clear();
}
