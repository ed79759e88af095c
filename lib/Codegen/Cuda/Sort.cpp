/// The template for sorting. A block sorts short rows, or one run of a long row, by a bitonic
/// network on keys and indices. Later steps merge runs: a key's rank is the sum of its ranks in
/// each, which bisection finds.
#include "Sort.h"

#include "Common/Arithmetic.h"
#include "Loop/Coalescing.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
namespace arith = mlir::arith;
using mlir::Value;

static constexpr int64_t warpBits = 5, firstRunBits = 10, firstRunLength = 1 << firstRunBits;
/// How many runs a step merges into one. The last of all takes any number.
static constexpr int64_t mergedBits = 4, maxMerges = 4;

namespace {
class Sorter {
public:
  Sorter(CudaEmitter &emitter, const SortProblem &problem)
      : emitter(emitter), problem(problem), length(problem.length), keyType(problem.keyType) {}

  void emit() {
    for (auto [number, buffer] : llvm::enumerate(buffers))
      emitter.onlyIf(length > firstRunLength << (number * mergedBits), [&] {
        buffer = {emitter.reserveWorkspace(problem.rows * length * getByteSize(keyType)),
                  emitter.reserveWorkspace(problem.rows * length * getByteSize(DType::I64))};
      });
    sortRuns();
    for (int64_t merge = 0; merge < maxMerges; ++merge)
      emitter.onlyIf(length > firstRunLength << (merge * mergedBits), [&] { mergeRuns(merge); });
  }

private:
  /// Offsets in the workspace. Of each run, only the wanted ranks are written.
  struct Buffer {
    SymInt keys, indices;
  };

  Value isLess(DType dtype, Value lhs, Value rhs) {
    return emitter.map(MapKind::Less, dtype, {lhs, rhs});
  }

  /// Hands a key on from the run that starts at `start`, which may be the whole row.
  void put(SymBool isLast, const Buffer &buffer, SymInt row, SymInt start, SymInt rank, Value key,
           SymInt index) {
    auto keep = [&] {
      SymInt position = row * length + start + rank;
      emitter.store(key, emitter.getWorkspace(buffer.keys), keyType, position);
      emitter.store(emitter.evaluate(index), emitter.getWorkspace(buffer.indices), DType::I64,
                    position);
    };
    emitter.when(rank < problem.wanted,
                 [&] { emitter.when(isLast, [&] { problem.take(row, rank, key, index); }, keep); });
  }

  /// Each thread holds a key and its index. Padding has the greatest of both.
  void sortRuns() {
    int64_t threads = fitPowerOfTwo(length, usualThreads, firstRunLength);
    SymInt stages = 0, span = 1;
    for (int64_t bit = 0; (1 << bit) < threads; ++bit) {
      stages = stages + (length > 1 << bit).asInt();
      span = span + (length > 1 << bit).asInt() * (1 << bit);
    }
    SymInt runs = ceilDiv(length, threads);
    SymInt blocks = ceilDiv(problem.rows * runs, floorDiv(threads, max(span, 1)));
    emitter.addStep({blocks, threads, "bitonic sort"}, [&] {
      SymInt size = emitter.let(span, threads), number = emitter.block * threads + emitter.thread;
      SymInt run = emitter.let(floorDiv(number, size));
      SymInt place = emitter.let(number - run * size, threads - 1);
      SymInt row = emitter.let(floorDiv(run, runs));
      SymInt start = emitter.let(run - row * runs) * threads;
      SymBool isUsed = row < problem.rows && start + place < length;
      auto getKey = [&] { return Values{problem.getKey(row, start + place)}; };
      Values own = emitter.choose(isUsed, getKey, {emitIdentity(emitter, Combiner::Min, keyType)});
      own.push_back(emitter.convert(emitter.evaluate(place), DType::I64, DType::I32));
      own = runNetwork(own, place, emitter.let(stages, llvm::Log2_64(threads)), threads);
      SymInt index = start + emitter.name(emitter.convert(own[1], DType::I32, DType::I64));
      emitter.when(isUsed, [&] {
        put(length <= firstRunLength, buffers[0], row, start, place, own[0], index);
      });
    });
  }

  SymInt getPowerOfTwo(SymInt exponent, int64_t most) {
    return emitter.name(
        emitter.make<arith::ShLIOp>(emitter.evaluate(1), emitter.evaluate(exponent)), most);
  }

  Value hasBit(SymInt value, SymInt bit) {
    Value masked = emitter.make<arith::AndIOp>(emitter.evaluate(value), emitter.evaluate(bit));
    return emitter.convert(masked, DType::I64, DType::Bool);
  }

  Values runNetwork(const Values &initial, SymInt place, SymInt stages, int64_t threads) {
    return emitter.loop(stages, initial, [&](SymInt stage, Values own) {
      Value descends = hasBit(place, getPowerOfTwo(stage + 1, threads));
      auto exchange = [&](SymInt bit, const Values &mine, bool isInWarp) {
        SymInt distance = getPowerOfTwo(bit, threads);
        Values other =
            isInWarp ? shuffle(mine, distance) : passThroughShared(mine, distance, threads);
        Value isTie = emitter.map(MapKind::Equal, keyType, {other[0], mine[0]});
        Value isOtherLess = emitter.select(isTie, isLess(DType::I32, other[1], mine[1]),
                                           isLess(keyType, other[0], mine[0]));
        Value wantsGreater = emitter.make<arith::XOrIOp>(hasBit(place, distance), descends);
        Value swaps = emitter.make<arith::XOrIOp>(isOtherLess, wantsGreater);
        return Values{emitter.select(swaps, other[0], mine[0]),
                      emitter.select(swaps, other[1], mine[1])};
      };
      own = emitter.loop(stage + 1 - warpBits, own, [&](SymInt step, const Values &mine) {
        return exchange(stage - step, mine, /*isInWarp=*/false);
      });
      SymInt near = min(stage + 1, warpBits);
      return emitter.loop(near, own, [&](SymInt step, const Values &mine) {
        return exchange(near - 1 - step, mine, /*isInWarp=*/true);
      });
    });
  }

  Values shuffle(const Values &own, SymInt distance) {
    return llvm::map_to_vector(own, [&](Value value) {
      return emitter.shuffle(CudaEmitter::Shuffle::Xor, value, distance);
    });
  }

  Values passThroughShared(const Values &own, SymInt distance, int64_t threads) {
    std::array dtypes = {keyType, DType::I32};
    Values shared, other;
    for (auto [value, dtype] : llvm::zip(own, dtypes)) {
      shared.push_back(emitter.reserveShared(threads * getByteSize(dtype)));
      emitter.store(value, shared.back(), dtype, emitter.thread);
    }
    emitter.synchronize();
    SymInt partner = emitter.name(
        emitter.make<arith::XOrIOp>(emitter.evaluate(emitter.thread), emitter.evaluate(distance)),
        threads - 1);
    for (auto [memory, dtype] : llvm::zip(shared, dtypes))
      other.push_back(emitter.load(memory, dtype, partner));
    emitter.synchronize();
    return other;
  }

  /// How many of the `count` sorted keys from `first` on come before `key`.
  SymInt bisect(Value keys, SymInt first, SymInt count, Value key, SymBool winsTies) {
    auto isOpen = [&](const Values &bounds) { return isLess(DType::I64, bounds[0], bounds[1]); };
    auto halve = [&](const Values &bounds) -> Values {
      SymInt middle = emitter.let(floorDiv(emitter.name(bounds[0]) + emitter.name(bounds[1]), 2));
      Value other = emitter.load(keys, keyType, first + middle);
      Value isTie = emitter.map(MapKind::Equal, keyType, {other, key});
      Value isBefore = emitter.select(isTie, emitter.test(!winsTies), isLess(keyType, other, key));
      return {emitter.select(isBefore, emitter.evaluate(middle + 1), bounds[0]),
              emitter.select(isBefore, bounds[1], emitter.evaluate(middle))};
    };
    return emitter.name(
        emitter.repeatWhile({emitter.evaluate(0), emitter.evaluate(count)}, isOpen, halve)[0]);
  }

  void mergeRuns(int64_t merge) {
    int64_t runLength = firstRunLength << (merge * mergedBits);
    SymInt runs = ceilDiv(length, runLength), kept = min(problem.wanted, runLength);
    SymInt merged = merge + 1 == maxMerges ? runs : SymInt(1 << mergedBits);
    const Buffer &source = buffers[merge % 2];
    forEachItem(emitter, problem.rows * runs * kept, "merge sorted runs", [&](SymInt number) {
      SymInt inAllRuns = emitter.let(floorDiv(number, kept));
      SymInt row = emitter.let(floorDiv(inAllRuns, runs));
      SymInt run = emitter.let(inAllRuns - row * runs),
             rank = emitter.let(number - inAllRuns * kept);
      SymInt firstRun = emitter.let(floorDiv(run, merged) * merged);
      emitter.when(run * runLength + rank < length, [&] {
        Value keys = emitter.getWorkspace(source.keys);
        SymInt position = row * length + run * runLength + rank;
        Value key = emitter.load(keys, keyType, position);
        Value index = emitter.load(emitter.getWorkspace(source.indices), DType::I64, position);
        auto addRank = [&](SymInt offset, const Values &total) -> Values {
          SymInt other = firstRun + offset, start = other * runLength;
          SymInt count = where(eq(other, run), 0, min(length - start, kept));
          SymInt before = bisect(keys, row * length + start, count, key, run < other);
          return {emitter.evaluate(emitter.name(total[0]) + before)};
        };
        Values total =
            emitter.loop(min(runs - firstRun, merged), {emitter.evaluate(rank)}, addRank);
        put(runs <= merged, buffers[(merge + 1) % 2], row, firstRun * runLength,
            emitter.name(total[0]), key, emitter.name(index));
      });
    });
  }

  CudaEmitter &emitter;
  const SortProblem &problem;
  SymInt length;
  DType keyType;
  std::array<Buffer, 2> buffers;
};
} // namespace

void ptx::addSortSteps(CudaEmitter &emitter, const SortProblem &problem) {
  Sorter(emitter, problem).emit();
}

void ptx::emitSortKernel(CudaEmitter &emitter) {
  core::KernelOp kernel = emitter.kernel;
  Axes rows(kernel.getParallelVariables(), kernel.getParallel().drop_back());
  SymInt wanted = kernel.getParallel().back();
  auto getKey = [&](SymInt row, SymInt index) {
    Point point = rows.locate(emitter, row).with(kernel.getInnerVariables()[0], index);
    return emitter.run(emitter.getBody(0), point);
  };
  auto take = [&](SymInt row, SymInt rank, Value, SymInt index) {
    emitter.store(emitter.evaluate(index), emitter.getPointer(kernel.getPointerCount() - 1),
                  DType::I64, row * wanted + rank);
  };
  addSortSteps(emitter, {rows.count(), kernel.getInner()[0], wanted, emitter.getYieldedType(0),
                         getKey, take});
}
