#pragma once

#include "Arrays.h"
#include "Threads.h"
#include "rushlight/Ranks/Ranks.h"
#include "rushlight/Session/Session.h"
#include "rushlight/Support/Diagnostic.h"

namespace rushlight::python {

/// A loaded session, and the ranks among which it is split, if it is.
struct Executable {
  Session session;
  Ranks *ranks;
  Threads threads;
};

/// Takes a step in which all ranks join, if there are any. A fault in it ends them.
template <typename Step>
auto stepTogether(Ranks *ranks, Step step) {
  if (!ranks)
    return step();
  std::lock_guard lock(ranks->mutex);
  try {
    return step();
  } catch (Error &error) {
    reword(error, ranks->claimFault(error.what()));
    throw;
  }
}

/// That of an input or a result.
const AxisOrder &getOrder(const std::vector<AxisOrder> &orders, size_t number);
nb::object toScalar(const HostTensor &scalar);

/// Calls one function of a program with Python's values.
struct Caller {
  /// Releases the GIL while the program runs.
  nb::list call(const nb::args &arguments) const { return callInto(nb::tuple(), arguments); }
  /// Each result goes into the array at its place in `destinations`, if there is one.
  nb::list callInto(const nb::tuple &destinations, const nb::args &arguments) const;

  const Signature &getSignature() const {
    return executable->session.getPlan().functions[function].signature;
  }
  bool runsOnGpu() const { return !executable->session.device->isCpu(); }
  /// Gives `inputs` the scalars, and calls `takeTensor` with the number of each tensor. An Error
  /// that it throws is thrown again with the input named.
  void takeArguments(const nb::args &arguments, CallInputs &inputs,
                     const std::function<void(size_t)> &takeTensor) const;

  std::shared_ptr<Executable> executable;
  size_t function;
  /// What errors call the inputs.
  std::vector<std::string> names;
  /// For results, when no argument is an array.
  Framework defaultFramework;
  /// Where these are not empty, the program sees each tensor with its axes in that order.
  std::vector<AxisOrder> inputOrders, resultOrders;
  /// What a recording tells its calls by. It must not refer to this object, as Python cannot see
  /// it.
  nb::object origin;
  /// Only for a GPU.
  std::vector<InputSpec> resultSpecs;
};

} // namespace rushlight::python
