#pragma once

#include "Context.h"
#include "Graphs.h"
#include "rushlight/Runtime/Device.h"

namespace rushlight::cuda {

/// The PTX of one program, as the driver has assembled it.
class Module {
public:
  /// What `LoadedCode::kernels` point to.
  class Kernel {
  public:
    Kernel(Module &module, std::string symbol) : module(module), symbol(std::move(symbol)) {}

    /// The function of a step, ready for that much shared memory. Thread-safe.
    CUfunc_st *prepare(size_t step, int sharedBytes);

    Module &module;

  private:
    struct Entry {
      CUfunc_st *function = nullptr;
      /// A function has to ask for more than this.
      int allowedSharedBytes = 48 << 10;
    };

    std::string symbol;
    /// They are looked up at first use, when the driver loads them, as sizes may never choose some.
    std::vector<Entry> entries;
  };

  /// Throws Error, with the assembler's messages.
  static runtime::LoadedCode load(const Context &context, const std::string &ptx,
                                  std::span<const std::string> symbols);

  explicit Module(const Context &context) : context(context) {}
  /// Waits for our launches that are under way. A caller's replays must have ended.
  ~Module();

  /// Only a thread that has its turn may use it.
  GraphCache graphs;

private:
  void assemble(const std::string &ptx);

  const Context &context;
  CUmod_st *handle = nullptr;
  std::mutex entryMutex;
  std::vector<Kernel> kernels;
};

} // namespace rushlight::cuda
