/// Asks the CPU for the features that LLVM names, so that the runtime needs no LLVM. Debian 12's
/// cpuinfo and `__builtin_cpu_supports` lack the newer ones, which LLVM uses unasked.
#include "rushlight/Runtime/Cpu/CpuFeatures.h"

#include "rushlight/Support/Format.h"

#include <algorithm>
#include <array>

#if defined(__x86_64__)
#include <cerrno>
#include <cpuid.h>
#include <cstring>
#include <sys/syscall.h>
#include <unistd.h>
#else
#include <sys/auxv.h>
#endif

using namespace rushlight;

namespace {
/// The registers that the system must preserve, as bits of XCR0.
enum State : uint32_t { Plain = 0, Ymm = 0x6, Zmm = 0xe6, Tiles = 3 << 17, Apx = 1 << 19 };
enum Word { Eax, Ebx, Ecx, Edx };

struct X86Feature {
  std::string_view name;
  uint32_t leaf, subleaf;
  Word word;
  int bit;
  State state = Plain;
};

struct ArmFeature {
  std::string_view name;
  /// Bits 0 to 63 are those of AT_HWCAP, and the rest those of AT_HWCAP2.
  int bit;
};
} // namespace

static constexpr uint32_t extendedLeaf = 0x80000001;

// clang-format off
static constexpr X86Feature x86Features[] = {
    {"sse3", 1, 0, Ecx, 0},                    {"ssse3", 1, 0, Ecx, 9},
    {"fma", 1, 0, Ecx, 12, Ymm},               {"sse4.1", 1, 0, Ecx, 19},
    {"sse4.2", 1, 0, Ecx, 20},                 {"movbe", 1, 0, Ecx, 22},
    {"popcnt", 1, 0, Ecx, 23},                 {"avx", 1, 0, Ecx, 28, Ymm},
    {"f16c", 1, 0, Ecx, 29, Ymm},              {"bmi", 7, 0, Ebx, 3},
    {"avx2", 7, 0, Ebx, 5, Ymm},               {"bmi2", 7, 0, Ebx, 8},
    {"avx512f", 7, 0, Ebx, 16, Zmm},           {"avx512dq", 7, 0, Ebx, 17, Zmm},
    {"avx512ifma", 7, 0, Ebx, 21, Zmm},        {"avx512cd", 7, 0, Ebx, 28, Zmm},
    {"avx512bw", 7, 0, Ebx, 30, Zmm},          {"avx512vl", 7, 0, Ebx, 31, Zmm},
    {"avx512vbmi", 7, 0, Ecx, 1, Zmm},         {"avx512vbmi2", 7, 0, Ecx, 6, Zmm},
    {"gfni", 7, 0, Ecx, 8},                    {"avx512vnni", 7, 0, Ecx, 11, Zmm},
    {"avx512bitalg", 7, 0, Ecx, 12, Zmm},      {"avx512vpopcntdq", 7, 0, Ecx, 14, Zmm},
    {"avx512fp16", 7, 0, Edx, 23, Zmm},        {"avxvnni", 7, 1, Eax, 4, Ymm},
    {"avx512bf16", 7, 1, Eax, 5, Zmm},         {"avxifma", 7, 1, Eax, 23, Ymm},
    {"avxvnniint8", 7, 1, Edx, 4, Ymm},        {"avxneconvert", 7, 1, Edx, 5, Ymm},
    {"avxvnniint16", 7, 1, Edx, 10, Ymm},      {"egpr", 7, 1, Edx, 21, Apx},
    // The low byte of this word is the version of AVX10.
    {"avx10.2", 0x24, 0, Ebx, 1, Zmm},         {"lzcnt", extendedLeaf, 0, Ecx, 5},
    {"sse4a", extendedLeaf, 0, Ecx, 6},        {"xop", extendedLeaf, 0, Ecx, 11, Ymm},
    {"fma4", extendedLeaf, 0, Ecx, 16, Ymm},   {"tbm", extendedLeaf, 0, Ecx, 21},
    {matrixUnitFeature, 7, 0, Edx, 22, Tiles}, {"amx-int8", 7, 0, Edx, 25, Tiles}};

static constexpr ArmFeature armFeatures[] = {
    {"fullfp16", 10}, {"rdm", 12},      {"complxnum", 14}, {"sha3", 17},      {"dotprod", 20},
    {"sve", 22},      {"fp16fml", 23},  {"sve2", 64 + 1},  {"fptoint", 64 + 8},
    {"i8mm", 64 + 13}, {"bf16", 64 + 14}, {"cssc", 64 + 34}, {"sve2p1", 64 + 36}};
// clang-format on

#if defined(__x86_64__)
static constexpr std::string_view hostArchitecture = "x86_64";
static constexpr const auto &hostFeatures = x86Features;

/// Zero for a leaf that the CPU lacks.
static uint32_t queryCpu(uint32_t leaf, uint32_t subleaf, Word word) {
  std::array<uint32_t, 4> words{};
  __get_cpuid_count(leaf, subleaf, &words[Eax], &words[Ebx], &words[Ecx], &words[Edx]);
  return words[word];
}

static bool isPresent(const X86Feature &feature) {
  constexpr int savesStateBit = 27;
  uint32_t saved = 0, high = 0;
  if (queryCpu(1, 0, Ecx) >> savesStateBit & 1)
    asm volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
  return (saved & feature.state) == feature.state &&
         queryCpu(feature.leaf, feature.subleaf, feature.word) >> feature.bit & 1;
}

/// Asks Linux for the features that need its permission. Returns why it refuses, or nothing.
static std::string askPermission(const Requirements &needs) {
  constexpr int requestPermission = 0x1023, tileData = 18;
  if (!std::ranges::count(needs.features, matrixUnitFeature) ||
      syscall(SYS_arch_prctl, requestPermission, tileData) == 0)
    return "";
  return format("refuses this process the use of {} ({})", matrixUnitFeature,
                errno == ENOSPC ? "a thread's signal stack is too small" : std::strerror(errno));
}
#else
static constexpr std::string_view hostArchitecture = "aarch64";
static constexpr const auto &hostFeatures = armFeatures;

static bool isPresent(const ArmFeature &feature) {
  return getauxval(feature.bit < 64 ? AT_HWCAP : AT_HWCAP2) >> feature.bit % 64 & 1;
}

static std::string askPermission(const Requirements &) { return ""; }
#endif

bool rushlight::isCheckedFeature(std::string_view architecture, std::string_view name) {
  return architecture == "x86_64" ? std::ranges::count(x86Features, name, &X86Feature::name)
                                  : std::ranges::count(armFeatures, name, &ArmFeature::name);
}

const Requirements &rushlight::describeHost() {
  // The answers are kept, as asking the CPU takes long in a virtual machine.
  static const Requirements host = [] {
    Requirements found{std::string(hostArchitecture)};
    for (const auto &feature : hostFeatures)
      if (isPresent(feature))
        found.features.emplace_back(feature.name);
    return found;
  }();
  return host;
}

std::string rushlight::findShortfall(const Requirements &needs) {
  if (needs.architecture != hostArchitecture)
    return "has another architecture";
  // A later release with the same ABI may know more features.
  for (const std::string &name : needs.features)
    if (!isCheckedFeature(hostArchitecture, name))
      return format("may lack {}, a feature that this release cannot detect", name);
  std::vector<std::string> missing;
  std::ranges::copy_if(needs.features, std::back_inserter(missing), [](const std::string &name) {
    return std::ranges::count(describeHost().features, name) == 0;
  });
  return missing.empty() ? askPermission(needs) : "lacks " + join(missing, ", ");
}
