#include "Requantization.h"

#include "KnownValues.h"
#include "rushlight/Core/Analysis.h"

using namespace rushlight;
using namespace rushlight::core;
using enum MapKind;
using mlir::Value;

/// Enough for zero points, scales, a bias and a residual.
static constexpr int maxTermDepth = 8;

/// The sum, difference or product that is behind `value`, and that nothing else needs.
static MapOp findOwnMap(Value value) {
  for (; value.hasOneUse(); value = value.getDefiningOp()->getOperand(0))
    if (!llvm::isa_and_present<ReshapeOp, PermuteOp>(value.getDefiningOp())) {
      auto map = value.getDefiningOp<MapOp>();
      return map && llvm::is_contained({Add, Sub, Mul}, map.getKind()) ? map : nullptr;
    }
  return nullptr;
}

static bool isRepeated(Value value) {
  Viewed viewed{value};
  viewed.skipViews();
  return llvm::any_of(viewed.views, llvm::IsaPred<BroadcastOp>);
}

static bool readsBytes(mlir::Operation *product) {
  Value left = product->getOperand(0);
  if (auto cast = left.getDefiningOp<CastOp>(); cast && isFloat(cast.getType().getDType()))
    left = cast.getInput();
  return isByte(getTensorType(left).getDType());
}

static bool followsFromByteProduct(Value value, int depth) {
  mlir::Operation *op = skipViews(value).getDefiningOp();
  if (llvm::isa_and_present<MatmulOp, ConvolutionOp>(op))
    return readsBytes(op);
  if (auto cast = llvm::dyn_cast_if_present<CastOp>(op))
    return cast.getInput().getType().getDType() == DType::I32 &&
           followsFromByteProduct(cast.getInput(), depth);
  MapOp map = depth > 0 ? findOwnMap(value) : nullptr;
  return map && llvm::any_of(map.getInputs(),
                             [&](Value input) { return followsFromByteProduct(input, depth - 1); });
}

/// A kernel has one product. Codes that come from another should reach it through memory, or else
/// fusion would store four times as many bytes of sums.
static void storeResidualCodes(Value centered) {
  if (auto shift = centered.getDefiningOp<MapOp>(); shift && shift.getKind() == Sub)
    centered = shift.getInputs().front();
  auto widening = centered.getDefiningOp<CastOp>();
  Value codes = widening ? widening.getInput() : Value();
  if (!codes || !isByte(getTensorType(codes).getDType()) || !codes.hasOneUse() ||
      !codes.getDefiningOp<CastOp>())
    return;
  TensorBuilder builder(widening);
  widening.getInputMutable().set(MaterializeOp::create(builder, codes));
}

static Value scale(TensorBuilder &builder, Value value, double factor, int depth) {
  TensorType type = getTensorType(value);
  if (std::optional<double> constant = findConstant(value))
    return builder.fill(type, *constant * factor);
  Viewed viewed{value};
  viewed.skipViews();
  if (isRepeated(value))
    return builder.applyViews({builder.map(Mul, viewed.source, factor), viewed.views});
  MapOp map = depth > 0 ? findOwnMap(value) : nullptr;
  if (!map)
    return builder.map(Mul, value, factor);

  Value lhs = map.getInputs().front(), rhs = map.getInputs().back();
  if (map.getKind() == Mul) {
    if (isRepeated(lhs))
      std::swap(lhs, rhs);
    storeResidualCodes(lhs);
    viewed.source = builder.map(Mul, lhs, scale(builder, rhs, factor, /*depth=*/0));
  } else {
    lhs = scale(builder, lhs, factor, depth - 1);
    viewed.source = builder.contract(map.getKind(), lhs, scale(builder, rhs, factor, depth - 1));
  }
  return builder.applyViews(viewed);
}

Value core::foldIntoScales(TensorBuilder &builder, Value value, double factor) {
  return followsFromByteProduct(value, maxTermDepth) ? scale(builder, value, factor, maxTermDepth)
                                                     : Value();
}
