/// Which CPUs threads may run on.
#pragma once

#include <sys/types.h>
#include <thread>
#include <vector>

namespace rushlight {

/// The logical CPUs of a process, in order; 0 stands for the calling thread. Empty if Linux does
/// not tell.
std::vector<int> getAffinity(pid_t process);

/// The CPUs of the calling thread. If OpenMP has bound it to one of its places, as `OMP_PROC_BIND`
/// makes it do with the main thread, they are those of all places.
std::vector<int> getAllowedCpus();

/// Lets a new thread use all allowed CPUs, where it has inherited OpenMP's binding.
void unbind(std::thread &thread);

} // namespace rushlight
