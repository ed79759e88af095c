/// CudaEmitter's control flow, its exchanges between threads, and its arithmetic.
#include "Common/Arithmetic.h"
#include "CudaEmitter.h"
#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
namespace scf = mlir::scf;
namespace vector = mlir::vector;
using mlir::Type;
using mlir::Value;

static constexpr int64_t allLanes = -1;

Values CudaEmitter::unpack(Value vector) {
  auto type = mlir::dyn_cast<mlir::VectorType>(vector.getType());
  if (!type)
    return {vector};
  return llvm::map_to_vector(llvm::seq(type.getNumElements()),
                             [&](int64_t lane) { return make<vector::ExtractOp>(vector, lane); });
}

Value CudaEmitter::pack(llvm::ArrayRef<Value> elements) {
  if (elements.size() == 1)
    return elements.front();
  Value vector =
      make<LLVM::PoisonOp>(mlir::VectorType::get(elements.size(), elements[0].getType()));
  for (auto [lane, element] : llvm::enumerate(elements))
    vector = make<vector::InsertOp>(element, vector, int64_t(lane));
  return vector;
}

Value CudaEmitter::test(SymBool condition) {
  return make<arith::TruncIOp>(getI1Type(), evaluate(condition.asInt()));
}

SymBool CudaEmitter::nameCondition(Value condition) {
  return SymBool::fromBit(name(make<arith::ExtUIOp>(getI64Type(), condition), 1));
}

Values CudaEmitter::choose(SymBool condition, llvm::function_ref<Values()> then,
                           const Values &otherwise) {
  if (condition.isTrue() || condition.isFalse())
    return condition.isTrue() ? then() : otherwise;
  auto op = scf::IfOp::create(*this, mlir::ValueRange(otherwise).getTypes(), test(condition),
                              /*addThenBlock=*/true, /*addElseBlock=*/true);
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  scf::YieldOp::create(*this, then());
  setInsertionPointToStart(op.elseBlock());
  scf::YieldOp::create(*this, otherwise);
  return op.getResults();
}

Values CudaEmitter::repeatWhile(const Values &initial,
                                llvm::function_ref<Value(const Values &)> holds,
                                llvm::function_ref<Values(const Values &)> body) {
  llvm::SmallVector<Type> types(mlir::ValueRange(initial).getTypes());
  auto op = scf::WhileOp::create(*this, types, initial);
  InsertionGuard guard(*this);
  auto enter = [&](mlir::Region &region) {
    llvm::SmallVector<mlir::Location> locations(types.size(), getLoc());
    mlir::Block *entry = createBlock(&region, {}, types, locations);
    return Values(entry->args_begin(), entry->args_end());
  };
  Values current = enter(op.getBefore());
  scf::ConditionOp::create(*this, holds(current), current);
  scf::YieldOp::create(*this, body(enter(op.getAfter())));
  return op.getResults();
}

/// Null for no result.
static Type joinTypes(CudaEmitter &emitter, mlir::TypeRange types) {
  if (types.size() <= 1)
    return types.empty() ? Type() : types.front();
  return LLVM::LLVMStructType::getLiteral(emitter.getContext(), llvm::to_vector(types));
}

static Values splitResults(CudaEmitter &emitter, mlir::Operation *call, int64_t count) {
  if (count <= 1)
    return call->getResults();
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t index) {
    return emitter.make<LLVM::ExtractValueOp>(call->getResult(0), index);
  });
}

Values CudaEmitter::callIntrinsic(llvm::StringRef name, mlir::TypeRange results,
                                  mlir::ValueRange operands) {
  Type type = joinTypes(*this, results);
  auto call = type ? LLVM::CallIntrinsicOp::create(*this, type, getStringAttr(name), operands)
                   : LLVM::CallIntrinsicOp::create(*this, getStringAttr(name), operands);
  return splitResults(*this, call, results.size());
}

Values CudaEmitter::callAssembly(llvm::StringRef text, llvm::StringRef constraints,
                                 mlir::TypeRange results, mlir::ValueRange operands,
                                 bool hasEffects) {
  auto call = LLVM::InlineAsmOp::create(*this, joinTypes(*this, results), operands, text,
                                        constraints, hasEffects, /*is_align_stack=*/false,
                                        LLVM::TailCallKind::None, nullptr, nullptr);
  return splitResults(*this, call, results.size());
}

void CudaEmitter::synchronize() {
  callIntrinsic("llvm.nvvm.barrier.cta.sync.aligned.all", {}, integer(getI32Type(), 0));
}

void CudaEmitter::synchronizeWarp() {
  callIntrinsic("llvm.nvvm.bar.warp.sync", {}, integer(getI32Type(), allLanes));
}

Value CudaEmitter::shuffle(Shuffle kind, Value value, SymInt operand) {
  auto shuffleEach = [&](Value vector) {
    return pack(llvm::map_to_vector(unpack(vector),
                                    [&](Value part) { return shuffle(kind, part, operand); }));
  };
  Type type = value.getType(), word = getI32Type();
  if (mlir::isa<mlir::VectorType>(type))
    return shuffleEach(value);
  unsigned bits = type.getIntOrFloatBitWidth();
  if (bits > 32)
    return make<LLVM::BitcastOp>(
        type, shuffleEach(make<LLVM::BitcastOp>(mlir::VectorType::get(bits / 32, word), value)));
  if (!type.isInteger())
    return make<arith::BitcastOp>(
        type, shuffle(kind, make<arith::BitcastOp>(getIntegerType(bits), value), operand));
  if (bits < 32)
    return make<arith::TruncIOp>(type, shuffle(kind, make<arith::ExtUIOp>(word, value), operand));
  std::array modes = {"idx", "bfly", "up", "down"};
  // The last operand is the farthest lane that may be read.
  return callIntrinsic(format("llvm.nvvm.shfl.sync.{}.i32", modes[size_t(kind)]), word,
                       {integer(word, allLanes), value,
                        make<arith::TruncIOp>(word, evaluate(operand)),
                        integer(word, kind == Shuffle::Up ? 0 : warpSize - 1)})[0];
}

Value CudaEmitter::combine(Combiner combiner, DType dtype, Value lhs, Value rhs) {
  if (dtype != DType::F32 || (combiner != Combiner::Min && combiner != Combiner::Max))
    return emitCombine(*this, combiner, dtype, lhs, rhs);
  Values both = {lhs, rhs};
  unify(both);
  return combiner == Combiner::Min ? make<arith::MinimumFOp>(both[0], both[1])
                                   : make<arith::MaximumFOp>(both[0], both[1]);
}

Value CudaEmitter::combineInWarp(Combiner combiner, DType dtype, Value value, int64_t count,
                                 int64_t stride) {
  for (int64_t distance = stride; distance < count * stride; distance *= 2)
    value = combine(combiner, dtype, value, shuffle(Shuffle::Xor, value, distance));
  return value;
}

/// PTX's `neg` and `abs` may give any NaN for one, and LLVM would make them of plain bit
/// operations.
static Value changeSign(CudaEmitter &emitter, MapKind kind, DType dtype, Value operand) {
  unsigned bits = getByteSize(dtype) * 8;
  uint64_t sign = uint64_t(1) << (bits - 1);
  std::string text = kind == MapKind::Neg ? format("xor.b{} $0, $1, {:#x};", bits, sign)
                                          : format("and.b{} $0, $1, {:#x};", bits, sign - 1);
  return emitter.pack(llvm::map_to_vector(emitter.unpack(operand), [&](Value element) {
    return emitter.callAssembly(text, bits == 32 ? "=f,f" : "=d,d", element.getType(), element,
                                /*hasEffects=*/false)[0];
  }));
}

Value CudaEmitter::map(MapKind kind, DType dtype, Values operands) {
  if (isFloat(dtype) && (kind == MapKind::Neg || kind == MapKind::Abs))
    return changeSign(*this, kind, dtype, operands[0]);
  unify(operands);
  if (dtype != DType::F64 || !isCostly(kind) || mlir::isa<mlir::VectorType>(operands[0].getType()))
    return emitMap(*this, kind, dtype, operands);
  // A vector gets our own functions.
  for (Value &operand : operands)
    operand = make<vector::BroadcastOp>(mlir::VectorType::get(1, operand.getType()), operand);
  return unpack(emitMap(*this, kind, dtype, operands))[0];
}

Value CudaEmitter::convert(Value value, DType from, DType to) {
  if (from != DType::F32 || to != DType::BF16)
    return emitCast(*this, value, from, to);
  // Unlike a CPU's, this instruction keeps subnormal numbers.
  Value rounded = make<arith::TruncFOp>(getTypeLike(value, getBF16Type()), value);
  return make<arith::BitcastOp>(getTypeLike(value, getI16Type()), rounded);
}
