/// Calls a `.rush` file's first function: runner PROGRAM INPUTS RESULTS, with safetensors files. It
/// needs no library but C++'s own, so that a cross compiler can build it.
#include "../../lib/Formats/Readers.h"
#include "rushlight/Formats/ProgramFile.h"
#include "rushlight/Formats/WeightStore.h"
#include "rushlight/Runtime/Cpu/CpuDevice.h"
#include "rushlight/Runtime/Cpu/CpuFeatures.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"

#include <zlib.h>

#include <iostream>
#include <span>

using namespace rushlight;

// NOLINTNEXTLINE(readability-identifier-naming): it stands in for zlib's.
uLong crc32_z(uLong crc, const Bytef *buf, z_size_t len) {
  uint32_t sum = ~crc;
  for (Bytef byte : std::span(buf, len)) {
    sum ^= byte;
    for (int bit = 0; bit < 8; ++bit)
      sum = sum >> 1 ^ (sum & 1 ? 0xedb88320 : 0);
  }
  return ~sum;
}

int main(int, char **argv) try {
  ProgramFile file = readRushFile(InputFile(argv[1]));
  if (std::string shortfall = findShortfall(file.requirements); !shortfall.empty())
    fail("this machine {}", shortfall);
  WeightStore weights;
  for (const auto &[scope, tensor] : file.weights)
    weights.add(scope, tensor);
  Program program(
      file.compiled.value(), [&](const WeightSpec &weight) { return weights.load(weight); },
      runtime::makeCpuDevice(ThreadPool::share(2)));
  std::vector<HostTensor> inputs(program.getPlan().functions[0].signature.inputs.size());
  for (const StoredTensor &input : readSafetensors(InputFile(argv[2])))
    inputs.at(std::stoi(input.key)) = input.load();
  std::vector<std::pair<std::string, HostTensor>> saved;
  for (const HostTensor &result : program.call(0, inputs))
    saved.emplace_back(std::to_string(saved.size()), result);
  for (size_t number = 0; number < inputs.size(); ++number)
    saved.emplace_back(format("input.{}", number), inputs[number]);
  OutputFiles files;
  writeSafetensors(files.create(argv[3]), saved);
  files.commit();
  return 0;
} catch (const std::exception &error) {
  std::cerr << error.what() << '\n';
  return 1;
}
