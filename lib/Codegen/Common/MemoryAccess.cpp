/// CodeBuilder's loads and stores, which pick the cheapest access that a position allows.
#include "CodeBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace rushlight;
using namespace rushlight::codegen;
namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
using mlir::Type;
using mlir::Value;

/// Tensors in files and behind bitcasts need not be aligned, and no CPU of ours minds.
static constexpr unsigned alignment = 1;

/// Up to this stride, that of the taps of a 3x3 kernel, one wide access and a shuffle beat a
/// gather.
static constexpr int64_t maxShuffledStride = 9;
/// A wider access takes too long to compile.
static constexpr int64_t maxShuffledElements = 256;

Type CodeBuilder::getPointerType() { return LLVM::LLVMPointerType::get(getContext()); }

Type CodeBuilder::getStorageType(DType dtype) {
  return dtype == DType::Bool ? getI8Type() : getElementType(dtype);
}

Value CodeBuilder::getAddress(Value pointer, DType dtype, SymInt position) {
  if (position == 0)
    return pointer;
  Value offset = evaluate(position);
  return make<LLVM::GEPOp>(getTypeLike(offset, getPointerType()), getStorageType(dtype), pointer,
                           mlir::ValueRange(offset));
}

std::optional<SymInt> CodeBuilder::getLaneStride(SymInt position, const Lanes &lanes) {
  SymInt lane = lanes.getLane(), first = position.substitute(lane, 0);
  SymInt stride = position.substitute(lane, 1) - first;
  if (isVector(first) || isVector(stride) || position != first + stride * lane)
    return std::nullopt;
  return stride;
}

Value CodeBuilder::loadStored(Value pointer, DType dtype, SymInt position, const Lanes &lanes) {
  if (isVector(position))
    return loadVector(pointer, dtype, position, lanes);
  return make<LLVM::LoadOp>(getStorageType(dtype), getAddress(pointer, dtype, position), alignment);
}

Value CodeBuilder::load(Value pointer, DType dtype, SymInt position, const Lanes &lanes) {
  Value stored = loadStored(pointer, dtype, position, lanes);
  if (dtype != DType::Bool)
    return stored;
  return make<arith::CmpIOp>(arith::CmpIPredicate::ne, stored, integer(stored.getType(), 0));
}

Value CodeBuilder::loadContiguous(Value address, DType dtype, const Lanes &lanes) {
  auto type = mlir::VectorType::get(lanes.width, getStorageType(dtype));
  if (lanes.isFull())
    return make<LLVM::LoadOp>(type, address, alignment);
  return make<LLVM::MaskedLoadOp>(type, address, getMask(lanes), constant(type, 0), alignment);
}

Value CodeBuilder::gather(Value pointer, DType dtype, SymInt position, const Lanes &lanes) {
  auto type = mlir::VectorType::get(lanes.width, getStorageType(dtype));
  if (std::optional<int64_t> count = lanes.count.getConstant();
      count && *count <= maxLoadsForGather) {
    Value offsets = evaluate(position), result = constant(type, 0);
    for (int64_t lane = 0; lane < *count; ++lane) {
      SymInt offset = name(make<mlir::vector::ExtractOp>(offsets, lane));
      Value element =
          make<LLVM::LoadOp>(type.getElementType(), getAddress(pointer, dtype, offset), alignment);
      result = make<mlir::vector::InsertOp>(element, result, lane);
    }
    return result;
  }
  return make<LLVM::masked_gather>(type, getAddress(pointer, dtype, position), getMask(lanes),
                                   mlir::ValueRange(constant(type, 0)), alignment);
}

Value CodeBuilder::loadVector(Value pointer, DType dtype, SymInt position, const Lanes &lanes) {
  std::optional<SymInt> stride = getLaneStride(position, lanes);
  if (!stride)
    return gather(pointer, dtype, position, lanes);
  Value first = getAddress(pointer, dtype, position.substitute(lanes.getLane(), 0));
  if (*stride == 1)
    return loadContiguous(first, dtype, lanes);
  if (*stride == -1 && lanes.isFull()) {
    Value last = getAddress(pointer, dtype, position.substitute(lanes.getLane(), lanes.width - 1));
    Value reversed = loadContiguous(last, dtype, lanes);
    return make<mlir::vector::ShuffleOp>(reversed, reversed,
                                         llvm::to_vector(llvm::reverse(llvm::seq(lanes.width))));
  }

  Range range = stride->getRange();
  if (range.min == 0 && range.max == 1) {
    // An axis that may broadcast at run time: read one element or all, and then choose.
    SymInt count = where(SymBool::fromBit(*stride), lanes.count, 1);
    Value all = loadContiguous(first, dtype, {lanes.width, count});
    Value repeated =
        make<mlir::vector::ShuffleOp>(all, all, llvm::SmallVector<int64_t>(lanes.width, 0));
    return select(make<arith::TruncIOp>(getI1Type(), evaluate(*stride)), all, repeated);
  }
  if (!stride->isConstant() || range.min < 1 || range.min > maxShuffledStride ||
      range.min * lanes.width > maxShuffledElements)
    return gather(pointer, dtype, position, lanes);
  int64_t step = range.min;
  Value wide = loadContiguous(
      first, dtype,
      {int64_t(llvm::PowerOf2Ceil(lanes.width * step)), (lanes.count - 1) * step + 1});
  llvm::SmallVector<int64_t> picks;
  for (int64_t lane = 0; lane < lanes.width; ++lane)
    picks.push_back(lane * step);
  return make<mlir::vector::ShuffleOp>(wide, wide, picks);
}

void CodeBuilder::store(Value value, Value pointer, DType dtype, SymInt position,
                        const Lanes &lanes) {
  if (dtype == DType::Bool)
    value = make<arith::ExtUIOp>(getTypeLike(value, getI8Type()), value);
  storeStored(value, pointer, dtype, position, lanes);
}

void CodeBuilder::storeStored(Value value, Value pointer, DType dtype, SymInt position,
                              const Lanes &lanes) {
  if (isVector(position))
    storeVector(splat(value, lanes.width), pointer, dtype, position, lanes);
  else
    LLVM::StoreOp::create(*this, value, getAddress(pointer, dtype, position), alignment);
}

void CodeBuilder::storeVector(Value value, Value pointer, DType dtype, SymInt position,
                              const Lanes &lanes) {
  if (getLaneStride(position, lanes) != SymInt(1)) {
    LLVM::masked_scatter::create(*this, value, getAddress(pointer, dtype, position), getMask(lanes),
                                 alignment);
    return;
  }
  Value first = getAddress(pointer, dtype, position.substitute(lanes.getLane(), 0));
  if (lanes.isFull())
    LLVM::StoreOp::create(*this, value, first, alignment);
  else
    LLVM::MaskedStoreOp::create(*this, value, first, getMask(lanes), alignment);
}

void CodeBuilder::prefetch(Value address, int level) {
  LLVM::Prefetch::create(*this, address, /*rw=*/0, /*hint=*/level == 1 ? 3 : 2, /*cache=*/1);
}
