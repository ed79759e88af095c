#include "KernelEmitter.h"

#include "Common/Arithmetic.h"
#include "rushlight/Runtime/Cpu/Kernel.h"
#include "rushlight/Runtime/Memory.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
namespace arith = mlir::arith;
using mlir::Operation;
using mlir::Value;

KernelEmitter::KernelEmitter(KernelOp kernel, mlir::ModuleOp module, const Target &target)
    : BodyEvaluator(kernel), module(module), target(target) {
  // Any gather takes as long to start as a few loads take, and Zen's is slower at every width.
  maxLoadsForGather = target.cpu.starts_with("znver") ? target.vectorBytes : 4;
  setInsertionPointToEnd(module.getBody());
  mlir::Type pointer = getPointerType(), integer = getI64Type();
  auto function = mlir::func::FuncOp::create(
      *this, kernel.getSymName(),
      getFunctionType({pointer, integer, integer, pointer, pointer}, {}));
  setInsertionPointToStart(function.addEntryBlock());
  setInsertionPoint(mlir::func::ReturnOp::create(*this));
  arguments = function.getArgument(0);
  begin = name(function.getArgument(1));
  end = name(function.getArgument(2));
  scratch = function.getArgument(3);
  notes = function.getArgument(4);

  // All arguments are read up front, as LLVM cannot know that stores leave them alone.
  Values pointers;
  for (uint64_t number = 0; number < kernel.getPointerCount(); ++number)
    pointers.push_back(
        make<mlir::LLVM::LoadOp>(pointer, getAddress(arguments, DType::I64, number)));
  bindArguments(std::move(pointers));
}

Value KernelEmitter::getInteger(size_t number) {
  return load(arguments, DType::I64, kernel.getPointerCount() + number);
}

void KernelEmitter::reportFault(int64_t fault, Value value, const Lanes &) {
  store(evaluate(fault), notes, DType::I64, offsetof(KernelNotes, fault) / sizeof(int64_t));
  store(value, notes, DType::I64, offsetof(KernelNotes, faultValue) / sizeof(int64_t));
}

Value KernelEmitter::reserveScratch(SymInt bytes) {
  Value address = getAddress(scratch, DType::U8, scratchBytes);
  scratchBytes = scratchBytes + ceilDiv(bytes, bufferAlignment) * bufferAlignment;
  return address;
}

SymBool KernelEmitter::keepBlock(SymInt number) {
  constexpr int64_t place = offsetof(KernelNotes, keptBlock) / sizeof(int64_t);
  Value wanted = evaluate(number);
  Value isKept =
      make<arith::CmpIOp>(arith::CmpIPredicate::eq, load(notes, DType::I64, place), wanted);
  store(wanted, notes, DType::I64, place);
  return SymBool::fromBit(name(emitCast(*this, isKept, DType::Bool, DType::I64), 1));
}

int64_t KernelEmitter::countInterleaved(mlir::Block &body, SymInt extent) const {
  // The other costly functions are rarer and longer, so more lanes would mostly add code.
  bool hasPolynomial = llvm::any_of(body.getOps<MapOp>(), [](MapOp op) {
    using enum MapKind;
    return op.getType().getDType() == DType::F32 &&
           llvm::is_contained({Exp, Expm1, Log, Log1p, Tanh, Erf}, op.getKind());
  });
  int64_t count = hasPolynomial                         ? target.vectorRegisters / 8
                  : body.getOps<AccumulateOp>().empty() ? 1
                                                        : 2;
  // A short row must not be mostly a masked tail.
  for (int64_t lanes = target.vectorBytes / 4; count > 1; count /= 2)
    if (extent.getRange().max >= 4 * count * lanes || floorMod(extent, count * lanes) == 0)
      break;
  return count;
}

int64_t KernelEmitter::estimateCycles(mlir::Block &body) {
  int64_t cycles = 0;
  for (Operation &op : body) {
    auto map = mlir::dyn_cast<MapOp>(op);
    if (mlir::isa<DequantizeOp>(op))
      cycles += op.getNumOperands() - 1;
    else
      cycles += map && isCostly(map.getKind()) ? 16 : mlir::isa<LoadOp, StoreOp>(op) ? 4 : 1;
  }
  return cycles;
}
