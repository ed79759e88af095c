/// CudaEmitter's loads and stores, which are as wide as their provable alignment allows.
#include "CudaEmitter.h"
#include "rushlight/Support/Polynomial.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
namespace LLVM = mlir::LLVM;
namespace vector = mlir::vector;
using mlir::Type;
using mlir::Value;

static constexpr int64_t maxKnownDivisor = 256;

int64_t ptx::getPowerOfTwoDivisor(SymInt value) {
  uint64_t bits = maxKnownDivisor;
  for (const sym::Term &term : sym::toTerms(value)) {
    uint64_t multiple = term.coefficient;
    for (const sym::Atom *atom : term.factors)
      if (atom->kind == sym::Atom::Min || atom->kind == sym::Atom::Max)
        multiple *= std::min(getPowerOfTwoDivisor(atom->lhs), getPowerOfTwoDivisor(atom->rhs));
    bits |= multiple;
  }
  return bits & -bits;
}

static int64_t advanceAlignment(int64_t alignment, DType dtype, SymInt position) {
  return std::min(alignment, getPowerOfTwoDivisor(position) * getByteSize(dtype));
}

int64_t CudaEmitter::getAlignment(size_t pointer, DType dtype, SymInt position) const {
  return advanceAlignment(getAlignment(pointer), dtype, position);
}

int64_t CudaEmitter::getAlignment(Value address) const { return alignments.lookup_or(address, 1); }

Value CudaEmitter::getAddress(Value pointer, DType dtype, SymInt position) {
  Value address = pointer;
  // The constant comes last, so that it becomes part of the instruction.
  SymInt fixed = position.getConstantTerm();
  for (SymInt part : {position - fixed, fixed})
    if (part != 0)
      address = make<LLVM::GEPOp>(pointer.getType(), getStorageType(dtype), address,
                                  mlir::ValueRange(evaluate(part)));
  if (position != 0)
    assumeAligned(address, advanceAlignment(getAlignment(pointer), dtype, position));
  if (readOnly.contains(pointer))
    readOnly.insert(address);
  return address;
}

Point CudaEmitter::mask(Point point, SymBool condition) {
  if (!condition.isTrue())
    point.lanes.count = point.lanes.count * let(condition.asInt(), 1);
  return point;
}

namespace {
/// Neighbouring lanes that one instruction moves.
struct Piece {
  int64_t first, count;
  SymInt position;
  unsigned alignment;
  /// Small elements travel as whole words, so that nothing but the access is conditional.
  Type type;
};

/// Neighbouring lanes that are in use together.
struct Group {
  SymBool isUsed;
  llvm::SmallVector<Piece> pieces;
};
} // namespace

static Shape getLanePositions(CudaEmitter &emitter, SymInt position, const Lanes &lanes) {
  if (!emitter.isVector(position))
    return {position};
  // An index that is data has a value for each lane.
  llvm::SmallVector<std::pair<SymInt, Value>> indices;
  for (SymInt symbol : position.getSymbols())
    if (symbol != lanes.getLane() && emitter.isVector(symbol))
      indices.emplace_back(symbol, emitter.evaluate(symbol));
  Shape positions;
  for (int64_t lane = 0; lane < lanes.width; ++lane) {
    SymInt own = position.substitute(lanes.getLane(), lane);
    for (auto [symbol, all] : indices)
      own = own.substitute(
          symbol, emitter.name(emitter.make<vector::ExtractOp>(all, lane), symbol.getRange().max));
    positions.push_back(own);
  }
  return positions;
}

static Type getPieceType(Type element, int64_t count) {
  constexpr int64_t wordBits = 32;
  int64_t bits = element.getIntOrFloatBitWidth();
  if (count == 1 || bits >= wordBits)
    return count == 1 ? element : mlir::VectorType::get(count, element);
  if (count * bits <= wordBits)
    return mlir::IntegerType::get(element.getContext(), count * bits);
  return getPieceType(mlir::IntegerType::get(element.getContext(), wordBits),
                      count * bits / wordBits);
}

static llvm::SmallVector<Group> planAccess(const Shape &positions, const Lanes &lanes,
                                           int64_t pointerAlignment, DType dtype, Type element) {
  int64_t width = positions.size(), bytes = getByteSize(dtype);
  int64_t groupSize = lanes.isFull() ? width : std::gcd(width, getPowerOfTwoDivisor(lanes.count));
  llvm::SmallVector<Group> groups;
  for (int64_t lane = 0; lane < width;) {
    if (lane % groupSize == 0)
      groups.push_back({lanes.count > lane});
    int64_t alignment = std::clamp(advanceAlignment(pointerAlignment, dtype, positions[lane]),
                                   bytes, maxAccessBytes);
    int64_t most = std::min(alignment / bytes, groupSize - lane % groupSize), run = 1;
    while (run < most && positions[lane + run] == positions[lane] + run)
      ++run;
    int64_t count = llvm::bit_floor(uint64_t(run));
    groups.back().pieces.push_back(
        {lane, count, positions[lane], unsigned(alignment), getPieceType(element, count)});
    lane += count;
  }
  return groups;
}

static Value reinterpret(CodeBuilder &builder, Value value, Type type) {
  return value.getType() == type ? value : builder.make<LLVM::BitcastOp>(type, value);
}

Value CudaEmitter::loadStored(Value pointer, DType dtype, SymInt position, const Lanes &lanes) {
  Type element = getStorageType(dtype);
  Shape positions = getLanePositions(*this, position, lanes);
  Values elements;
  for (const Group &group : planAccess(positions, lanes, getAlignment(pointer), dtype, element)) {
    auto read = [&](const Piece &piece) {
      return make<LLVM::LoadOp>(piece.type, getAddress(pointer, dtype, piece.position),
                                piece.alignment, /*isVolatile=*/false, /*isNonTemporal=*/false,
                                /*isInvariant=*/readOnly.contains(pointer));
    };
    auto readAll = [&]() -> Values { return llvm::map_to_vector(group.pieces, read); };
    auto getZero = [&](const Piece &piece) { return constant(piece.type, 0); };
    Values loaded = group.isUsed.isTrue()
                        ? readAll()
                        : choose(group.isUsed, readAll, llvm::map_to_vector(group.pieces, getZero));
    for (auto [piece, value] : llvm::zip(group.pieces, loaded))
      if (piece.count == 1)
        elements.push_back(value);
      else
        llvm::append_range(
            elements,
            unpack(reinterpret(*this, value, mlir::VectorType::get(piece.count, element))));
  }
  return pack(elements);
}

void CudaEmitter::storeStored(Value value, Value pointer, DType dtype, SymInt position,
                              const Lanes &lanes) {
  Shape positions = getLanePositions(*this, position, lanes);
  Values elements = unpack(splat(value, positions.size()));
  for (const Group &group :
       planAccess(positions, lanes, getAlignment(pointer), dtype, getStorageType(dtype)))
    when(group.isUsed, [&] {
      for (const Piece &piece : group.pieces) {
        Value own = pack(llvm::ArrayRef(elements).slice(piece.first, piece.count));
        LLVM::StoreOp::create(*this, reinterpret(*this, own, piece.type),
                              getAddress(pointer, dtype, piece.position), piece.alignment);
      }
    });
}
