#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace rushlight {

/// Bytes on their way to or from another process.
struct Parcel {
  int peer;
  bool isSent;
  std::byte *data;
  int64_t bytes;
};

/// What a program that is split among ranks needs from them.
class Messenger {
public:
  virtual ~Messenger() = default;

  /// Moves all parcels at once, and returns when they are done. Two ranks list those that pass
  /// between them in the same order. Throws Error.
  virtual void exchange(std::span<const Parcel> parcels) = 0;
};

} // namespace rushlight
