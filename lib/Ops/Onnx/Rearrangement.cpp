/// Ops that move elements by their positions, and that pack codes into words.
#include "Layers.h"

#include <bit>

namespace rushlight::ops::onnx {

/// Permutes the six axes of `split`, and merges them into an image of `sizes`. Its channels, which
/// are the first `channelAxes` after the batch in `order`, stay last if those of `x` are.
static Tensor regroup(const Tensor &x, const Shape &split, Axes order, int64_t channelAxes,
                      const Shape &sizes) {
  if (!isStoredChannelsLast(x))
    return reshape(permute(reshape(x, split), order), sizes);
  std::rotate(order.begin() + 1, order.begin() + 1 + channelAxes, order.end());
  return moveAxis(
      reshape(permute(reshape(x, split), order), {sizes[0], sizes[2], sizes[3], sizes[1]}), -1, 1);
}

/// Whether the place in a block changes more slowly than the channel.
static bool parseBlockOrder(const Tensor &x, SymInt block, const std::string &mode) {
  requireRank(x, 4, "the input");
  require(block > 0, "'blocksize' must be positive, got {}", block);
  requireValidSizes({block, block});
  return parseMode("mode", mode, {"DCR", "CRD"}) == 0;
}

static Tensor depthToSpace(const Tensor &input, SymInt block, const std::string &mode) {
  bool isBlockFirst = parseBlockOrder(input, block, mode);
  SymInt batch = input.getSize(0), depth = floorDiv(input.getSize(1), block * block),
         height = input.getSize(2), width = input.getSize(3);
  Tensor x = matchSizes(input, {batch, depth * block * block, height, width}, "the input");
  Shape sizes{batch, depth, height * block, width * block};
  return isBlockFirst
             ? regroup(x, {batch, block, block, depth, height, width}, {0, 3, 4, 1, 5, 2}, 1, sizes)
             : regroup(x, {batch, depth, block, block, height, width}, {0, 1, 4, 2, 5, 3}, 1,
                       sizes);
}

static Tensor spaceToDepth(const Tensor &input, SymInt block, const std::string &mode) {
  bool isBlockFirst = parseBlockOrder(input, block, mode);
  SymInt batch = input.getSize(0), depth = input.getSize(1),
         height = floorDiv(input.getSize(2), block), width = floorDiv(input.getSize(3), block);
  return regroup(matchSizes(input, {batch, depth, height * block, width * block}, "the input"),
                 {batch, depth, height, block, width, block},
                 isBlockFirst ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4}, 3,
                 {batch, depth * block * block, height, width});
}

static Tensor cropOrPad(const Tensor &input, const Shape &sizes, const std::optional<Axes> &given) {
  Axes axes = given.value_or(getAxisRange(input.getRank()));
  require(sizes.size() == input.getAxes(axes).size(), "expected {} sizes, got {}", std::ssize(axes),
          sizes);
  requireValidSizes(sizes);
  Tensor x = input;
  Shape wanted = x.getSizes(), before(x.getRank(), 0), after = before;
  for (size_t index = 0; index < axes.size(); ++index) {
    int64_t axis = x.getAxis(axes[index]);
    SymInt length = x.getSize(axis), kept = min(length, sizes[index]);
    x = slice(x, axis, floorDiv(length - kept, 2), kept);
    wanted[axis] = sizes[index];
    before[axis] = floorDiv(sizes[index] - kept, 2);
    after[axis] = sizes[index] - kept - before[axis];
  }
  return matchSizes(pad(x, before, after, 0), wanted, "the result");
}

static Tensor reverseSequences(const Tensor &x, const Tensor &lengths, int64_t batchAxis,
                               int64_t timeAxis) {
  require(batchAxis + timeAxis == 1 && (timeAxis == 0 || timeAxis == 1),
          "the axes of the batch and the time must be 0 and 1");
  Shape sizes{x.getSize(0), x.getSize(1)};
  Tensor ends = unsqueeze(matchSizes(lengths, {sizes[batchAxis]}, "the lengths"), timeAxis);
  ends =
      guard(ends, (ends >= 0) & (ends <= sizes[timeAxis]),
            makeMessage("there are {} steps, so no sequence has the length {}", sizes[timeAxis]));
  std::vector<Tensor> indices{getIndexAlong(sizes, 0), getIndexAlong(sizes, 1)};
  Tensor &time = indices[timeAxis];
  time = where(time < ends, ends - 1 - time, time);
  return gather(x, indices);
}

static Tensor oneHot(const Tensor &indices, const Tensor &givenDepth, const Tensor &givenValues,
                     int64_t dim) {
  SymInt depth = readIntegers(getScalar(givenDepth, "depth").to(DType::I64), {0, maxSize})[0];
  Tensor values = matchSizes(givenValues, {2}, "the values");
  Tensor classes = unsqueeze(indices.to(DType::I64), dim);
  int64_t axis = classes.getAxis(dim);
  Tensor isHot = equal(where(classes < 0, classes + depth, classes),
                       getIndexAlong(withSize(classes.getSizes(), axis, depth), axis));
  return where(isHot, select(values, 0, 1), select(values, 0, 0));
}

static Tensor eyeLike(const Tensor &x, OptionalDType dtype, SymInt offset) {
  requireRank(x, 2, "the input");
  return equal(getIndexAlong(x.getSizes(), 1) - getIndexAlong(x.getSizes(), 0), offset)
      .to(dtype.value_or(x.getDType()));
}

namespace {
/// Codes are the digits of groups, and the bits of the groups follow one another through the words.
struct Packing {
  Packing(std::optional<int64_t> bits, std::optional<int64_t> givenDigits,
          std::optional<int64_t> givenRadix) {
    require(bits ? !givenDigits && !givenRadix && *bits >= 1 && *bits <= 8
                 : givenDigits > 0 && givenRadix >= 2 && givenRadix <= 256,
            "expected either 'bits' from 1 to 8, or a 'radix' from 2 to 256 with a 'group_size'");
    radix = bits ? int64_t(1) << *bits : *givenRadix;
    int64_t values = 1;
    for (int64_t digit = 0; digit < givenDigits.value_or(1); ++digit) {
      units.push_back(values);
      require(!__builtin_mul_overflow(values, radix, &values), "a group must fit in 63 bits");
    }
    groupBits = std::bit_width(uint64_t(values - 1));
  }

  int64_t radix, groupBits;
  /// What each digit of a group counts for.
  Shape units;
};
} // namespace

/// Cuts the last axis into `count` runs of `length` along a new one, with zeros for what is
/// missing.
static Tensor cutIntoRuns(const Tensor &x, SymInt count, SymInt length) {
  Shape none(x.getRank(), 0), rows = getSizeRange(x, 0, x.getRank() - 1);
  SymInt missing = max(count * length - x.getSize(-1), 0);
  Tensor padded = pad(x, none, withSize(none, x.getRank() - 1, missing), 0);
  return reshape(slice(padded, -1, 0, count * length), concat(rows, {count, length}));
}

static Tensor joinRuns(const Tensor &x) {
  return reshape(x, concat(getSizeRange(x, 0, x.getRank() - 2), {x.getSize(-2) * x.getSize(-1)}));
}

/// The stream of bits in words of `from` bits, as `count` words of `to` bits.
static Tensor recutBits(const Tensor &words, int64_t from, int64_t to, SymInt count) {
  Tensor bits = apply(MapKind::ShiftRight, {unsqueeze(words.to(DType::I64), -1), iota(from)}) & 1;
  return sum(apply(MapKind::ShiftLeft, {cutIntoRuns(joinRuns(bits), count, to), iota(to)}),
             {words.getRank()});
}

static int64_t getWordBits(int64_t code) {
  require(code == UInt32 || decodeElementType(code) == DType::U8,
          "expected unsigned words of 8 or 32 bits");
  return code == UInt32 ? 32 : 8;
}

static Tensor packCodes(const Tensor &codes, int64_t axis, std::optional<int64_t> bits,
                        std::optional<int64_t> digits, int64_t code, std::optional<int64_t> radix) {
  Packing packing(bits, digits, radix);
  Tensor x = moveAxis(codes, axis, -1).to(DType::I64);
  x = guard(x, x < packing.radix, makeMessage("the radix {} has no digit {}", packing.radix));
  SymInt groups = ceilDiv(x.getSize(-1), std::ssize(packing.units));
  Tensor numbers =
      sum(cutIntoRuns(x, groups, std::ssize(packing.units)) * makeIntegers(packing.units),
          {x.getRank()});
  SymInt words = ceilDiv(groups * packing.groupBits, getWordBits(code));
  Tensor result = recutBits(numbers, packing.groupBits, getWordBits(code), words);
  return convertElements(moveAxis(result, -1, axis), code);
}

static Tensor unpackCodes(const Tensor &packed, SymInt count, int64_t axis,
                          std::optional<int64_t> bits, std::optional<int64_t> digits,
                          std::optional<int64_t> radix) {
  Packing packing(bits, digits, radix);
  requireValidSizes({count});
  int64_t wordBits = getWordBits(getElementCode(packed));
  SymInt groups = ceilDiv(count, std::ssize(packing.units));
  SymInt words = ceilDiv(groups * packing.groupBits, wordBits);
  require(eq(packed.getSize(axis), words), "{} codes take {} words, got {}", count, words,
          packed.getSize(axis));
  Tensor numbers = recutBits(moveAxis(packed, axis, -1), wordBits, packing.groupBits, groups);
  Tensor shifted = apply(MapKind::Div, {unsqueeze(numbers, -1), makeIntegers(packing.units)});
  Tensor codes = apply(MapKind::Rem, {shifted, Operand(packing.radix)}).to(DType::U8);
  return moveAxis(slice(joinRuns(codes), -1, 0, count), -1, axis);
}

template <>
void registerFamily<"Rearrangement">(Registry &ops) {
  ops.add(1, "DepthToSpace(Tensor input, *, int blocksize, str mode=\"DCR\")", depthToSpace);
  ops.add(1, "SpaceToDepth(Tensor input, *, int blocksize, str mode=\"DCR\")", spaceToDepth);
  ops.add(18, "CenterCropPad(Tensor input_data, SymInt[] shape, *, int[]? axes)", cropOrPad);
  ops.add(
      10,
      "ReverseSequence(Tensor input, Tensor sequence_lens, *, int batch_axis=1, int time_axis=0)",
      reverseSequences);
  ops.add(9, "OneHot(Tensor indices, Tensor depth, Tensor values, *, int axis=-1)", oneHot);
  ops.add(9, "EyeLike(Tensor input, *, ScalarType? dtype, int k=0)", eyeLike);
  ops.add(14, "Trilu(Tensor input, SymInt k=0, *, bool upper=1)",
          [](const Tensor &x, SymInt offset, bool isUpper) {
            return aten(isUpper ? "triu" : "tril", x, offset);
          });
  ops.add(29,
          "Pack(Tensor X, *, int axis=-1, int? bits, int? group_size, int output_type=2, int? "
          "radix)",
          packCodes);
  ops.add(29,
          "Unpack(Tensor X, SymInt count, *, int axis=-1, int? bits, int? group_size, int? radix)",
          unpackCodes);
}

} // namespace rushlight::ops::onnx
