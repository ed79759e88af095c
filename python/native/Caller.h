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

/// Calls one function of a program with Python's values.
struct Caller {
  /// Releases the GIL while the program runs.
  nb::list call(const nb::args &arguments) const { return callInto(nb::tuple(), arguments); }
  /// Each result goes into the array at its place in `destinations`, if there is one.
  nb::list callInto(const nb::tuple &destinations, const nb::args &arguments) const;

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
};

} // namespace rushlight::python
