#pragma once

#include "ValueSyntax.h"
#include "rushlight/Runtime/Random.h"

namespace rushlight::tool {

/// The inputs of a call: those on the command line, and random ones for the rest.
class Inputs {
public:
  /// Takes the values of `--input` and `--size`. A seed allows inputs to be left out.
  Inputs(const std::vector<std::string> &specs, const std::vector<std::string> &sizeSpecs,
         std::optional<uint64_t> seed);

  /// The types that are known before the program is compiled.
  std::map<int, HostType> getTypes() const;

  /// One tensor for each input of `signature`, checked against it. Throws Error, which lists all
  /// inputs that are missing. A random tensor that another rank holds is left uninitialised.
  std::vector<HostTensor> bind(const Signature &signature, ThreadPool &pool, int rank = 0) &&;

  /// The values that `bind` would give the symbols.
  SymbolValues findSizes(const Signature &signature) const;

private:
  struct SizeRequest {
    std::string name;
    int64_t size;
  };

  std::vector<HostTensor> resolveGiven(const Signature &signature) const;
  void requireNoneMissing(const Signature &signature) const;
  /// Returns the defaults that it has chosen, as `s0=4`.
  std::vector<std::string> chooseSizes(const Signature &signature, SymbolValues &symbols) const;

  std::map<int, Value> given;
  std::vector<SizeRequest> sizes;
  std::optional<uint64_t> seed;
};

} // namespace rushlight::tool
