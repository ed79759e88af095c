#pragma once

namespace rushlight {

/// While one exists, a signal that would end the process, such as Ctrl-C, waits for its destructor.
/// Signals that the process handles or ignores are left alone.
class DeferredSignals {
public:
  DeferredSignals();
  DeferredSignals(const DeferredSignals &) = delete;
  ~DeferredSignals();

  /// Whether one waits, so that long work should be given up.
  static bool isPending();
};

} // namespace rushlight
