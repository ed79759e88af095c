/// The typing rule of each op.
#include "Products.h"
#include "rushlight/Core/CoreDialect.h"

#include "mlir/IR/DialectResourceBlobManager.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::LogicalResult;

static LogicalResult expect(mlir::Operation *op, bool condition, llvm::StringRef rule) {
  return condition ? mlir::success() : op->emitOpError("expects ") << rule;
}

static bool hasSameDType(mlir::Value lhs, mlir::Value rhs) {
  return getTensorType(lhs).getDType() == getTensorType(rhs).getDType();
}

static bool isStatic(TensorType type) {
  return llvm::all_of(type.getSizes(), [](SymInt size) { return size.isConstant(); });
}

LogicalResult ConstantOp::verify() {
  return expect(*this, getType().getRank() == 0 && !isComplex(getType().getDType()),
                "a real result of rank 0");
}

LogicalResult SizeOp::verify() {
  return expect(*this, getType().getRank() == 0 && getType().getDType() == DType::I64,
                "an i64 of rank 0");
}

LogicalResult IotaOp::verify() {
  return expect(*this, getType().getRank() == 1 && getType().getDType() == DType::I64,
                "an i64 of rank 1");
}

LogicalResult LiteralOp::verify() {
  int64_t count = getData().getNumElements();
  auto resource = mlir::dyn_cast<mlir::DenseResourceElementsAttr>(getData());
  bool hasData = resource ? int64_t(resource.getData().size()) == count
                          : mlir::isa<mlir::DenseElementsAttr>(getData());
  return expect(*this,
                hasData && getData().getElementType().isInteger(8) &&
                    getType().getByteCount() == count,
                "one i8 for each byte of the result");
}

LogicalResult WeightOp::verify() { return expect(*this, isStatic(getType()), "static sizes"); }

LogicalResult MapOp::verify() {
  if (int(getInputs().size()) != getArity(getKind()))
    return emitOpError("expects ") << getArity(getKind()) << " operands";
  TensorType type = getTensorType(getInputs().back());
  for (auto [index, input] : llvm::enumerate(getInputs()))
    if (input.getType() != (getKind() == MapKind::Select && !index ? type.with(DType::Bool) : type))
      return emitOpError("expects operands of one type");
  std::optional<DType> result = getResultType(getKind(), type.getDType());
  if (!result || getType() != type.with(*result))
    return emitOpError() << toString(getKind()) << " cannot take " << type << " to " << getType();
  return mlir::success();
}

LogicalResult CastOp::verify() {
  TensorType input = getInput().getType();
  return expect(*this,
                input.getSizes() == getType().getSizes() && !isComplex(input.getDType()) &&
                    !isComplex(getType().getDType()),
                "real tensors of equal sizes");
}

LogicalResult GuardOp::verify() {
  return expect(*this,
                isInteger(getType().getDType()) && getInput().getType() == getType() &&
                    getValid().getType() == getType().with(DType::Bool),
                "integers and bools of equal sizes");
}

LogicalResult ReshapeOp::verify() {
  SymBool isEqual = eq(getInput().getType().getElementCount(), getType().getElementCount());
  return expect(*this, hasSameDType(getInput(), *this) && !isEqual.isFalse(), "the same elements");
}

LogicalResult BroadcastOp::verify() {
  TensorType input = getInput().getType();
  bool fits = hasSameDType(getInput(), *this) && input.getRank() == getType().getRank();
  for (auto [from, to] : llvm::zip(input.getSizes(), getType().getSizes()))
    fits &= !(eq(from, 1) || eq(from, to)).isFalse();
  return expect(*this, fits, "one rank and dtype, and sizes that are 1 or equal");
}

LogicalResult PermuteOp::verify() {
  TensorType input = getInput().getType();
  auto axes = llvm::to_vector(llvm::seq(input.getRank()));
  bool fits = std::ranges::is_permutation(getOrder(), axes) && hasSameDType(getInput(), *this) &&
              getType().getRank() == input.getRank();
  for (auto [axis, size] : llvm::zip(getOrder(), getType().getSizes()))
    fits = fits && input.getSizes()[axis] == size;
  return expect(*this, fits, "a permutation of the input's axes");
}

template <typename Op>
static LogicalResult verifySlice(Op op, mlir::Value whole, mlir::Value part) {
  size_t rank = getTensorType(whole).getRank();
  return expect(op,
                hasSameDType(whole, part) && getTensorType(part).getRank() == rank &&
                    op.getStarts().size() == rank && op.getSteps().size() == rank,
                "one rank and dtype, and a start and a step for each axis");
}

LogicalResult SliceOp::verify() { return verifySlice(*this, getInput(), *this); }

LogicalResult InsertOp::verify() {
  if (getTarget().getType() != getType())
    return emitOpError("expects the target's type");
  return verifySlice(*this, getTarget(), getUpdate());
}

LogicalResult StridedOp::verify() {
  return expect(*this,
                hasSameDType(getInput(), *this) && getStrides().size() == getType().getRank(),
                "one dtype, and a stride for each axis");
}

LogicalResult BitcastOp::verify() {
  return expect(*this, !eq(getInput().getType().getByteCount(), getType().getByteCount()).isFalse(),
                "the same number of bytes");
}

LogicalResult TransferOp::verify() {
  return expect(*this, getInput().getType() == getType(), "the input's type");
}

LogicalResult StateOp::verify() {
  return expect(*this,
                hasSameDType(getInitial(), *this) && isStatic(getInitial().getType()) &&
                    getInitial().getType().getRank() == getType().getRank(),
                "a static initial value of its rank and dtype");
}

/// Whether indexing `whole` gives `part`.
static bool isIndexed(TensorType whole, mlir::ValueRange indices, TensorType part) {
  if (indices.empty() || int64_t(indices.size()) > whole.getRank() ||
      !llvm::all_equal(indices.getTypes()) || getTensorType(indices[0]).getDType() != DType::I64)
    return false;
  Shape sizes = getTensorType(indices[0]).getShape();
  llvm::append_range(sizes, whole.getSizes().drop_front(indices.size()));
  return whole.with(sizes) == part;
}

LogicalResult GatherOp::verify() {
  return expect(*this, isIndexed(getInput().getType(), getIndices(), getType()),
                "i64 indices of equal sizes, which lead the result's");
}

LogicalResult ScatterOp::verify() {
  return expect(*this,
                getTarget().getType() == getType() &&
                    accepts(getCombiner(), getType().getDType()) &&
                    isIndexed(getType(), getIndices(), getUpdate().getType()),
                "i64 indices of equal sizes, which lead the update's, and a dtype that combines");
}

static bool canAccumulate(Combiner combiner, TensorType type) {
  return combiner != Combiner::Replace && accepts(combiner, type.getDType());
}

LogicalResult ReduceOp::verify() {
  TensorType input = getInput().getType();
  Shape kept;
  for (auto [axis, size] : llvm::enumerate(input.getSizes()))
    if (!llvm::is_contained(getAxes(), axis))
      kept.push_back(size);
  return expect(*this,
                llvm::is_sorted(getAxes()) && kept.size() + getAxes().size() == input.getRank() &&
                    input.with(kept) == getType() && canAccumulate(getCombiner(), input),
                "ascending axes that the result lacks, and a dtype that combines");
}

LogicalResult ScanOp::verify() {
  return expect(*this,
                getInput().getType() == getType() && getAxis() < uint64_t(getType().getRank()) &&
                    canAccumulate(getCombiner(), getType()),
                "an axis of the input, and a dtype that combines");
}

LogicalResult SortOp::verify() {
  TensorType keys = getKeys().getType();
  return expect(*this,
                (keys.getDType() == DType::I32 || keys.getDType() == DType::I64) &&
                    getType().getDType() == DType::I64 && keys.getRank() > 0 &&
                    keys.getRank() == getType().getRank() &&
                    keys.getSizes().drop_back() == getType().getSizes().drop_back(),
                "i32 or i64 keys, and an i64 result that differs only in its last size");
}

LogicalResult FourierOp::verify() {
  TensorType input = getInput().getType(), result = getType();
  DType component = getComponentType(input.getDType());
  return expect(*this,
                (component == DType::F32 || component == DType::F64) &&
                    component == getComponentType(result.getDType()) && input.getRank() == 3 &&
                    result.getRank() == 3 && input.getSizes()[0] == result.getSizes()[0] &&
                    input.getSizes()[2] == result.getSizes()[2],
                "tensors of rank 3 and one precision, which differ only in their middle size");
}

LogicalResult MatmulOp::verify() {
  TensorType lhs = getLhs().getType(), rhs = getRhs().getType();
  int64_t rank = getType().getRank();
  DType dtype = getType().getDType();
  if (rank < 2 || lhs.getRank() != rank ||
      (isPacked() ? rhs.getRank() < rank : rhs.getRank() != rank) ||
      !canSumProducts(lhs.getDType(), rhs.getDType(), dtype))
    return emitOpError("expects operands of one rank and one numeric compute type");
  llvm::ArrayRef<SymInt> sizes = getType().getSizes();
  bool fits = lhs.getSizes().drop_back() == sizes.drop_back();
  if (!isPacked())
    fits &= rhs.getSizes().drop_back(2) == sizes.drop_back(2) &&
            rhs.getSizes().end()[-2] == lhs.getSizes().back() &&
            rhs.getSizes().back() == sizes.back();
  return expect(*this, fits, "[batch..., m, k] by [batch..., k, n] giving [batch..., m, n]");
}

LogicalResult DequantizeOp::verify() {
  if (getCodes().getType() != getType() || getFormat().size < 1 ||
      getFormat().hasOffset != bool(getOffsets()))
    return emitOpError("expects codes of the result's type, and a format that fits its operands");
  Shape sizes = getType().getShape();
  if (sizes.size() >= 2)
    sizes.end()[-2] = floorDiv(sizes.end()[-2], getFormat().size);
  auto isPerBlock = [&](mlir::Type type) { return type == getType().with(sizes); };
  return expect(*this, llvm::all_of(getOperands().drop_front().getTypes(), isPerBlock),
                "a scale and an offset for each block");
}

LogicalResult MaterializeOp::verify() {
  return expect(*this, getInput().getType() == getType(), "a result of its operand's type");
}

LogicalResult PackOp::verify() {
  TensorType input = getInput().getType();
  int64_t batchRank = input.getRank() - 2;
  return expect(*this,
                batchRank >= 0 && getType().getRank() >= input.getRank() &&
                    hasSameDType(getInput(), *this) &&
                    getType().getSizes().take_front(batchRank) == input.getSizes().drop_back(2),
                "matrices, and a result with their dtype and batch axes");
}

LogicalResult KernelOp::verify() {
  struct Layout {
    size_t bodies, leastParallel, inner;
  };
  // A convolution may have a packed operand, of any rank, after its two others.
  size_t inner = getInner().size(), operandAxes = 2 * getParallel().size();
  Layout convolution = inner > operandAxes ? Layout{4, 3, inner} : Layout{3, 3, operandAxes};
  std::array<Layout, 7> layouts = {
      {{1, 0, inner}, {3, 2, 1}, {1, 1, 1}, {5, 2, 2}, {1, 1, 1}, {2, 3, 2}, convolution}};
  Layout layout = layouts[size_t(getForm())];
  auto countAccumulations = [](mlir::Region &body) {
    return llvm::range_size(body.getOps<AccumulateOp>());
  };
  if (getSoftmax() && !(getForm() == KernelForm::Attention && getBodies().size() == layout.bodies &&
                        countAccumulations(getBodies()[2]) == 2))
    return emitOpError("expects a softmax only in attention, with two accumulations");
  return expect(*this,
                core::getName(getForm()) == getFormName() && getBodies().size() == layout.bodies &&
                    getParallel().size() >= layout.leastParallel &&
                    getInner().size() == layout.inner,
                "a known form, with its axes and bodies");
}
