/// The template for sorting: a merge sort of each row, from the bottom up and free of branches.
#include "Cpu/KernelEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
namespace arith = mlir::arith;
using mlir::Value;

static constexpr int64_t cyclesPerElement = 100;

namespace {
enum SortBody : size_t { KeyBody };

/// Keys and their indices move between the two halves of the scratch memory. Each merge stops at
/// the number of indices that are wanted, so finding a few costs little more than one pass.
class SortKernel {
public:
  explicit SortKernel(KernelEmitter &emitter)
      : emitter(emitter), length(emitter.kernel.getInner()[0]),
        wanted(emitter.kernel.getParallel().back()),
        keys(emitter.reserveScratch(2 * length * getByteSize(DType::I64))),
        indices(emitter.reserveScratch(2 * length * getByteSize(DType::I64))) {}

  Workload emit() {
    Shape variables = emitter.kernel.getParallelVariables();
    Shape rows = emitter.kernel.getParallel().drop_back();
    variables.pop_back();
    emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
      loadRow(emitter.locate(emitter.begin + offset, variables, rows));
      storeRow(emitter.begin + offset, sortRow());
    });
    return {product(rows) * min(wanted, 1), product(rows) * length * cyclesPerElement};
  }

private:
  void loadRow(const Point &row) {
    emitter.loop(length, [&](SymInt index) {
      Point point = row.with(emitter.kernel.getInnerVariables()[0], index);
      emitter.store(emitter.run(emitter.getBody(KeyBody), point), keys, DType::I64, index);
      emitter.store(emitter.evaluate(index), indices, DType::I64, index);
    });
  }

  /// Returns where the sorted row starts, which is in either half of the scratch memory.
  SymInt sortRow() {
    Value zeros = emitter.make<mlir::LLVM::CountLeadingZerosOp>(
        emitter.getI64Type(), emitter.evaluate(length - 1), /*is_zero_poison=*/false);
    SymInt passes = emitter.let(64 - emitter.name(zeros, 64), 64);
    emitter.loop(passes, [&](SymInt pass) {
      SymInt width =
          emitter.name(emitter.make<arith::ShLIOp>(emitter.evaluate(1), emitter.evaluate(pass)));
      SymInt from = emitter.let(floorMod(pass, 2) * length);
      emitter.loop(emitter.let(ceilDiv(length, 2 * width)), [&](SymInt pair) {
        merge(from, length - from, emitter.let(2 * width * pair), width);
      });
    });
    return floorMod(passes, 2) * length;
  }

  /// Merges the two runs of `width` at `first`. Of equal keys, the left one goes first.
  void merge(SymInt from, SymInt to, SymInt first, SymInt width) {
    SymInt middle = emitter.let(min(first + width, length));
    SymInt end = emitter.let(min(middle + width, length));
    // The loop carries the position that it has reached in each run.
    Values starts = {emitter.evaluate(first), emitter.evaluate(middle)};
    emitter.loop(emitter.let(min(end - first, wanted)), starts, [&](SymInt step, const Values &at) {
      auto compare = [&](arith::CmpIPredicate predicate, Value lhs, Value rhs) {
        return emitter.make<arith::CmpIOp>(predicate, lhs, rhs);
      };
      Value left = emitter.load(keys, DType::I64, from + min(emitter.name(at[0]), end - 1));
      Value right = emitter.load(keys, DType::I64, from + min(emitter.name(at[1]), end - 1));
      Value takesLeft = emitter.make<arith::OrIOp>(
          compare(arith::CmpIPredicate::sge, at[1], emitter.evaluate(end)),
          emitter.make<arith::AndIOp>(compare(arith::CmpIPredicate::slt, at[0], starts[1]),
                                      compare(arith::CmpIPredicate::sle, left, right)));
      SymInt taken = emitter.name(emitter.select(takesLeft, at[0], at[1]));
      emitter.store(emitter.select(takesLeft, left, right), keys, DType::I64, to + first + step);
      emitter.store(emitter.load(indices, DType::I64, from + taken), indices, DType::I64,
                    to + first + step);
      Value next = emitter.evaluate(taken + 1);
      return Values{emitter.select(takesLeft, next, at[0]), emitter.select(takesLeft, at[1], next)};
    });
  }

  void storeRow(SymInt row, SymInt from) {
    Value result = emitter.getPointer(emitter.kernel.getPointerCount() - 1);
    emitter.loop(wanted, [&](SymInt index) {
      emitter.store(emitter.load(indices, DType::I64, from + index), result, DType::I64,
                    row * wanted + index);
    });
  }

  KernelEmitter &emitter;
  SymInt length, wanted;
  Value keys, indices;
};
} // namespace

Workload codegen::emitSortKernel(KernelEmitter &emitter) { return SortKernel(emitter).emit(); }
