#include "rushlight/Support/StoredBlockFormats.h"

#include "rushlight/Support/Error.h"

#include <algorithm>

using namespace rushlight;

static constexpr int64_t byte = 8;

/// `count` numbers from the byte `first` on, in runs of `run` neighbours that have a byte each. The
/// next run has the next bits of the same bytes, until those are full.
static BitField inRuns(int64_t bits, int64_t first, int64_t count, int64_t run) {
  int64_t runs = byte / bits;
  return {bits, first * byte, {{count / runs / run, run * byte}, {runs, bits}, {run, byte}}};
}

/// The fifth bits of 32 codes, one after another. A word has those of a whole run of low bits.
static BitField fifthBits(int64_t first) { return {1, first * byte, {{2, 16}, {16, 1}}, 16}; }

static StoredIntegers signedBytes(int64_t first, int64_t count) {
  return {.fields = {inRuns(8, first, count, count)}, .isSigned = true};
}

static StoredFactor negated(StoredFactor factor) {
  factor.isNegated = true;
  return factor;
}

static std::vector<StoredBlockFormat> listFormats() {
  // Of the eight multipliers of Q4_K and Q5_K, the first four have six bits of a byte. The others
  // have the two bits that are left of those bytes, and a nibble elsewhere.
  StoredFactor kScale{
      0, {{{4, 4 * byte, {{2, 8 * byte}, {4, byte}}}, {2, 4 * byte + 4, {{2, 2}, {4, byte}}}}}};
  StoredFactor kOffset = negated(
      {2,
       {{{4, 8 * byte, {{2, 4 * byte + 4}, {4, byte}}}, {2, 8 * byte + 4, {{2, 2}, {4, byte}}}}}});
  std::vector<int8_t> nonLinear = {-127, -104, -83, -65, -49, -35, -22, -10,
                                   1,    13,   25,  38,  53,  69,  89,  113};
  // The floats of two bits of exponent and one of fraction, doubled.
  std::vector<int8_t> tinyFloats = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

  // clang-format off
  return {
      // Name, ggml type, elements and bytes of a record, and its layout.
      {"Q4_0", 2, 32, 18, {{.codes = {{inRuns(4, 2, 32, 16)}, -8}, .scale = {0}}}},
      {"Q4_1", 3, 32, 20, {{.codes = {{inRuns(4, 4, 32, 16)}}, .scale = {0}, .offset = {{2}}}}},
      {"Q5_0", 6, 32, 22, {{.codes = {{inRuns(4, 6, 32, 16), fifthBits(2)}, -16}, .scale = {0}}}},
      {"Q5_1", 7, 32, 24, {{
          .codes = {{inRuns(4, 8, 32, 16), fifthBits(4)}}, .scale = {0}, .offset = {{2}}}}},
      {"Q8_0", 8, 32, 34, {{.codes = signedBytes(2, 32), .scale = {0}}}},
      {"Q2_K", 10, 256, 84, {{
          .codes = {{inRuns(2, 16, 256, 32)}},
          .scale = {80, {{{4, 0, {{16, byte}}}}}},
          .offset = negated({82, {{{4, 4, {{16, byte}}}}}})}}},
      {"Q3_K", 11, 256, 110, {{
          .codes = {{inRuns(2, 32, 256, 32), inRuns(1, 0, 256, 32)}, -4},
          .scale = {108, {{inRuns(4, 96, 16, 8), inRuns(2, 104, 16, 4)}, -32}}}}},
      {"Q4_K", 12, 256, 144, {{
          .codes = {{inRuns(4, 16, 256, 32)}}, .scale = kScale, .offset = kOffset}}},
      {"Q5_K", 13, 256, 176, {{
          .codes = {{inRuns(4, 48, 256, 32), inRuns(1, 16, 256, 32)}},
          .scale = kScale, .offset = kOffset}}},
      {"Q6_K", 14, 256, 210, {{
          .codes = {{inRuns(4, 0, 256, 64), inRuns(2, 128, 256, 32)}, -32},
          .scale = {208, signedBytes(192, 16)}}}},
      {"IQ4_NL", 20, 32, 18, {{
          .codes = {{inRuns(4, 2, 32, 16)}}, .scale = {0}, .values = nonLinear}}},
      {"IQ4_XS", 23, 256, 136, {{
          .codes = {{inRuns(4, 8, 256, 16)}},
          .scale = {0, {{inRuns(4, 4, 8, 1), inRuns(2, 2, 8, 1)}, -32}},
          .values = nonLinear}}},
      {"MXFP4", 39, 32, 17, {{
          .codes = {{inRuns(4, 1, 32, 16)}},
          .scale = {.byteOffset = 0, .encoding = StoredFactor::Exponent},
          .values = tinyFloats}}},
      {"Q1_0",    41, 128,  18},
      {"Q8_K",    15, 256, 292},
      {"TQ2_0",   35, 256,  66},
      {"TQ1_0",   34, 256,  54},
      {"IQ1_S",   19, 256,  50},
      {"IQ1_M",   29, 256,  56},
      {"IQ2_XXS", 16, 256,  66},
      {"IQ2_XS",  17, 256,  74},
      {"IQ2_S",   22, 256,  82},
      {"IQ3_XXS", 18, 256,  98},
      {"IQ3_S",   21, 256, 110},
      {"NVFP4",   40,  64,  36},
  };
  // clang-format on
}

std::span<const StoredBlockFormat> rushlight::getStoredBlockFormats() {
  static const std::vector<StoredBlockFormat> formats = listFormats();
  return formats;
}

const StoredBlockFormat *rushlight::findGgmlBlockFormat(uint32_t ggmlType) {
  std::span<const StoredBlockFormat> formats = getStoredBlockFormats();
  auto found = std::ranges::find(formats, ggmlType, &StoredBlockFormat::ggmlType);
  return found == formats.end() ? nullptr : &*found;
}

const StoredBlockFormat &rushlight::getDecodableBlockFormat(std::string_view name) {
  std::vector<std::string_view> others;
  for (const StoredBlockFormat &stored : getStoredBlockFormats()) {
    if (!stored.layout)
      continue;
    if (stored.name == name)
      return stored;
    others.push_back(stored.name);
  }
  fail(ErrorKind::Unsupported, "the block format '{}' is not supported; these are: {}", name,
       join(others, ", "));
}
