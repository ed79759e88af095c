#include "rushlight/Runtime/Cpu/Affinity.h"

#include <algorithm>
#include <dlfcn.h>
#include <numeric>
#include <pthread.h>
#include <sched.h>
#include <set>

using namespace rushlight;

std::vector<int> rushlight::getAffinity(pid_t process) {
  cpu_set_t allowed;
  std::vector<int> cpus;
  if (sched_getaffinity(process, sizeof(allowed), &allowed) == 0)
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
      if (CPU_ISSET(cpu, &allowed))
        cpus.push_back(cpu);
  return cpus;
}

template <typename Function>
static Function *findFunction(const char *name) {
  return reinterpret_cast<Function *>(dlsym(RTLD_DEFAULT, name));
}

/// Empty unless the process has an OpenMP runtime that binds threads.
static std::vector<std::vector<int>> listOpenMPPlaces() {
  auto *getBinding = findFunction<int()>("omp_get_proc_bind");
  if (!getBinding || getBinding() == 0)
    return {};
  auto *countPlaces = findFunction<int()>("omp_get_num_places");
  auto *countCpus = findFunction<int(int)>("omp_get_place_num_procs");
  auto *listCpus = findFunction<void(int, int *)>("omp_get_place_proc_ids");
  std::vector<std::vector<int>> places(countPlaces && countCpus && listCpus ? countPlaces() : 0);
  for (int place = 0; place < places.size(); ++place) {
    places[place].resize(countCpus(place));
    listCpus(place, places[place].data());
    std::ranges::sort(places[place]);
  }
  return places;
}

/// The CPUs of all of OpenMP's places, if it has bound the calling thread to one of them. Otherwise
/// it is empty, as the user has chosen the affinity.
static std::set<int> findCpusBeforeBinding() {
  std::vector<std::vector<int>> places = listOpenMPPlaces();
  std::set<int> cpus;
  if (!places.empty() && std::ranges::count(places, getAffinity(0)) > 0)
    for (const std::vector<int> &place : places)
      cpus.insert(place.begin(), place.end());
  return cpus;
}

std::vector<int> rushlight::getAllowedCpus() {
  if (std::set<int> unbound = findCpusBeforeBinding(); !unbound.empty())
    return {unbound.begin(), unbound.end()};
  std::vector<int> cpus = getAffinity(0);
  if (cpus.empty()) {
    cpus.resize(std::max(std::thread::hardware_concurrency(), 1U));
    std::iota(cpus.begin(), cpus.end(), 0);
  }
  return cpus;
}

void rushlight::unbind(std::thread &thread) {
  cpu_set_t allowed{};
  for (int cpu : findCpusBeforeBinding())
    CPU_SET(cpu, &allowed);
  if (CPU_COUNT(&allowed) > 0)
    pthread_setaffinity_np(thread.native_handle(), sizeof(allowed), &allowed);
}
