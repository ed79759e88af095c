#include "rushlight/Support/StoredBlockFormats.h"

#include <algorithm>

using namespace rushlight;

static constexpr bool withOffset = true;

// clang-format off
static constexpr StoredBlockFormat formats[] = {
    // Name, ggml type, elements and bytes of a record, bits and elements of a block.
    {"Q1_0",    41, 128,  18, {{1, 128}}},
    {"Q4_0",     2,  32,  18, {{4, 32}}},
    {"Q4_1",     3,  32,  20, {{4, 32, withOffset}}},
    {"Q5_0",     6,  32,  22, {{5, 32}}},
    {"Q5_1",     7,  32,  24, {{5, 32, withOffset}}},
    {"Q8_0",     8,  32,  34, {{8, 32}}, {{.scale = 0, .codes = 2}}},
    {"Q2_K",    10, 256,  84, {{2, 16, withOffset}}},
    {"Q3_K",    11, 256, 110, {{3, 16}}},
    {"Q4_K",    12, 256, 144, {{4, 32, withOffset}}},
    {"Q5_K",    13, 256, 176, {{5, 32, withOffset}}},
    {"Q6_K",    14, 256, 210, {{6, 16}}},
    {"Q8_K",    15, 256, 292, {{8, 256}}},
    {"TQ2_0",   35, 256,  66, {{2, 256}}},
    {"TQ1_0",   34, 256,  54},
    {"IQ1_S",   19, 256,  50},
    {"IQ1_M",   29, 256,  56},
    {"IQ2_XXS", 16, 256,  66},
    {"IQ2_XS",  17, 256,  74},
    {"IQ2_S",   22, 256,  82},
    {"IQ3_XXS", 18, 256,  98},
    {"IQ3_S",   21, 256, 110},
    {"IQ4_NL",  20,  32,  18},
    {"IQ4_XS",  23, 256, 136},
    {"MXFP4",   39,  32,  17},
    {"NVFP4",   40,  64,  36},
};
// clang-format on

std::span<const StoredBlockFormat> rushlight::getStoredBlockFormats() { return formats; }

const StoredBlockFormat *rushlight::findGgmlBlockFormat(uint32_t ggmlType) {
  const auto *found = std::ranges::find(formats, ggmlType, &StoredBlockFormat::ggmlType);
  return found == std::end(formats) ? nullptr : found;
}
