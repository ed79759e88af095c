#include "ByteSigns.h"

#include "Cpu/Matmul/DotProducts.h"
#include "Cpu/Matmul/MultiplyInstruction.h"
#include "rushlight/Core/Analysis.h"

#include "llvm/ADT/MapVector.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;

static constexpr int64_t signBit = 128;

namespace {
class SignMatcher {
public:
  explicit SignMatcher(mlir::Block &body)
      : builder(body.getParent()->getLoc(), &body, body.end()) {}

  /// Gives operand `number` the other signedness.
  void flipOperand(MatmulOp matmul, unsigned number) {
    builder.setLoc(matmul.getLoc());
    Value flipped = flip(matmul->getOperand(number));
    matmul->setOperand(number, flipped);

    // Each element has grown by 128 if it is now unsigned, and else shrunk.
    builder.setInsertionPointAfter(matmul);
    Value other = matmul->getOperand(1 - number);
    int64_t rank = matmul.getType().getRank(), depthAxis = rank - 2 + number;
    Shape sizes = getTensorType(other).getShape(), kept = sizes;
    sizes.erase(sizes.begin() + depthAxis);
    kept[depthAxis] = 1;
    Value wide = CastOp::create(builder, getTensorType(other).with(DType::I32), other);
    Value sums = ReduceOp::create(builder, matmul.getType().with(sizes), Combiner::Sum, wide,
                                  llvm::ArrayRef(depthAxis));
    Value excess = MapOp::create(builder, MapKind::Mul, {sums, makeSignBits(getTensorType(sums))});
    bool hasGrown = getTensorType(flipped).getDType() == DType::U8;
    auto result = MapOp::create(builder, hasGrown ? MapKind::Sub : MapKind::Add,
                                {matmul, spread(excess, kept, matmul.getType())});
    matmul.getResult().replaceAllUsesExcept(result, result);
  }

  /// Has all other readers of computed bytes undo the flip, so that only one form is stored.
  void shareFlips(const llvm::DenseSet<Value> &loadTimeValues) {
    for (auto [bytes, flipped] : flips) {
      if (!bytes.getDefiningOp() || isView(bytes.getDefiningOp()) || loadTimeValues.contains(bytes))
        continue;
      builder.setInsertionPointAfterValue(flipped);
      Value restored = flipElements(flipped);
      restored.getDefiningOp()->setDiscardableAttr(recomputedAttrName, builder.getUnitAttr());
      bytes.replaceUsesWithIf(restored, [&](mlir::OpOperand &use) {
        return restored.getDefiningOp()->isBeforeInBlock(use.getOwner());
      });
    }
  }

private:
  static TensorType getFlippedType(Value bytes) {
    TensorType type = getTensorType(bytes);
    return type.with(type.getDType() == DType::U8 ? DType::I8 : DType::U8);
  }

  Value flipElements(Value bytes) {
    Value same = CastOp::create(builder, getFlippedType(bytes), bytes);
    return MapOp::create(builder, MapKind::Xor, {same, makeSignBits(getFlippedType(bytes))});
  }

  /// It goes below views and padding, so that it fuses into what makes the bytes.
  Value flip(Value bytes) {
    if (Value known = flips.lookup(bytes))
      return known;
    mlir::Operation *op = bytes.getDefiningOp();
    auto insert = llvm::dyn_cast_if_present<InsertOp>(op);
    if (isView(op) || llvm::isa_and_present<MaterializeOp>(op) ||
        (insert && findPaddingValue(insert))) {
      auto operands = llvm::map_to_vector(op->getOperands(), [&](Value own) { return flip(own); });
      builder.setInsertionPointAfter(op);
      mlir::Operation *copy = builder.clone(*op);
      copy->setOperands(operands);
      copy->getResult(0).setType(getFlippedType(bytes));
      return flips[bytes] = copy->getResult(0);
    }
    builder.setInsertionPointAfterValue(bytes);
    return flips[bytes] = flipElements(bytes);
  }

  Value spread(Value value, const Shape &own, TensorType type) {
    return BroadcastOp::create(builder, type, ReshapeOp::create(builder, type.with(own), value));
  }

  Value makeSignBits(TensorType type) {
    return spread(ConstantOp::create(builder, type.with(Shape()), signBit),
                  Shape(type.getRank(), 1), type);
  }

  mlir::ImplicitLocOpBuilder builder;
  llvm::MapVector<Value, Value> flips;
};
} // namespace

void codegen::matchByteSigns(mlir::Block &body, const Target &target) {
  auto matmuls = llvm::filter_to_vector(body.getOps<MatmulOp>(), [](MatmulOp matmul) {
    return getByteSize(matmul.getLhs().getType().getDType()) == 1 &&
           matmul.getType().getDType() == DType::I32 && !matmul.isPacked();
  });
  std::optional<DType> leftType = MultiplyInstruction::getLeftByteType(target);
  if (matmuls.empty() || (!leftType && !target.has("i8mm")))
    return;
  llvm::DenseSet<Value> loadTimeValues = findLoadTimeValues(body);
  SignMatcher matcher(body);
  for (MatmulOp matmul : matmuls) {
    // A few rows do not repay a further pass over the right operand on each call.
    SymInt rows = matmul.getType().getSizes().end()[-2];
    if (!loadTimeValues.contains(matmul.getRhs()) && (rows <= maxDotProductRows).isTrue())
      continue;
    if (matmul.getRhs().getType().getDType() == DType::U8)
      matcher.flipOperand(matmul, 1);
    if (leftType && matmul.getLhs().getType().getDType() != leftType)
      matcher.flipOperand(matmul, 0);
  }
  matcher.shareFlips(loadTimeValues);
}
