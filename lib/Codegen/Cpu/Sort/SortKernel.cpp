/// The template for sorting. It selects the keys of a row that may be among those wanted, and sorts
/// these by counting if they are few, or else by their digits. Every step is stable. If one
/// index is wanted, bisection finds its key and nothing is sorted.
#include "Common/Arithmetic.h"
#include "Cpu/KernelEmitter.h"
#include "rushlight/Core/Selection.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
namespace arith = mlir::arith;
using mlir::Value;

/// Long rows repay the further buckets of long digits, as long as they stay in the cache.
static constexpr int64_t shortDigitBits = 8, longDigitBits = 11, minKeysForLongDigits = 8192;
/// Counting takes a step for each key and each vector of keys. Up to so many vectors, that is less
/// than the sort by digits spends on its buckets.
static constexpr int64_t maxCountedVectors = 12;
static constexpr int64_t groupsPerWantedKey = 4;
static constexpr int64_t cyclesPerReadKey = 1, cyclesPerSortedKey = 25, cyclesPerRow = 200;

namespace {
enum SortBody : size_t { KeyBody };

/// Keys and their indices move between the two halves of the scratch memory.
class SortKernel {
public:
  explicit SortKernel(KernelEmitter &emitter)
      : emitter(emitter), dtype(emitter.getYieldedType(KeyBody)), bits(getByteSize(dtype) * 8),
        width(emitter.target.vectorBytes / getByteSize(dtype)),
        length(emitter.kernel.getInner()[0]), wanted(emitter.kernel.getParallel().back()),
        half((ceilDiv(length, width) + 4) * width),
        keys(emitter.reserveScratch(2 * half * getByteSize(dtype))),
        indices(emitter.reserveScratch(2 * half * getByteSize(DType::I64))),
        buckets(emitter.reserveScratch(getByteSize(DType::I64) << longDigitBits)) {}

  Workload emit() {
    Shape variables = emitter.kernel.getParallelVariables();
    Shape rows = emitter.kernel.getParallel().drop_back();
    variables.pop_back();
    emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
      loadRow(emitter.locate(emitter.begin + offset, variables, rows));
      emitter.when(wanted > 0, [&] { sortRow(emitter.begin + offset); });
    });
    SymInt cycles = length * cyclesPerReadKey + wanted * cyclesPerSortedKey + cyclesPerRow;
    return {product(rows), product(rows) * cycles};
  }

private:
  Value map(MapKind kind, Value lhs, Value rhs) {
    return emitMap(emitter, kind, dtype, {lhs, rhs});
  }
  Value makeKey(int64_t key) { return emitter.integer(emitter.getElementType(dtype), key); }
  Value loadKey(SymInt at) { return emitter.load(keys, dtype, at); }
  Value loadKeys(SymInt at, const Lanes &lanes) {
    return emitter.load(keys, dtype, at + lanes.getLane(), lanes);
  }
  void storeKeys(Value vector, SymInt at, const Lanes &lanes) {
    emitter.store(vector, keys, dtype, at + lanes.getLane(), lanes);
  }
  SymInt nameInteger(Value value, DType from) {
    return emitter.name(emitCast(emitter, value, from, DType::I64));
  }
  Value getResult() { return emitter.getPointer(emitter.kernel.getPointerCount() - 1); }
  Value isBelowWanted(Value count) {
    return emitMap(emitter, MapKind::Less, DType::I64, {count, emitter.evaluate(wanted)});
  }
  /// Adds 1 to the lanes of `counts` in which `lhs` is less than `rhs`.
  Value countIfLess(Value counts, Value lhs, Value rhs) {
    return map(MapKind::Add, counts,
               emitCast(emitter, map(MapKind::Less, lhs, rhs), DType::Bool, dtype));
  }

  /// Fills the last vector up with the greatest key.
  void loadRow(const Point &row) {
    emitter.vectorLoop(length, width, [&](SymInt first, Lanes lanes) {
      Point point = row.along(emitter.kernel.getInnerVariables()[0], first, lanes);
      storeKeys(emitter.run(emitter.getBody(KeyBody), point), first, {width});
    });
    storeKeys(emitIdentity(emitter, Combiner::Min, dtype), length, {width});
  }

  void sortRow(SymInt row) {
    int64_t maxCounted = std::min(maxCountedVectors * width, int64_t(1) << shortDigitBits);
    if (emitter.kernel->hasAttr(selectsOneAttrName))
      return emitter.when(
          length > maxCounted, [&] { selectLast(row); },
          [&] {
            numberKeys();
            storeRow(row, sortByCounting(length));
          });
    SymBool selects = length > maxCounted && 4 * wanted <= 3 * length;
    Value selected = emitter.loop(selects.asInt(), {emitter.evaluate(length)},
                                  [&](SymInt, const Values &) -> Values { return {select()}; })[0];
    emitter.when(!selects, [&] { numberKeys(); });
    SymInt count = selects.isFalse() ? length : emitter.name(selected, length);
    emitter.when(
        count <= maxCounted, [&] { storeRow(row, sortByCounting(count)); },
        [&] { storeRow(row, sortByDigits(count)); });
  }

  void numberKeys() {
    Lanes lanes{emitter.target.vectorBytes / getByteSize(DType::I64)};
    emitter.loop(ceilDiv(length, lanes.width), [&](SymInt vector) {
      SymInt index = vector * lanes.width + lanes.getLane();
      emitter.store(emitter.evaluate(index), indices, DType::I64, index, lanes);
    });
  }

  /// Visits the keys one by one, but skips the vectors in which `matches` holds for none.
  Values
  forEachMatch(const Values &initial, llvm::function_ref<Value(Value, const Values &)> matches,
               llvm::function_ref<Values(SymInt index, SymInt isMatch, const Values &)> visit) {
    return emitter.loop(ceilDiv(length, width), initial, [&](SymInt vector, const Values &before) {
      Value hasAny = emitCombineLanes(emitter, Combiner::Max, DType::Bool,
                                      matches(loadKeys(vector * width, {width}), before));
      SymInt steps = nameInteger(hasAny, DType::Bool) * width;
      return emitter.loop(steps, before, [&](SymInt lane, const Values &state) {
        SymInt index = vector * width + lane;
        return visit(index, nameInteger(matches(loadKey(index), state), DType::Bool), state);
      });
    });
  }

  void selectLast(SymInt row) {
    SymInt vectors = ceilDiv(length, width);
    Value key = findLastWanted(0, vectors);
    // Each index is stored for as long as the keys before it that sort ahead of it are too few.
    forEachMatch(
        {countBelow(key, 0, vectors)},
        [&](Value other, const Values &) { return map(MapKind::Equal, other, key); },
        [&](SymInt index, SymInt isEqual, const Values &state) -> Values {
          SymInt ahead = emitter.name(state[0]);
          emitter.when(ahead < wanted, [&] {
            emitter.store(emitter.evaluate(index), getResult(), DType::I64, (row + 1) * wanted - 1);
          });
          return {emitter.evaluate(ahead + isEqual)};
        });
  }

  /// Moves the candidates to the front, and returns their number.
  Value select() {
    Value bound = findBound(ceilDiv(length, width));
    // Once there are enough candidates, a later key that equals the bound loses to them all.
    auto isCandidate = [&](Value key, const Values &count) {
      return emitter.select(isBelowWanted(count[0]), map(MapKind::LessEqual, key, bound),
                            map(MapKind::Less, key, bound));
    };
    auto append = [&](SymInt index, SymInt isKept, const Values &count) -> Values {
      SymInt at = emitter.name(count[0]);
      emitter.store(loadKey(index), keys, dtype, at);
      emitter.store(emitter.evaluate(index), indices, DType::I64, at);
      return {emitter.evaluate(at + isKept)};
    };
    return forEachMatch({emitter.evaluate(0)}, isCandidate, append)[0];
  }

  /// A key that no wanted one exceeds, and that few others stay below. The row is dealt out into
  /// groups, and the bound is the least that `wanted` of their minima do not exceed.
  Value findBound(SymInt vectors) {
    constexpr int64_t minGroupVectors = 8;
    SymInt groupVectors = emitter.let(
        min(max(ceilDiv(groupsPerWantedKey * wanted, width), minGroupVectors), vectors));
    Lanes lanes{width};
    emitter.loop(groupVectors, [&](SymInt vector) {
      storeKeys(loadKeys(vector * width, lanes), half + vector * width, lanes);
    });
    emitter.loop(ceilDiv(vectors, groupVectors) - 1, [&](SymInt round) {
      SymInt first = emitter.let((round + 1) * groupVectors);
      emitter.loop(min(vectors - first, groupVectors), [&](SymInt vector) {
        Value least = loadKeys(half + vector * width, lanes);
        storeKeys(map(MapKind::Min, least, loadKeys((first + vector) * width, lanes)),
                  half + vector * width, lanes);
      });
    });
    return findLastWanted(half, groupVectors);
  }

  /// The key of rank `wanted` among some vectors. Bisection finds its bits, from the highest down.
  Value findLastWanted(SymInt first, SymInt vectors) {
    Value lowest = emitIdentity(emitter, Combiner::Max, dtype);
    return emitter.loop(bits, {lowest, lowest}, [&](SymInt, const Values &state) -> Values {
      Value key = state[0], bit = state[1], trial = map(MapKind::Xor, key, bit);
      return {emitter.select(isBelowWanted(countBelow(trial, first, vectors)), trial, key),
              emitter.make<arith::ShRUIOp>(bit, makeKey(1))};
    })[0];
  }

  Value countBelow(Value bound, SymInt first, SymInt vectors) {
    auto step = [&](SymInt vector, const Values &counts) -> Values {
      return {countIfLess(counts[0], loadKeys(first + vector * width, {width}), bound)};
    };
    Value counts = emitter.loop(vectors, {emitter.splat(makeKey(0), width)}, step)[0];
    return emitCombineLanes(emitter, Combiner::Sum, DType::I64,
                            emitCast(emitter, counts, dtype, DType::I64));
  }

  void clearBuckets(SymInt count) {
    Lanes lanes{emitter.target.vectorBytes / getByteSize(DType::I64)};
    emitter.loop(ceilDiv(count, lanes.width), [&](SymInt vector) {
      emitter.store(emitter.evaluate(0), buckets, DType::I64,
                    vector * lanes.width + lanes.getLane(), lanes);
    });
  }

  /// Returns what the bucket held, and adds 1 to it.
  SymInt incrementBucket(SymInt bucket) {
    SymInt before = emitter.name(emitter.load(buckets, DType::I64, bucket));
    emitter.store(emitter.evaluate(before + 1), buckets, DType::I64, bucket);
    return before;
  }

  /// A key's place is the number of keys below it, and of equal ones before it. Both sorts return
  /// where the sorted indices start.
  SymInt sortByCounting(SymInt count) {
    Lanes lanes{int64_t(llvm::PowerOf2Ceil(std::clamp(length.getRange().max, width, 4 * width)))};
    emitter.loop(ceilDiv(count, lanes.width), [&](SymInt vector) {
      Value own = loadKeys(vector * lanes.width, lanes);
      Value ranks = emitter.loop(count, {emitter.splat(makeKey(0), lanes.width)},
                                 [&](SymInt other, const Values &sums) -> Values {
                                   return {countIfLess(sums[0], loadKey(other), own)};
                                 })[0];
      storeKeys(ranks, half + vector * lanes.width, lanes);
    });
    clearBuckets(count);
    emitter.loop(count, [&](SymInt at) {
      SymInt rank = nameInteger(loadKey(half + at), dtype), ties = incrementBucket(rank);
      emitter.store(emitter.load(indices, DType::I64, at), indices, DType::I64, half + rank + ties);
    });
    return half;
  }

  /// A radix sort, from the lowest digit up, of how far each key lies above the least.
  SymInt sortByDigits(SymInt count) {
    Value first = emitter.splat(loadKey(0), width);
    storeKeys(first, count, {width});
    Values extremes = emitter.loop(
        ceilDiv(count, width), {first, first}, [&](SymInt vector, const Values &soFar) -> Values {
          Value some = loadKeys(vector * width, {width});
          return {map(MapKind::Min, soFar[0], some), map(MapKind::Max, soFar[1], some)};
        });
    Value least = emitCombineLanes(emitter, Combiner::Min, dtype, extremes[0]);
    Value spread =
        map(MapKind::Sub, emitCombineLanes(emitter, Combiner::Max, dtype, extremes[1]), least);
    Value zeros = emitter.make<mlir::LLVM::CountLeadingZerosOp>(spread.getType(), spread,
                                                                /*is_zero_poison=*/false);
    SymBool isLong = count >= minKeysForLongDigits && count * 8 <= emitter.target.cacheBytes;
    SymInt digitBits = emitter.let(where(isLong, longDigitBits, shortDigitBits));
    SymInt bucketCount = emitter.let(where(isLong, 1 << longDigitBits, 1 << shortDigitBits));
    SymInt passes = emitter.let(ceilDiv(bits - nameInteger(zeros, dtype), digitBits));
    auto toKey = [&](SymInt number) {
      return emitCast(emitter, emitter.evaluate(number), DType::I64, dtype);
    };
    emitter.loop(passes, [&](SymInt pass) {
      Value shift = toKey(pass * digitBits), mask = toKey(bucketCount - 1);
      distribute(count, emitter.let(floorMod(pass, 2) * half), bucketCount, [&](Value key) {
        Value shifted = emitter.make<arith::ShRUIOp>(map(MapKind::Sub, key, least), shift);
        return nameInteger(map(MapKind::And, shifted, mask), dtype);
      });
    });
    return floorMod(passes, 2) * half;
  }

  /// Moves the keys at `from` and their indices to the other half, in the order of one digit.
  void distribute(SymInt count, SymInt from, SymInt bucketCount,
                  llvm::function_ref<SymInt(Value)> getDigit) {
    clearBuckets(bucketCount);
    emitter.loop(count, [&](SymInt at) { incrementBucket(getDigit(loadKey(from + at))); });
    emitter.loop(bucketCount, {emitter.evaluate(half - from)},
                 [&](SymInt bucket, const Values &start) -> Values {
                   Value size = emitter.load(buckets, DType::I64, bucket);
                   emitter.store(start[0], buckets, DType::I64, bucket);
                   return {emitter.make<arith::AddIOp>(start[0], size)};
                 });
    emitter.loop(count, [&](SymInt at) {
      Value key = loadKey(from + at);
      SymInt place = incrementBucket(getDigit(key));
      emitter.store(key, keys, dtype, place);
      emitter.store(emitter.load(indices, DType::I64, from + at), indices, DType::I64, place);
    });
  }

  void storeRow(SymInt row, SymInt from) {
    emitter.vectorLoop(wanted, emitter.target.vectorBytes / getByteSize(DType::I64),
                       [&](SymInt first, Lanes lanes) {
                         SymInt at = first + lanes.getLane();
                         emitter.store(emitter.load(indices, DType::I64, from + at, {lanes.width}),
                                       getResult(), DType::I64, row * wanted + at, lanes);
                       });
  }

  KernelEmitter &emitter;
  DType dtype;
  int64_t bits, width;
  /// Each half has room for the vectors that reach past the end of a row.
  SymInt length, wanted, half;
  Value keys, indices, buckets;
};
} // namespace

Workload codegen::emitSortKernel(KernelEmitter &emitter) { return SortKernel(emitter).emit(); }
