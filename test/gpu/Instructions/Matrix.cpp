/// `ldmatrix` and `mma.sync`, in the shapes that tests check against another compiler's kernels.
#include "Instructions/Access.h"
#include "Instructions/Decoder.h"
#include "Instructions/Numbers.h"

using namespace gpusim;

constexpr int matrixSide = 8;

/// Each eight lanes give the rows of a matrix. `detail` says that it is transposed.
static void loadMatrices(Warp &warp, const Instruction &instruction, Mask) {
  Mask lanes = allLanes >> (warpSize - instruction.count * matrixSide);
  Row<std::array<uint16_t, matrixSide>> rows;
  while (lanes) {
    Request request = warp.takeRequest(instruction.address, sizeof(rows[0]), lanes);
    if (request.region->space != Space::Shared)
      refuseLane(CUDA_ERROR_ILLEGAL_ADDRESS, getFirstLane(request.lanes),
                 "stray access outside shared memory");
    noteRead(warp, instruction, request, AccessKind::Plain);
    forEachLane(request.lanes, [&](int lane) {
      std::memcpy(&rows[lane], request.getBytes(lane), sizeof(rows[0]));
    });
  }
  for (int index = 0; index < instruction.count; ++index) {
    const auto *matrix = &rows[index * matrixSide];
    // A register's row, read as halves, is the matrix in row-major order.
    auto &result = warp.get<std::array<uint16_t, 2 * warpSize>>(instruction.operands[index]);
    if (!instruction.detail)
      std::memcpy(&result, matrix, sizeof(result));
    else
      for (int row = 0; row < matrixSide; ++row)
        for (int column = 0; column < matrixSide; ++column)
          result[row * matrixSide + column] = matrix[column][row];
  }
}

static void decodeMatrixLoad(Decoder &decoder) {
  decoder.require(decoder.take("m8n8") && decoder.takeType() == b16);
  decoder.expectOperands(2);
  std::span<const Term> items = decoder.getItems(0);
  decoder.require(items.size() == 1 << decoder.takeOne({"x1", "x2", "x4"}));
  Instruction &instruction = decoder.emit(loadMatrices);
  instruction.flow = Flow::WarpAligned;
  instruction.address = decoder.getAddress(1, decoder.takeSpace());
  instruction.count = items.size();
  instruction.detail = decoder.take("trans");
  for (size_t index = 0; index < items.size(); ++index)
    instruction.operands[index] = decoder.write(items[index], b32);
}

namespace {

template <typename Stored, typename Value>
struct Element {
  using Bits = Stored;
  static Value widen(Stored bits) { return bits; }
};

template <typename Format>
struct HalfElement : Format {
  using Bits = uint16_t;
};

struct TensorFloatElement {
  using Bits = uint32_t;
  static float widen(Bits bits) { return std::bit_cast<float>(bits >> 13 << 13); }
};

/// Where the fragments start among an instruction's operands.
constexpr int resultAt = 0, leftAt = 4, rightAt = 8, addendAt = 10;

} // namespace

/// A register of the left operand holds eight rows of a slice of the depth, in row-major order, and
/// one of the right holds eight columns likewise. The left's alternate between the first eight rows
/// and the rest. A lane has two neighbours in a row of the result.
template <typename Left, typename Right, bool HasHalfSums = false>
static void multiply(Warp &warp, const Instruction &instruction, Mask) {
  using Value = decltype(Left::widen(0));
  constexpr int parts = sizeof(Value) == 8 ? 1 : 2;
  constexpr int count = warpSize * 8 / parts / sizeof(typename Left::Bits);
  constexpr int depth = count / matrixSide;
  const auto &operands = instruction.operands;
  auto widen = [&]<typename Format>(Format, int position) {
    const auto &bits = warp.get<std::array<typename Format::Bits, count>>(operands[position]);
    std::array<Value, count> values;
    for (int index = 0; index < count; ++index)
      values[index] = Format::widen(bits[index]);
    return values;
  };

  using SumRow [[gnu::vector_size(matrixSide * sizeof(Value))]] = Value;
  SumRow sums[parts][matrixSide] = {};
  for (int slice = 0; slice < parts; ++slice) {
    std::array columns = widen(Right(), rightAt + slice);
    SumRow right[depth];
    for (int step = 0; step < depth; ++step)
      for (int column = 0; column < matrixSide; ++column)
        right[step][column] = columns[column * depth + step];
    for (int part = 0; part < parts; ++part) {
      std::array left = widen(Left(), leftAt + slice * parts + part);
      for (int step = 0; step < depth; ++step)
        for (int row = 0; row < matrixSide; ++row)
          sums[part][row] += right[step] * left[row * depth + step];
    }
  }

  std::array<Row<Slot<Value>>, 4> results = {};
  for (int index = 0; index < 2 * parts; ++index) {
    int part = index / 2, side = index % 2;
    const Value *products = reinterpret_cast<const Value *>(sums[part]) + side;
    for (int lane = 0; lane < warpSize; ++lane) {
      if constexpr (HasHalfSums) {
        float addend =
            Half::widen(warp.read<uint32_t>(operands[addendAt + part], lane) >> side * 16);
        results[part][lane] |= uint32_t(Half::narrow(addend + products[2 * lane])) << side * 16;
      } else {
        results[index][lane] =
            toSlot(warp.read<Value>(operands[addendAt + index], lane) + products[2 * lane]);
      }
    }
  }
  for (int index = 0; index < instruction.count; ++index)
    warp.write(operands[resultAt + index], results[index], allLanes);
  ++warp.block->counters.matrixInstructions;
}

static Handler findProduct(Decoder &decoder, Type sum, Type left, Type right) {
  using SignedByte = Element<int8_t, int32_t>;
  using UnsignedByte = Element<uint8_t, int32_t>;
  if (sum == s32 && left.bits == 8 && right.bits == 8 && decoder.take("m16n8k32")) {
    // Sums come nowhere near the limit at which this would matter.
    decoder.take("satfinite");
    auto choose = [&]<typename Left>(Left) -> Handler {
      return right.kind == Type::Signed ? multiply<Left, SignedByte> : multiply<Left, UnsignedByte>;
    };
    return left.kind == Type::Signed ? choose(SignedByte()) : choose(UnsignedByte());
  }
  if (left != right)
    return nullptr;
  if (sum == f32 && left == tf32 && decoder.take("m16n8k8"))
    return multiply<TensorFloatElement, TensorFloatElement>;
  if (sum == f64 && left == f64 && decoder.take("m8n8k4"))
    return multiply<Element<double, double>, Element<double, double>>;
  if (sum == f16 && left == f16 && decoder.take("m16n8k16"))
    return multiply<HalfElement<Half>, HalfElement<Half>, true>;
  if (sum == f32 && (left == f16 || left == bf16) && decoder.take("m16n8k16"))
    return withHalf(left, []<typename Format>(Format) -> Handler {
      return multiply<HalfElement<Format>, HalfElement<Format>>;
    });
  return nullptr;
}

static void decodeMatrixProduct(Decoder &decoder) {
  Type sum = decoder.takeType(), left = decoder.takeType(), right = decoder.takeType();
  decoder.require(decoder.takeType() == sum && decoder.take("row") && decoder.take("col"));
  decoder.require(decoder.statement.opcode.find(".row.col") != std::string_view::npos);
  decoder.expectOperands(4);
  Instruction &instruction = decoder.emit(findProduct(decoder, sum, left, right));
  decoder.require(instruction.run);
  instruction.flow = Flow::WarpAligned;
  instruction.count = sum.bits == 32 ? 4 : 2;
  size_t parts = sum.isWide() ? 1 : 2, sums = instruction.count;
  std::array counts = {sums, parts * parts, parts, sums};
  std::array starts = {resultAt, leftAt, rightAt, addendAt};
  Type storage = sum.isWide() ? f64 : f32;
  for (size_t position = 0; position < counts.size(); ++position) {
    std::span<const Term> items = decoder.getItems(position);
    decoder.require(items.size() == counts[position]);
    for (size_t index = 0; index < items.size(); ++index)
      instruction.operands[starts[position] + index] =
          position ? decoder.read(items[index], storage) : decoder.write(items[index], storage);
  }
}

bool gpusim::decodeMatrix(Decoder &decoder) {
  if (!decoder.is("ldmatrix") && !decoder.is("mma"))
    return false;
  decoder.require(decoder.take("sync") && decoder.take("aligned"));
  if (decoder.is("mma"))
    decodeMatrixProduct(decoder);
  else
    decodeMatrixLoad(decoder);
  return true;
}
