/// Schedules blocks, warps, and the lanes of a warp that have taken different paths.
#include "Machine/Machine.h"

#include "Machine/Warp.h"
#include "rushlight/Support/FloatMode.h"

#include <algorithm>
#include <numeric>

using namespace gpusim;

static Extent unflatten(uint64_t index, Extent extent) {
  if (index < extent[0])
    return {uint32_t(index), 0, 0};
  return {uint32_t(index % extent[0]), uint32_t(index / extent[0] % extent[1]),
          uint32_t(index / extent[0] / extent[1])};
}

static Mask applyGuard(const Warp &warp, const Instruction &instruction, Mask lanes) {
  return lanes & (warp.getMask(instruction.guard) ^ instruction.guardFlip);
}

/// The lanes that must come to the instruction before these can run it.
static Mask findAwaited(const Warp &warp, const Instruction &instruction, Mask lanes) {
  if (instruction.flow < Flow::Collective || !lanes)
    return 0;
  if (instruction.flow != Flow::Collective)
    return (instruction.flow == Flow::Barrier ? warp.alive : allLanes) & ~lanes;
  Mask members = 0;
  for (int lane = 0; lane < warpSize; ++lane)
    members |= warp.read<Mask>(instruction.members, lane) & -Mask(hasLane(lanes, lane));
  return members & warp.alive & ~lanes;
}

static void addPath(Warp &warp, uint32_t next, Mask lanes) {
  if (!lanes)
    return;
  auto place = std::ranges::lower_bound(warp.paths, next, {}, &Warp::Path::next);
  if (place != warp.paths.end() && place->next == next)
    place->lanes |= lanes;
  else
    warp.paths.insert(place, {next, lanes});
}

static void branchIndirectly(Warp &warp, const Instruction &instruction, Mask lanes) {
  forEachLane(lanes, [&](int lane) {
    auto index = warp.read<uint32_t>(instruction.operands[0], lane);
    if (index >= instruction.detail)
      refuseLane(CUDA_ERROR_INVALID_PC, lane, "branch to entry {} of a table of {}", index,
                 instruction.detail);
    addPath(warp, warp.block->kernel.labels[instruction.target + index], Mask(1) << lane);
  });
}

namespace {

class BlockRunner {
public:
  BlockRunner(Block &block, const Launch &launch, std::span<std::byte> frames)
      : block(block), code(block.kernel.code.data()), frames(frames),
        warps(alignUp(block.threads, warpSize) / warpSize) {
    position = {.blockSize = launch.block,
                .gridSize = launch.grid,
                .dynamicSharedBytes = launch.dynamicSharedBytes};
    for (size_t thread = 0; thread < warps.size() * warpSize; ++thread)
      position.threads.push_back(unflatten(thread, launch.block));
  }

  void run(uint64_t index, size_t firstWarp) {
    position.block = unflatten(index, position.gridSize);
    block.races.startBlock();
    poison({block.shared.data, block.shared.size});
    poison({block.local.data, block.local.size * block.threads});
    try {
      for (bool isStart = true; isStart || passBarrier(); isStart = false) {
        for (size_t turn = 0; turn < warps.size(); ++turn) {
          size_t number = (firstWarp + turn) % warps.size();
          running = &warps[number];
          if (isStart)
            startWarp(*running, number);
          runWarp(*running);
        }
      }
    } catch (const Refusal &refusal) {
      Extent where = position.block;
      refuse(refusal.code, "kernel {}, line {}, block ({}, {}, {}), thread {}: {}\n  {}",
             block.kernel.name, current->line, where[0], where[1], where[2],
             running->firstThread + refusal.lane, refusal.what(), current->text);
    }
  }

private:
  void startWarp(Warp &warp, size_t number) {
    const Kernel &kernel = block.kernel;
    // Without barriers each warp runs to its end, so one frame serves all.
    std::span frame = frames.subspan(number * kernel.frameBytes % frames.size(), kernel.frameBytes);
    poison(frame);
    warp.bases = {reinterpret_cast<uintptr_t>(frame.data()),
                  reinterpret_cast<uintptr_t>(kernel.constants.data()) - 1};
    warp.block = &block;
    warp.firstThread = number * warpSize;
    warp.alive = findLanes([&](int lane) { return warp.firstThread + lane < block.threads; });
    warp.paths = {{kernel.entry, warp.alive}};
    warp.copies.clear();
    for (const SpecialRegister &special : kernel.specialRegisters)
      special.fill(warp.get<Row<uint32_t>>(special.operand), position, warp.firstThread,
                   special.axis);
  }

  /// Runs it until it ends, or until all its lanes are at a barrier.
  void runWarp(Warp &warp) {
    block.races.startWarp(warp.firstThread);
    while (!warp.paths.empty()) {
      auto path = std::ranges::find_if(warp.paths, [&](Warp::Path each) {
        const Instruction &instruction = code[each.next];
        Mask lanes = applyGuard(warp, instruction, each.lanes);
        return !lanes ||
               (instruction.flow != Flow::Barrier && !findAwaited(warp, instruction, lanes));
      });
      if (path == warp.paths.end())
        return checkIsAtBarrier(warp);
      Warp::Path chosen = *path;
      path = warp.paths.erase(path);
      runPath(warp, chosen, path == warp.paths.end() ? UINT32_MAX : path->next);
    }
  }

  /// Runs the lanes until they part, have to wait, or catch up with those at `limit`.
  void runPath(Warp &warp, Warp::Path path, uint32_t limit) {
    int64_t count = 0;
    for (; path.next < limit && path.lanes; ++count) {
      const Instruction &instruction = *(current = &code[path.next++]);
      Mask lanes = applyGuard(warp, instruction, path.lanes);
      if (!lanes)
        continue;
      if (instruction.flow == Flow::Next) [[likely]] {
        instruction.run(warp, instruction, lanes);
        continue;
      }
      if (instruction.flow == Flow::Branch && lanes == path.lanes) {
        path.next = instruction.target;
      } else if (instruction.flow < Flow::Collective) {
        leavePath(warp, instruction, lanes);
        path.lanes &= ~lanes;
        limit = 0;
      } else if (instruction.flow == Flow::Barrier || findAwaited(warp, instruction, lanes)) {
        --path.next;
        break;
      } else {
        instruction.run(warp, instruction, lanes);
      }
    }
    addPath(warp, path.next, path.lanes);
    block.counters.instructions += count;
  }

  static void leavePath(Warp &warp, const Instruction &instruction, Mask lanes) {
    if (instruction.flow == Flow::Branch)
      addPath(warp, instruction.target, lanes);
    else if (instruction.flow == Flow::Indirect)
      branchIndirectly(warp, instruction, lanes);
    else
      warp.alive &= ~lanes;
  }

  void checkIsAtBarrier(const Warp &warp) {
    for (Warp::Path path : warp.paths) {
      current = &code[path.next];
      Mask lanes = applyGuard(warp, *current, path.lanes);
      if (Mask awaited = findAwaited(warp, *current, lanes))
        refuseLane(CUDA_ERROR_LAUNCH_FAILED, getFirstLane(lanes),
                   "{}: it waits for the lanes {:#010x}, which never come",
                   current->flow == Flow::Barrier ? "divergent barrier" : "absent lanes", awaited);
    }
  }

  /// Returns false if all warps have ended instead.
  bool passBarrier() {
    auto waiting = std::ranges::find_if(warps, [](const Warp &warp) { return warp.alive; });
    if (waiting == warps.end())
      return false;
    running = &*waiting;
    Warp::Path first = waiting->paths[0];
    current = &code[first.next];
    block.votes = 0;
    for (Warp &warp : warps) {
      Mask arrived = warp.alive && warp.paths[0].next == first.next ? warp.alive : 0;
      if (int missing = std::countr_one(arrived);
          missing < warpSize && warp.firstThread + missing < block.threads)
        refuseLane(CUDA_ERROR_LAUNCH_FAILED, getFirstLane(first.lanes),
                   "divergent barrier: thread {} {}", warp.firstThread + missing,
                   hasLane(warp.alive, missing)
                       ? fmt::format("waits at line {}", code[warp.paths[0].next].line)
                       : "has exited");
      block.votes += std::popcount(warp.getMask(current->operands[0]) & warp.alive);
      ++warp.paths[0].next;
    }
    block.races.passBarrier();
    ++block.counters.barriers;
    return true;
  }

  Block &block;
  const Instruction *code;
  std::span<std::byte> frames;
  std::vector<Warp> warps;
  Position position;
  /// These are for messages.
  const Instruction *current = nullptr;
  Warp *running = nullptr;
};

} // namespace

void Machine::run(const Kernel &kernel, Launch &launch, int device) {
  rushlight::DefaultFloatMode floatMode;
  Block block = {kernel, device, memory, races, counters.kernels[std::string(kernel.name)]};
  block.threads = getVolume(launch.block);
  uint64_t warps = alignUp(block.threads, warpSize) / warpSize;
  uint64_t frameBytes = kernel.frameBytes * (kernel.hasBarrier ? warps : 1);
  uint64_t localBytes = kernel.localBytes * warps * warpSize;
  uint64_t sharedBytes = kernel.sharedBytes + launch.dynamicSharedBytes;
  storage.resize(
      std::max(storage.size(), (frameBytes + localBytes + sharedBytes) / sizeof(CacheLine) + 1));
  auto *frames = reinterpret_cast<std::byte *>(storage.data());
  block.parameters = {0, launch.parameters.size(), launch.parameters.data(), Space::Parameter};
  block.local = {0, kernel.localBytes, frames + frameBytes, Space::Local};
  block.shared = {sharedStart, sharedBytes, frames + frameBytes + localBytes, Space::Shared};

  uint64_t blocks = getVolume(launch.grid), index = random() % blocks, stride = random() % blocks;
  while (std::gcd(stride, blocks) != 1)
    ++stride;
  ++block.counters.launches;
  block.counters.blocks += blocks;
  races.startLaunch();
  BlockRunner runner(block, launch, {frames, frameBytes});
  for (uint64_t done = 0; done < blocks; ++done, index = (index + stride) % blocks)
    runner.run(index, random() % warps);
}
