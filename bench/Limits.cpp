/// Measures the machine's limits on the number of threads given as the argument. It answers each
/// line of standard input: "compute" with f32 FLOPs a second, "integer" with the same for products
/// of int8, and "memory" with bytes read a second.
#include <sched.h>
#include <sys/mman.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <span>
#include <string>
#include <thread>
#include <vector>

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// There are enough chains to hide the latency of a multiply-add, and few enough for the registers.
#if defined(__AVX512F__)
constexpr size_t vectorBytes = 64, chains = 24;
#elif defined(__AVX__)
constexpr size_t vectorBytes = 32, chains = 12;
#elif defined(__aarch64__)
constexpr size_t vectorBytes = 16, chains = 24;
#else
constexpr size_t vectorBytes = 16, chains = 12;
#endif
constexpr size_t lanes = vectorBytes / sizeof(float);
constexpr size_t bufferBytes = size_t(1) << 30;
using Vector = float __attribute__((vector_size(vectorBytes)));

// Each `addProducts` is the CPU's fastest exact way, but for AMX, to add products of int8 to sums.
// Where multiplying is an instruction of its own, it reads the sums, or it would leave the loop.
#if defined(__AVX512VNNI__)
using Integers = __m512i;
constexpr size_t productsPerStep = 64;
static Integers addProducts(Integers sums, Integers a) { return _mm512_dpbusd_epi32(sums, a, a); }
#elif defined(__AVX512BW__)
using Integers = __m512i;
constexpr size_t productsPerStep = 32;
static Integers addProducts(Integers sums, Integers a) {
  return _mm512_add_epi32(sums, _mm512_madd_epi16(sums, a));
}
#elif defined(__AVXVNNI__)
using Integers = __m256i;
constexpr size_t productsPerStep = 32;
static Integers addProducts(Integers sums, Integers a) {
  return _mm256_dpbusd_avx_epi32(sums, a, a);
}
#elif defined(__AVX2__)
using Integers = __m256i;
constexpr size_t productsPerStep = 16;
static Integers addProducts(Integers sums, Integers a) {
  return _mm256_add_epi32(sums, _mm256_madd_epi16(sums, a));
}
#elif defined(__x86_64__)
using Integers = __m128i;
constexpr size_t productsPerStep = 8;
static Integers addProducts(Integers sums, Integers a) {
  return _mm_add_epi32(sums, _mm_madd_epi16(sums, a));
}
#elif defined(__ARM_FEATURE_MATMUL_INT8)
using Integers = int32x4_t;
constexpr size_t productsPerStep = 32;
static Integers addProducts(Integers sums, Integers a) {
  return vmmlaq_s32(sums, vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(a));
}
#elif defined(__ARM_FEATURE_DOTPROD)
using Integers = int32x4_t;
constexpr size_t productsPerStep = 16;
static Integers addProducts(Integers sums, Integers a) {
  return vdotq_s32(sums, vreinterpretq_s8_s32(a), vreinterpretq_s8_s32(a));
}
#else
using Integers = int32x4_t;
constexpr size_t productsPerStep = 4;
static Integers addProducts(Integers sums, Integers a) {
  int16x4_t halves = vget_low_s16(vreinterpretq_s16_s32(a));
  return vmlal_s16(sums, halves, halves);
}
#endif

static double getSecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// Keeps the compiler from dropping the work behind a value.
static void consume(auto value) {
  for (size_t lane = 0; lane < sizeof(value) / sizeof(value[0]); ++lane) {
    [[maybe_unused]] volatile auto sink = value[lane];
  }
}

/// Repeats `step` on independent chains of sums. Gives steps a second.
template <typename Sums>
static double repeatStep(Clock::duration time, auto seed, auto step) {
  constexpr int repeats = 20'000;
  volatile auto unknown = seed;
  Sums operand = Sums{} + unknown;
  std::array<Sums, chains> sums{};
  for (Sums &sum : sums)
    sum += unknown;
  double steps = 0;
  auto start = Clock::now();
  for (; Clock::now() - start < time; steps += repeats * chains) {
    for (int repeat = 0; repeat < repeats; ++repeat) {
#pragma GCC unroll 24
      for (size_t chain = 0; chain < chains; ++chain)
        sums[chain] = step(sums[chain], operand);
    }
  }
  double seconds = getSecondsSince(start);
  consume(std::accumulate(sums.begin(), sums.end(), Sums{}));
  return steps / seconds;
}

/// Gives FLOPs a second.
static double multiplyFloats(Clock::duration time) {
  auto step = [](Vector sums, Vector factor) { return sums * factor + factor; };
  return 2 * lanes * repeatStep<Vector>(time, 0.5F, step);
}

/// Gives operations a second, two for each product.
static double multiplyIntegers(Clock::duration time) {
  auto step = [](Integers sums, Integers operand) { return addProducts(sums, operand); };
  return 2 * productsPerStep * repeatStep<Integers>(time, 0x01020304, step);
}

/// Reads the data as several interleaved streams, which keeps more loads in flight.
template <size_t Streams>
static void readAll(std::span<const Vector> data) {
  std::array<Vector, Streams> sums{};
  size_t length = data.size() / Streams;
  for (size_t i = 0; i < length; ++i) {
#pragma GCC unroll 8
    for (size_t stream = 0; stream < Streams; ++stream)
      sums[stream] += data[stream * length + i];
  }
  consume(std::accumulate(sums.begin(), sums.end(), Vector{}));
}

/// Linux may leave a new thread on its parent's CPU for longer than a measurement takes.
static void moveToOwnCpu(size_t thread, size_t threads) {
  static const cpu_set_t allowed = [] {
    cpu_set_t set{};
    sched_getaffinity(0, sizeof(set), &set);
    return set;
  }();
  // With CPUs to spare, Linux knows best which of them share a core.
  if (size_t(CPU_COUNT(&allowed)) != threads)
    return;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
    if (CPU_ISSET(cpu, &allowed) && thread-- == 0) {
      cpu_set_t own{};
      CPU_SET(cpu, &own);
      sched_setaffinity(0, sizeof(own), &own);
    }
}

static void runOnThreads(size_t threads, const auto &work) {
  std::vector<std::jthread> all;
  for (size_t thread = 0; thread < threads; ++thread)
    all.emplace_back([=] {
      moveToOwnCpu(thread, threads);
      work(thread);
    });
}

static double measureCompute(size_t threads, double (*multiplyAndAdd)(Clock::duration)) {
  std::vector<double> rates(threads);
  runOnThreads(threads, [&](size_t thread) {
    multiplyAndAdd(10ms); // The clock settles, and the threads spread over the cores.
    rates[thread] = multiplyAndAdd(40ms);
  });
  return std::reduce(rates.begin(), rates.end());
}

/// The best of several numbers of streams, as that differs between CPUs.
static double measureMemory(size_t threads, std::span<const Vector> buffer) {
  // With an odd number of pages in each stream, they do not compete for the same cache sets.
  constexpr size_t unit = 8 * (4096 / vectorBytes);
  size_t share = ((buffer.size() / threads / unit - 1) | 1) * unit;
  double best = 0;
  for (auto *read : {readAll<2>, readAll<4>, readAll<8>}) {
    auto start = Clock::now();
    runOnThreads(threads, [&](size_t thread) { read(buffer.subspan(thread * share, share)); });
    best = std::max(best, double(threads * share * vectorBytes) / getSecondsSince(start));
  }
  return best;
}

/// Empty if there is no memory for it.
static std::span<Vector> makeBuffer() {
  void *memory =
      mmap(nullptr, bufferBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    return {};
  madvise(memory, bufferBytes, MADV_HUGEPAGE);
  std::span buffer(static_cast<Vector *>(memory), bufferBytes / vectorBytes);
  std::ranges::fill(buffer, Vector{} + 1.0F);
  return buffer;
}

int main(int argc, char **argv) {
  int64_t threads = argc == 2 ? std::strtol(argv[1], nullptr, 10) : 0;
  if (threads < 1 || threads > 4096) {
    std::cerr << "usage: rushlight-limits THREADS\n";
    return 2;
  }
  std::span<Vector> buffer;
  for (std::string line; std::getline(std::cin, line); std::cout.flush()) {
    if (line == "compute" || line == "integer") {
      std::cout << measureCompute(threads, line == "compute" ? multiplyFloats : multiplyIntegers)
                << '\n';
      continue;
    }
    if (line != "memory") {
      std::cerr << "error: expected 'compute', 'integer' or 'memory', not '" << line << "'\n";
      return 2;
    }
    if (buffer.empty())
      buffer = makeBuffer();
    if (buffer.empty()) {
      std::cerr << "error: there is no memory for the buffer to read\n";
      return 1;
    }
    std::cout << measureMemory(threads, buffer) << '\n';
  }
}
