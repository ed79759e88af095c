#include "LinalgBuilder.h"

#include "rushlight/Support/Format.h"
#include "rushlight/Torch/TorchDialect.h"
#include "rushlight/Trace/Marks.h"
#include "rushlight/Trace/Trace.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace rushlight;
using namespace rushlight::exporter;
using core::TensorType;
namespace arith = mlir::arith;
namespace linalg = mlir::linalg;
namespace scf = mlir::scf;
namespace tensor = mlir::tensor;

Type LinalgBuilder::convert(TensorType type) {
  return mlir::RankedTensorType::get(getStaticSizes(type.getSizes(), mlir::ShapedType::kDynamic),
                                     getElementType(type.getDType()));
}

Type LinalgBuilder::getElementType(DType dtype) {
  // A builtin tensor of 4-bit floats would count them, and not their pairs.
  return isInteger(dtype) || dtype == DType::F4E2M1FNx2
             ? builder.getIntegerType(getByteSize(dtype) * 8)
             : torch::getElementType(builder.getContext(), dtype);
}

Value LinalgBuilder::makeInteger(int64_t value) { return make<arith::ConstantIndexOp>(value); }

Value LinalgBuilder::compute(Arithmetic kind, Value lhs, Value rhs) {
  constexpr std::array names = {"arith.addi", "arith.muli", "arith.floordivsi", "arith.minsi",
                                "arith.maxsi"};
  return builder
      .create(location, builder.getStringAttr(names[size_t(kind)]), {lhs, rhs}, lhs.getType())
      ->getResult(0);
}

Value LinalgBuilder::compare(Comparison kind, Value lhs, Value rhs) {
  using enum arith::CmpIPredicate;
  return make<arith::CmpIOp>(std::array{sge, eq, ne}[size_t(kind)], lhs, rhs);
}

Value LinalgBuilder::toInteger(Value scalar) {
  if (scalar.getType().isInteger(1))
    scalar = make<arith::ExtUIOp>(builder.getI64Type(), scalar);
  return make<arith::IndexCastOp>(builder.getIndexType(), scalar);
}

Value LinalgBuilder::getSize(Value input, int64_t axis) {
  return make<tensor::DimOp>(input, evaluate(axis));
}

void LinalgBuilder::require(Value condition, llvm::StringRef message) {
  make<mlir::cf::AssertOp>(condition, message);
}

Value LinalgBuilder::toTensor(Value scalar, TensorType type) {
  return make<tensor::FromElementsOp>(convert(type), ValueRange(scalar));
}

Value LinalgBuilder::toScalar(Value input, DType) {
  if (auto wrapped = input.getDefiningOp<tensor::FromElementsOp>())
    return wrapped.getElements().front();
  return make<tensor::ExtractOp>(input, ValueRange());
}

Value LinalgBuilder::recast(Value input, Type type) {
  return input.getType() == type ? input : make<tensor::CastOp>(type, input);
}

mlir::SymbolRefAttr LinalgBuilder::declareGlobal(core::StateOp state) {
  mlir::SymbolRefAttr &symbol = globals[state.getName()];
  if (symbol)
    return symbol;
  std::string name = format("state{}", globals.size() - 1);
  while (module.lookupSymbol(name))
    name += "_";
  mlir::OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPoint(function);
  auto global = make<mlir::ml_program::GlobalOp>(name, convert(state.getType()), /*isMutable=*/true,
                                                 getData(state.getInitial()),
                                                 builder.getStringAttr("private"));
  describeWeight(global, state.getInitial());
  if (state.getName() == randomStateName && !module->hasAttr(seedsItselfAttrName))
    global->setAttr(randomAttrName, builder.getUnitAttr());
  return symbol = mlir::SymbolRefAttr::get(global);
}

Value LinalgBuilder::loadState(core::StateOp state) {
  return make<mlir::ml_program::GlobalLoadOp>(convert(state.getType()), declareGlobal(state));
}

void LinalgBuilder::storeState(core::StateOp state, Value value) {
  make<mlir::ml_program::GlobalStoreOp>(declareGlobal(state), value);
}

ValueRange LinalgBuilder::makeBranch(Value condition, mlir::TypeRange types, BodyBuilder ifTrue,
                                     BodyBuilder ifFalse) {
  auto op = make<scf::IfOp>(types, condition, /*addThenBlock=*/false, /*addElseBlock=*/false);
  mlir::OpBuilder::InsertionGuard guard(builder);
  builder.createBlock(&op.getThenRegion());
  make<scf::YieldOp>(ifTrue({}));
  builder.createBlock(&op.getElseRegion());
  make<scf::YieldOp>(ifFalse({}));
  return op.getResults();
}

ValueRange LinalgBuilder::makeLoop(ValueRange initial, llvm::function_ref<Value(ValueRange)> goesOn,
                                   BodyBuilder body) {
  // MLIR hands the callbacks this very builder, moved into the regions.
  return make<scf::WhileOp>(
             initial.getTypes(), initial,
             [&](mlir::OpBuilder &, mlir::Location, ValueRange carried) {
               make<scf::ConditionOp>(goesOn(carried), carried);
             },
             [&](mlir::OpBuilder &, mlir::Location, ValueRange carried) {
               make<scf::YieldOp>(body(carried));
             })
      .getResults();
}

Operation *LinalgBuilder::makeLiteral(mlir::ElementsAttr data, TensorType) {
  return make<arith::ConstantOp>(mlir::cast<mlir::TypedAttr>(data));
}

llvm::SmallVector<mlir::OpFoldResult>
LinalgBuilder::evaluateAll(llvm::ArrayRef<SymInt> expressions) {
  return llvm::map_to_vector(expressions, [&](SymInt one) -> mlir::OpFoldResult {
    if (one.isConstant())
      return builder.getIndexAttr(one.getConstantTerm());
    return evaluate(one);
  });
}

Value LinalgBuilder::makeScalar(DType dtype, uint64_t bits) {
  Type type = getElementType(dtype);
  llvm::APInt value(type.getIntOrFloatBitWidth(), bits, /*isSigned=*/false, /*implicitTrunc=*/true);
  if (auto real = mlir::dyn_cast<mlir::FloatType>(type))
    return make<arith::ConstantFloatOp>(real, llvm::APFloat(real.getFloatSemantics(), value));
  return make<arith::ConstantOp>(builder.getIntegerAttr(type, value));
}

Value LinalgBuilder::makeEmpty(TensorType type) {
  return make<tensor::EmptyOp>(evaluateAll(type.getSizes()), getElementType(type.getDType()));
}

Value LinalgBuilder::makeFilled(TensorType type, Value element) {
  return make<linalg::FillOp>(element, makeEmpty(type)).getResult(0);
}

Value LinalgBuilder::makeGeneric(ValueRange inputs, Value output,
                                 llvm::ArrayRef<mlir::AffineMap> maps, ElementBuilder body) {
  using enum mlir::utils::IteratorType;
  llvm::SmallVector<mlir::utils::IteratorType> kinds;
  for (unsigned loop = 0; loop < maps.back().getNumDims(); ++loop)
    kinds.push_back(maps.back().isFunctionOfDim(loop) ? parallel : reduction);
  return make<linalg::GenericOp>(output.getType(), inputs, output, maps, kinds,
                                 [&](mlir::OpBuilder &, mlir::Location, ValueRange elements) {
                                   make<linalg::YieldOp>(body(elements));
                                 })
      .getResult(0);
}

Value LinalgBuilder::makeElementwise(TensorType type, ValueRange inputs, ElementBuilder body) {
  llvm::SmallVector<mlir::AffineMap> maps;
  for (Value input : inputs) {
    llvm::ArrayRef<int64_t> sizes = mlir::cast<mlir::ShapedType>(input.getType()).getShape();
    llvm::SmallVector<mlir::AffineExpr> indices;
    for (int64_t loop = type.getRank() - sizes.size(); int64_t size : sizes) {
      bool repeats = size == 1 && type.getSizes()[loop] != 1;
      indices.push_back(repeats ? builder.getAffineConstantExpr(0)
                                : builder.getAffineDimExpr(loop));
      ++loop;
    }
    maps.push_back(mlir::AffineMap::get(type.getRank(), 0, indices, builder.getContext()));
  }
  maps.push_back(builder.getMultiDimIdentityMap(type.getRank()));
  return makeGeneric(inputs, makeEmpty(type), maps, body);
}

Values LinalgBuilder::getIndices(int64_t first, int64_t end) {
  Values indices;
  for (int64_t loop = first; loop < end; ++loop)
    indices.push_back(make<linalg::IndexOp>(loop));
  return indices;
}

Value LinalgBuilder::reshape(Value input, TensorType from, TensorType to) {
  if (from.getElementCount() == 0 || to.getElementCount() == 0)
    return makeEmpty(to);
  if (from.getRank() == 0 || to.getRank() == 0) {
    Type ones = convert(to.with(Shape(from.getRank() + to.getRank(), 1)));
    if (from.getRank() > 0)
      return make<tensor::CollapseShapeOp>(convert(to), recast(input, ones), AxisGroups());
    return to.getRank() == 0
               ? input
               : recast(make<tensor::ExpandShapeOp>(ones, input, AxisGroups()), convert(to));
  }
  auto [merged, split] = groupAxes(from.getShape(), to.getShape());
  if (merged.size() < from.getRank())
    input = make<tensor::CollapseShapeOp>(input, merged);
  auto result = mlir::cast<mlir::RankedTensorType>(convert(to));
  if (split.size() == to.getRank())
    return recast(input, result);
  input = recast(input, tensor::CollapseShapeOp::inferCollapsedType(result, split));
  return make<tensor::ExpandShapeOp>(result, input, split, evaluateAll(to.getSizes()));
}
