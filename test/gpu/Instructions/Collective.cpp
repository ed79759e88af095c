/// Instructions in which threads meet. The scheduler has gathered them before a handler runs.
#include "Instructions/Lanewise.h"

#include <algorithm>

using namespace gpusim;

/// Checks that each lane is among its own members, and that those agree.
static void checkMembers(Warp &warp, const Instruction &instruction, Mask lanes) {
  const auto &members = warp.get<Row<Mask>>(instruction.members);
  if (!(lanes & findLanes([&](int lane) { return members[lane] != allLanes; })))
    return;
  forEachLane(lanes, [&](int lane) {
    Mask agreeing = findLanes([&](int other) { return members[other] == members[lane]; });
    if (!hasLane(members[lane], lane) || members[lane] & lanes & ~agreeing)
      refuseLane(CUDA_ERROR_LAUNCH_FAILED, lane,
                 "absent lanes: its mask {:#010x} lacks it, or differs from that of a member",
                 members[lane]);
  });
}

static void emitCollective(Decoder &decoder, Handler run, std::initializer_list<Operand> operands,
                           uint32_t detail = 0) {
  Operand members = decoder.read(decoder.countOperands() - 1, b32);
  Instruction &instruction = decoder.emit(run, operands);
  instruction.flow = Flow::Collective;
  instruction.members = members;
  instruction.detail = detail;
}

enum class Shuffle { Up, Down, Butterfly, Index };

static void shuffle(Warp &warp, const Instruction &instruction, Mask lanes) {
  checkMembers(warp, instruction, lanes);
  const auto &operands = instruction.operands;
  auto mode = Shuffle(instruction.detail);
  Row<int> sources;
  Mask inRange = findLanes([&](int lane) {
    int step = warp.read<int>(operands[3], lane) & 31, control = warp.read<int>(operands[4], lane);
    int segment = control >> 8 & 31, bound = (lane & segment) | (control & 31 & ~segment);
    int source = mode == Shuffle::Up          ? lane - step
                 : mode == Shuffle::Down      ? lane + step
                 : mode == Shuffle::Butterfly ? lane ^ step
                                              : (lane & segment) | (step & ~segment);
    bool isInRange = mode == Shuffle::Up ? source >= bound : source <= bound;
    sources[lane] = isInRange ? source : lane;
    return isInRange;
  });
  if (Mask stray = lanes & ~findLanes([&](int lane) {
                     return hasLane(lanes & warp.read<Mask>(instruction.members, lane),
                                    sources[lane]);
                   }))
    refuseLane(CUDA_ERROR_LAUNCH_FAILED, getFirstLane(stray),
               "absent lanes: it reads from lane {}, which takes no part",
               sources[getFirstLane(stray)]);
  warp.fill(operands[0], lanes,
            [&](int lane) { return warp.read<uint32_t>(operands[2], sources[lane]); });
  warp.writeMask(operands[1], inRange, lanes);
}

static void decodeShuffle(Decoder &decoder) {
  decoder.require(decoder.takeType() == b32);
  decoder.expectOperands(5);
  std::span<const Term> results = decoder.getItems(0);
  Operand inRange =
      results.size() > 1 ? decoder.write(results[1], pred) : decoder.builder.getScratch(0, pred);
  emitCollective(decoder, shuffle,
                 {decoder.write(results[0], b32), inRange, decoder.read(1, b32),
                  decoder.read(2, b32), decoder.read(3, b32)},
                 decoder.takeOne({"up", "down", "bfly", "idx"}));
}

/// The function takes a lane's members, and those of them that say yes.
template <typename Function>
static Handler getVote(Function) {
  return [](Warp &warp, const Instruction &instruction, Mask lanes) {
    checkMembers(warp, instruction, lanes);
    Mask ayes = warp.getMask(instruction.operands[1]);
    warp.fill(instruction.operands[0], lanes, [&](int lane) {
      Mask members = warp.read<Mask>(instruction.members, lane) & lanes;
      return Function()(members, members & ayes);
    });
  };
}

static void decodeVote(Decoder &decoder) {
  Type type = decoder.takeType();
  decoder.expectOperands(3);
  int mode = decoder.takeOne({"ballot", "all", "any", "uni"});
  decoder.require(type == (mode == 0 ? b32 : pred));
  std::array handlers = {getVote([](Mask, Mask ayes) { return ayes; }),
                         getVote([](Mask members, Mask ayes) { return ayes == members; }),
                         getVote([](Mask, Mask ayes) { return ayes != 0; }),
                         getVote([](Mask members, Mask ayes) { return !ayes || ayes == members; })};
  emitCollective(decoder, handlers[mode], {decoder.write(0, type), decoder.read(1, pred)});
}

template <typename T, typename Function>
static Handler getReduction(Function) {
  return [](Warp &warp, const Instruction &instruction, Mask lanes) {
    checkMembers(warp, instruction, lanes);
    while (lanes) {
      Mask members = warp.read<Mask>(instruction.members, getFirstLane(lanes)) & lanes;
      T total = warp.read<T>(instruction.operands[1], getFirstLane(members));
      forEachLane(members & (members - 1), [&](int lane) {
        total = Function()(total, warp.read<T>(instruction.operands[1], lane));
      });
      warp.fill(instruction.operands[0], members, [&](int) { return total; });
      lanes &= ~members;
    }
  };
}

static void decodeReduction(Decoder &decoder) {
  Type type = decoder.takeType();
  decoder.require(type.bits == 32 && !type.isFloat());
  decoder.expectOperands(3);
  auto order = [&](auto function) {
    return type == s32 ? getReduction<int32_t>(function) : getReduction<uint32_t>(function);
  };
  std::array handlers = {getReduction<uint32_t>(std::plus()),
                         order([](auto a, auto b) { return std::min(a, b); }),
                         order([](auto a, auto b) { return std::max(a, b); }),
                         getReduction<uint32_t>(std::bit_and()),
                         getReduction<uint32_t>(std::bit_or()),
                         getReduction<uint32_t>(std::bit_xor())};
  emitCollective(decoder, handlers[decoder.takeOne({"add", "min", "max", "and", "or", "xor"})],
                 {decoder.write(0, b32), decoder.read(1, b32)});
}

template <typename T>
static void matchAny(Warp &warp, const Instruction &instruction, Mask lanes) {
  checkMembers(warp, instruction, lanes);
  const auto &values = warp.get<Row<T>>(instruction.operands[1]);
  Row<Mask> matches = {};
  forEachLane(lanes, [&](int lane) {
    matches[lane] = lanes & warp.read<Mask>(instruction.members, lane) &
                    findLanes([&](int other) { return values[other] == values[lane]; });
  });
  warp.write(instruction.operands[0], matches, lanes);
}

static void passWarpBarrier(Warp &warp, const Instruction &instruction, Mask lanes) {
  checkMembers(warp, instruction, lanes);
  warp.block->races.passWarpBarrier();
}

/// Hands out what the threads brought to a barrier.
template <typename Function>
static Handler getTally(Function) {
  return [](Warp &warp, const Instruction &instruction, Mask lanes) {
    warp.fill(instruction.operands[0], lanes, [&](int) { return Function()(*warp.block); });
  };
}

static void decodeBarrier(Decoder &decoder) {
  if (decoder.take("warp")) {
    decoder.require(decoder.take("sync"));
    decoder.expectOperands(1);
    return emitCollective(decoder, passWarpBarrier, {});
  }
  decoder.take("cta");
  decoder.take("aligned");
  bool reduces = decoder.takeOne({"sync", "red"});
  // A further operand would make it a barrier of only some warps.
  decoder.expectOperands(reduces ? 3 : 1);
  Operand vote = reduces ? decoder.read(2, pred) : decoder.builder.getConstant(0, pred);
  decoder.emit(nullptr, {vote}).flow = Flow::Barrier;
  decoder.builder.kernel.hasBarrier = true;
  if (!reduces)
    return;
  std::array handlers = {getTally([](const Block &block) { return block.votes; }),
                         getTally([](const Block &block) { return block.votes == block.threads; }),
                         getTally([](const Block &block) { return block.votes != 0; })};
  int mode = decoder.takeOne({"popc", "and", "or"});
  decoder.require((decoder.takeType() == pred) == (mode != 0));
  decoder.emit(handlers[mode], {decoder.write(0, mode ? pred : b32)});
}

static void getActiveMask(Warp &warp, const Instruction &instruction, Mask lanes) {
  warp.fill(instruction.operands[0], lanes, [&](int) { return lanes; });
}

bool gpusim::decodeCollective(Decoder &decoder) {
  if (decoder.is("bar") || decoder.is("barrier")) {
    decodeBarrier(decoder);
  } else if (decoder.is("shfl") && decoder.take("sync")) {
    decodeShuffle(decoder);
  } else if (decoder.is("vote") && decoder.take("sync")) {
    decodeVote(decoder);
  } else if (decoder.is("redux") && decoder.take("sync")) {
    decodeReduction(decoder);
  } else if (decoder.is("match") && decoder.take("sync") && decoder.take("any")) {
    Type type = decoder.takeType();
    decoder.expectOperands(3);
    emitCollective(decoder, type.isWide() ? matchAny<uint64_t> : matchAny<uint32_t>,
                   {decoder.write(0, b32), decoder.read(1, type)});
  } else if (decoder.is("activemask")) {
    decoder.emitPlain(getActiveMask, {decoder.takeType()});
  } else {
    return false;
  }
  return true;
}
