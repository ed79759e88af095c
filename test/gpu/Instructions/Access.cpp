/// Loads, stores, atomics and asynchronous copies. `detail` has the kind of each access.
#include "Instructions/Access.h"

#include "Instructions/Lanewise.h"
#include "Instructions/Numbers.h"

#include <algorithm>

using namespace gpusim;

/// Returns whether other threads can reach that memory.
static bool count(Warp &warp, const Instruction &instruction, const Request &request,
                  bool isStore) {
  KernelCounters &counters = warp.block->counters;
  Space space = request.region->space;
  if (space == Space::Global)
    counters.countGlobal(request, isStore, instruction.line);
  else if (space == Space::Shared)
    counters.countShared(request, instruction.line);
  else if (space == Space::Local)
    ++counters.localRequests;
  else if (isStore)
    refuseLane(CUDA_ERROR_ILLEGAL_ADDRESS, getFirstLane(request.lanes),
               "stray store to constant memory or a kernel's parameter");
  return space == Space::Global || space == Space::Shared;
}

void gpusim::noteRead(Warp &warp, const Instruction &instruction, const Request &request,
                      AccessKind kind) {
  if (count(warp, instruction, request, /*isStore=*/false))
    warp.block->races.read(request, kind);
}

static void noteWrite(Warp &warp, const Instruction &instruction, const Request &request,
                      AccessKind kind, Mask unchanged) {
  if (count(warp, instruction, request, /*isStore=*/true))
    warp.block->races.write(request, kind, unchanged);
}

template <typename T, typename Stored>
static void load(Warp &warp, const Instruction &instruction, Mask lanes) {
  while (lanes) {
    Request request = warp.takeRequest(instruction.address, sizeof(T) * instruction.count, lanes);
    noteRead(warp, instruction, request, AccessKind(instruction.detail));
    for (int element = 0; element < instruction.count; ++element) {
      const std::byte *data = request.region->data + element * sizeof(T);
      Row<Stored> values;
      const auto *first = reinterpret_cast<const T *>(data + request.offsets[0]);
      if (request.isUniform())
        values.fill(*first);
      else if (request.stride == sizeof(T))
        std::copy_n(first, warpSize, values.begin());
      else
        for (int lane = 0; lane < warpSize; ++lane)
          values[lane] = *reinterpret_cast<const T *>(data + request.offsets[lane]);
      warp.write(instruction.operands[element], values, request.lanes);
    }
  }
}

/// All lanes read one parameter, whose bounds have been checked.
template <typename T, typename Stored>
static void loadParameter(Warp &warp, const Instruction &instruction, Mask lanes) {
  const std::byte *data = warp.block->parameters.data + instruction.address.offset;
  for (int element = 0; element < instruction.count; ++element) {
    Row<Stored> values;
    values.fill(reinterpret_cast<const T *>(data)[element]);
    warp.write(instruction.operands[element], values, lanes);
  }
}

template <typename T, typename Stored>
static void store(Warp &warp, const Instruction &instruction, Mask lanes) {
  while (lanes) {
    Request request = warp.takeRequest(instruction.address, sizeof(T) * instruction.count, lanes);
    Mask changed = 0;
    for (int element = 0; element < instruction.count; ++element) {
      std::byte *data = request.region->data + element * sizeof(T);
      const auto &values = warp.get<Row<Stored>>(instruction.operands[element]);
      forEachLane(request.lanes, [&](int lane) {
        T value = values[lane], &target = *reinterpret_cast<T *>(data + request.offsets[lane]);
        changed |= Mask(std::exchange(target, value) != value) << lane;
      });
    }
    noteWrite(warp, instruction, request, AccessKind(instruction.detail), ~changed);
  }
}

static AccessKind takeOrdering(Decoder &decoder) {
  decoder.takeAny({"cta", "gpu", "sys"});
  return decoder.takeAny({"weak", "volatile", "relaxed", "acquire", "release", "acq_rel"}) > 0
             ? AccessKind::Strong
             : AccessKind::Plain;
}

/// Returns how many operands they add.
static int takeCacheHints(Decoder &decoder) {
  decoder.takeAny({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  decoder.takeAny({"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last",
                   "L1::no_allocate"});
  decoder.takeAny({"L2::64B", "L2::128B", "L2::256B"});
  return decoder.take("L2::cache_hint");
}

template <typename Make>
static Handler withElement(Type type, Type storage, const Make &make) {
  if (type.isWide())
    return make(uint64_t(), uint64_t());
  return withSlot(storage, [&](auto slot) {
    auto choose = [&]<typename T>(T) {
      return type.kind == Type::Signed ? make(std::make_signed_t<T>(), slot) : make(T(), slot);
    };
    int bytes = type.getBytes();
    return bytes == 1 ? choose(uint8_t(0)) : bytes == 2 ? choose(uint16_t(0)) : choose(uint32_t(0));
  });
}

static void decodeLoadOrStore(Decoder &decoder) {
  bool isStore = decoder.is("st");
  Type type = decoder.takeType();
  Address address = decoder.getAddress(isStore ? 0 : 1, decoder.takeSpace());
  AccessKind kind =
      !isStore && decoder.take("nc") ? AccessKind::NonCoherent : takeOrdering(decoder);
  decoder.expectOperands(2 + takeCacheHints(decoder));
  std::span<const Term> items = decoder.getItems(isStore ? 1 : 0);
  size_t bytes = type.getBytes() * items.size();
  decoder.require(items.size() == 1 << (decoder.takeAny({"v2", "v4"}) + 1) && bytes && bytes <= 16);

  bool isWide = std::ranges::any_of(
      items, [&](const Term &item) { return decoder.getStorage(item, type).isWide(); });
  bool isParameter = address.space == Space::Parameter && decoder.getTerm(1).variable &&
                     address.offset % bytes == 0 && address.offset < INT32_MAX &&
                     address.offset + bytes <= decoder.builder.getParameterBytes();
  Handler run = withElement(type, isWide ? b64 : b32, [&]<typename T, typename Stored>(T, Stored) {
    return isStore       ? store<std::make_unsigned_t<T>, Stored>
           : isParameter ? loadParameter<T, Stored>
                         : load<T, Stored>;
  });
  Instruction &instruction = decoder.emit(run);
  instruction.address = address;
  instruction.count = items.size();
  instruction.detail = uint32_t(kind);
  for (size_t index = 0; index < items.size(); ++index) {
    Type storage = isWide ? b64 : decoder.getStorage(items[index], type);
    instruction.operands[index] =
        isStore ? decoder.read(items[index], storage) : decoder.write(items[index], storage);
  }
}

enum class Update { Add, Min, Max, And, Or, Xor, Increment, Decrement, Exchange, CompareAndSwap };

static uint64_t addFloats(uint64_t a, uint64_t b, Type type, bool flushes) {
  auto flush = [&](double value) {
    return flushes && std::abs(value) < 0x1p-126 ? std::copysign(0.0, value) : value;
  };
  uint64_t sum = 0;
  for (int shift = 0; shift < type.bits * type.count; shift += type.bits) {
    double value = flush(decodeNumber(a >> shift, type)) + flush(decodeNumber(b >> shift, type));
    sum |= encodeNumber(flush(value), type) << shift;
  }
  return sum;
}

template <typename T>
static T update(Update kind, T old, T a, T b) {
  switch (kind) {
  case Update::Add:
    return old + a;
  case Update::Min:
    return std::min(old, a);
  case Update::Max:
    return std::max(old, a);
  case Update::And:
    return old & a;
  case Update::Or:
    return old | a;
  case Update::Xor:
    return old ^ a;
  case Update::Increment:
    return old >= a ? 0 : old + 1;
  case Update::Decrement:
    return old == 0 || old > a ? a : old - 1;
  case Update::Exchange:
    return a;
  case Update::CompareAndSwap:
    return old == a ? b : old;
  }
  return old;
}

/// Here `detail` has the `Update`.
template <typename T>
static void updateAtomically(Warp &warp, const Instruction &instruction, Mask lanes) {
  const auto &operands = instruction.operands;
  while (lanes) {
    Request request = warp.takeRequest(instruction.address, sizeof(T), lanes);
    noteWrite(warp, instruction, request, AccessKind::Strong, /*unchanged=*/0);
    bool flushes = instruction.type == f32 && request.region->space == Space::Global;
    forEachLane(request.lanes, [&](int lane) {
      T &target = *reinterpret_cast<T *>(request.getBytes(lane));
      T old = target, a = warp.read<T>(operands[1], lane), b = warp.read<T>(operands[2], lane);
      target = instruction.type.isFloat() ? T(addFloats(old, a, instruction.type, flushes))
                                          : update(Update(instruction.detail), old, a, b);
      warp.writeLane(operands[0], lane, old, sizeof(T) == 8);
    });
  }
}

static void decodeAtomic(Decoder &decoder) {
  Type type = decoder.takeType();
  takeOrdering(decoder);
  decoder.take("noftz");
  auto kind = Update(
      decoder.takeOne({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"}));
  decoder.require(type.bits >= 16 && (!type.isFloat() || kind == Update::Add));
  size_t first = decoder.is("atom"), last = first + (kind == Update::CompareAndSwap ? 2 : 1);
  decoder.expectOperands(last + 1 + takeCacheHints(decoder));
  Handler run = withInteger({type.kind, uint8_t(type.getBytes() * 8)},
                            []<typename T>(T) -> Handler { return updateAtomically<T>; });
  Operand result = first ? decoder.write(0, type) : decoder.builder.getScratch(0, type);
  Instruction &instruction =
      decoder.emit(run, {result, decoder.read(first + 1, type), decoder.read(last, type)});
  instruction.address = decoder.getAddress(first, decoder.takeSpace());
  instruction.type = type;
  instruction.detail = uint32_t(kind);
}

/// Its operands are the base of the source, and how many bytes to read there. The bytes move at
/// once, but the destination may not be touched until they land. `detail` has its size.
static void startCopy(Warp &warp, const Instruction &instruction, Mask lanes) {
  int size = instruction.detail;
  const auto &lengths = warp.get<Row<uint32_t>>(instruction.operands[1]);
  if (Mask tooLong = lanes & findLanes([&](int lane) { return lengths[lane] > size; }))
    refuseLane(CUDA_ERROR_LAUNCH_FAILED, getFirstLane(tooLong), "the source exceeds the copy");
  Row<std::array<std::byte, 16>> values = {};
  Address source = {instruction.operands[0], true, Space::Global,
                    uint64_t(int32_t(instruction.target))};
  Mask whole = lanes & findLanes([&](int lane) { return lengths[lane] == size; });
  for (Mask rest = whole; rest;) {
    Request request = warp.takeRequest(source, size, rest);
    noteRead(warp, instruction, request, AccessKind::Plain);
    forEachLane(request.lanes,
                [&](int lane) { std::memcpy(&values[lane], request.getBytes(lane), size); });
  }
  forEachLane(lanes & ~whole, [&](int lane) {
    // The address is aligned even if little or nothing is read there.
    if ((warp.read<uint64_t>(source.base, lane) + source.offset) % size)
      refuseLane(CUDA_ERROR_MISALIGNED_ADDRESS, lane, "misaligned access to {} bytes", size);
    for (Address at = source; at.offset - source.offset < lengths[lane]; ++at.offset) {
      Mask one = Mask(1) << lane;
      Request request = warp.takeRequest(at, 1, one);
      warp.block->races.read(request, AccessKind::Plain);
      values[lane][at.offset - source.offset] = *request.getBytes(lane);
    }
  });
  while (lanes) {
    Request request = warp.takeRequest(instruction.address, size, lanes);
    Mask unchanged = 0;
    forEachLane(request.lanes, [&](int lane) {
      unchanged |= Mask(std::memcmp(request.getBytes(lane), &values[lane], size) == 0) << lane;
      std::memcpy(request.getBytes(lane), &values[lane], size);
    });
    noteWrite(warp, instruction, request, AccessKind::InFlight, unchanged);
    warp.copies.push_back({request, warp.committedGroups});
  }
  ++warp.block->counters.asyncCopies;
}

static void commitCopies(Warp &warp, const Instruction &, Mask lanes) {
  for (int lane = 0; lane < warpSize; ++lane)
    warp.committedGroups[lane] += hasLane(lanes, lane);
}

/// `detail` is how many of the latest groups may stay in flight.
static void awaitCopies(Warp &warp, const Instruction &instruction, Mask lanes) {
  for (Warp::AsyncCopy &copy : warp.copies) {
    Mask waiting = copy.destination.lanes;
    Mask landed = waiting & lanes & findLanes([&](int lane) {
                    return warp.committedGroups[lane] - copy.groups[lane] > instruction.detail;
                  });
    copy.destination.lanes = landed;
    warp.block->races.land(copy.destination);
    copy.destination.lanes = waiting & ~landed;
  }
  std::erase_if(warp.copies, [](const Warp::AsyncCopy &copy) { return !copy.destination.lanes; });
}

static void decodeCopy(Decoder &decoder) {
  uint64_t size = decoder.getInteger(2);
  decoder.require(size == 16 || (decoder.take("ca") && (size == 4 || size == 8)));
  decoder.require(decoder.takeSpace() == Space::Shared && decoder.takeSpace() == Space::Global);
  size_t operands = decoder.countOperands() - takeCacheHints(decoder);
  decoder.require(operands == 3 || operands == 4);
  Address source = decoder.getAddress(1, Space::Global);
  decoder.require(source.isWide && source.offset == int32_t(source.offset));
  Instruction &instruction =
      decoder.emit(startCopy, {source.base, decoder.read(operands - 1, b32)});
  instruction.address = decoder.getAddress(0, Space::Shared);
  instruction.target = source.offset;
  instruction.detail = size;
}

static void decodeAsync(Decoder &decoder) {
  if (decoder.take("commit_group")) {
    decoder.emit(commitCopies);
  } else if (decoder.take("wait_group")) {
    decoder.emit(awaitCopies).detail = decoder.getInteger(0);
  } else if (decoder.take("wait_all")) {
    decoder.emit(commitCopies);
    decoder.emit(awaitCopies);
  } else {
    decodeCopy(decoder);
  }
}

bool gpusim::decodeAccess(Decoder &decoder) {
  if (decoder.is("ld") || decoder.is("st")) {
    decodeLoadOrStore(decoder);
  } else if (decoder.is("atom") || decoder.is("red")) {
    decodeAtomic(decoder);
  } else if (decoder.is("cp") && decoder.take("async")) {
    decodeAsync(decoder);
  } else if (decoder.is("membar") || decoder.is("fence")) {
    // Accesses happen in order anyway. A fence excuses no race.
    decoder.takeAny({"sc", "gl"});
    takeOrdering(decoder);
  } else if (decoder.is("prefetch")) {
    decoder.takeSpace();
    decoder.takeOne({"L1", "L2", "L2::evict_last", "L2::evict_normal"});
  } else {
    return false;
  }
  return true;
}
