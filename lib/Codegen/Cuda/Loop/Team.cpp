#include "Team.h"

#include "Common/Arithmetic.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using mlir::Value;

Team::Team(CudaEmitter &emitter, TeamShape shape) : shape(shape), emitter(emitter) {
  auto getDigit = [&](int64_t unit, int64_t count) {
    return emitter.let(floorMod(floorDiv(emitter.thread, unit), count), count - 1);
  };
  int64_t span = shape.size * shape.stride;
  SymInt group = getDigit(span, shape.countThreads() / span);
  column = getDigit(1, shape.stride);
  rank = getDigit(shape.stride, shape.size);
  number = emitter.block * shape.countTeams() + group * shape.stride + column;
  firstWarp = group * shape.countWarps();
}

/// The members in a warp share out the values that all the team's warps have left.
Value Team::combineWarps(const Partial &partial, Value shared, int64_t element) {
  int64_t sharing = std::min(warpSize / shape.stride, shape.countWarps());
  SymInt own = firstWarp + emitter.let(floorMod(rank, sharing), sharing - 1);
  SymInt start = (element * shape.countThreads() / warpSize + own) * shape.stride + column;
  Value total;
  for (int64_t warp = 0; warp < shape.countWarps(); warp += sharing) {
    Value next = emitter.load(shared, partial.dtype, start + warp * shape.stride);
    total = total ? emitter.combine(partial.combiner, partial.dtype, total, next) : next;
  }
  return emitter.combineInWarp(partial.combiner, partial.dtype, total, sharing, shape.stride);
}

void Team::combine(llvm::MutableArrayRef<Partial> partials) {
  for (auto &[combiner, dtype, value] : partials)
    value = emitter.combineInWarp(combiner, dtype, value,
                                  std::min(shape.size, warpSize / shape.stride), shape.stride);
  if (shape.countWarps() <= 1 || partials.empty())
    return;
  int64_t slots = shape.countThreads() / warpSize * shape.stride;
  llvm::SmallVector<std::pair<Value, Values>> exchanged;
  for (const Partial &partial : partials) {
    Values elements = emitter.unpack(partial.value);
    Value shared = emitter.reserveShared(elements.size() * slots * getByteSize(partial.dtype));
    emitter.when(emitter.laneInWarp < shape.stride, [&] {
      for (auto [index, element] : llvm::enumerate(elements))
        emitter.store(element, shared, partial.dtype,
                      int64_t(index) * slots + emitter.warp * shape.stride + column);
    });
    exchanged.emplace_back(shared, elements);
  }
  emitter.synchronize();
  for (auto [partial, exchange] : llvm::zip(partials, exchanged)) {
    for (auto [index, element] : llvm::enumerate(exchange.second))
      element = combineWarps(partial, exchange.first, index);
    partial.value = emitter.pack(exchange.second);
  }
}

std::pair<Value, Value> Team::scan(const Partial &partial) {
  using Shuffle = CudaEmitter::Shuffle;
  auto join = [&](Value earlier, Value later) {
    return emitter.combine(partial.combiner, partial.dtype, earlier, later);
  };
  Value identity = emitIdentity(emitter, partial.combiner, partial.dtype), upToOwn = partial.value;
  int64_t members = std::min(shape.size, warpSize);
  SymInt member = emitter.let(floorMod(rank, members), members - 1);
  for (int64_t reach = 1; reach < members; reach *= 2)
    upToOwn = emitter.select(emitter.test(member >= reach),
                             join(emitter.shuffle(Shuffle::Up, upToOwn, reach), upToOwn), upToOwn);
  Value before =
      emitter.select(emitter.test(member > 0), emitter.shuffle(Shuffle::Up, upToOwn, 1), identity);
  if (shape.countWarps() <= 1)
    return {before,
            emitter.shuffle(Shuffle::FromLane, upToOwn, emitter.laneInWarp - member + members - 1)};

  Value shared =
      emitter.reserveShared(shape.countThreads() / warpSize * getByteSize(partial.dtype));
  emitter.when(eq(member, members - 1),
               [&] { emitter.store(upToOwn, shared, partial.dtype, emitter.warp); });
  emitter.synchronize();
  Value total = identity, ofEarlierWarps = identity;
  for (int64_t warp = 0; warp < shape.countWarps(); ++warp) {
    ofEarlierWarps =
        emitter.select(emitter.test(eq(emitter.warp, firstWarp + warp)), total, ofEarlierWarps);
    total = join(total, emitter.load(shared, partial.dtype, firstWarp + warp));
  }
  emitter.synchronize();
  return {join(ofEarlierWarps, before), total};
}
