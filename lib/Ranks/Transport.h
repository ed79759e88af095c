/// All that Rushlight asks of MPI. It lives in a library of its own, which is opened only under
/// mpirun, so that nothing else depends on MPI. That library uses no other part of Rushlight.
#pragma once

#include "rushlight/Runtime/Messenger.h"

#include <functional>
#include <optional>

namespace rushlight {

/// What a rank tells all others as its last word.
struct Notice {
  int64_t rank;
  /// How many times it has met the others, or `failed`.
  int64_t meetings;

  static constexpr int64_t failed = -1;
};

/// A failure of MPI itself ends all ranks, with MPI's own message.
class Transport {
public:
  virtual ~Transport() = default;

  virtual void start(std::span<const Parcel> parcels) = 0;
  /// Waits until the parcels are done, or until a notice comes, which it returns.
  virtual std::optional<Notice> finish() = 0;

  virtual void post(Notice notice) = 0;
  /// A notice, if one has come.
  virtual std::optional<Notice> poll() = 0;

  virtual void close() = 0;
  /// Ends all ranks. It does not return.
  virtual void abort(int status) = 0;
};

/// The type of the library's one function, which reports the rank and the count that MPI has. It
/// gives null if MPI has been finalized. If the user's script does that later, `beforeFinalize` is
/// called while MPI still works, and must close the transport.
using OpenTransport = Transport *(int &rank, int &count, std::function<void()> beforeFinalize);
constexpr const char *openTransportName = "rushlightOpenTransport";

} // namespace rushlight
