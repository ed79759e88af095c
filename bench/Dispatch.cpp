/// Measures what ThreadPool, oneTBB and OpenMP add to each of a train of short parallel jobs.
#include "rushlight/Runtime/Cpu/ThreadPool.h"

#include <tbb/global_control.h>
#include <tbb/parallel_for.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <thread>

using namespace rushlight;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Work = std::function<void(int)>;

static void keepBusy(Clock::duration time) {
  for (auto end = Clock::now() + time; Clock::now() < end;)
    ;
}

/// Prints the time of a job less that of one part, for several lengths of part and of the serial
/// work before it. Each figure is the median of several trains' means.
static void measure(const char *name, const std::function<void(const Work &)> &run) {
  constexpr int trains = 15, jobs = 200;
  std::printf("%-12s", name);
  for (auto [part, gap] : {std::pair(5us, 0us), {50us, 0us}, {50us, 100us}}) {
    Work work = [time = part](int) { keepBusy(time); };
    std::vector<double> overheads;
    for (int train = 0; train < trains; ++train) {
      std::chrono::duration<double, std::micro> total{};
      for (int job = 0; job < jobs; ++job) {
        keepBusy(gap);
        auto start = Clock::now();
        run(work);
        total += Clock::now() - start - part;
      }
      overheads.push_back(total.count() / jobs);
    }
    std::ranges::sort(overheads);
    std::printf("%16.2f", overheads[trains / 2]);
  }
  std::printf("\n");
  std::this_thread::sleep_for(300ms); // Lets this pool's workers stop spinning.
}

int main() {
  int threads = getDefaultThreadCount();
  std::printf("Microseconds added to a job, on %d threads\n%-12s%16s%16s%16s\n", threads, "",
              "5 us parts", "50 us parts", "after 100 us");
  measure("clock alone", [](const Work &work) { work(0); });

  ThreadPool pool(threads);
  measure("ThreadPool", [&](const Work &work) { pool.run(threads, work); });

  tbb::global_control limit(tbb::global_control::max_allowed_parallelism, threads);
  measure("oneTBB", [&](const Work &work) {
    tbb::parallel_for(0, threads, work, tbb::static_partitioner());
  });

#ifdef _OPENMP
  measure("OpenMP", [&](const Work &work) {
#pragma omp parallel for num_threads(threads) schedule(static)
    for (int part = 0; part < threads; ++part)
      work(part);
  });
#endif
}
