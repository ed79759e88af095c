#pragma once

#include <cerrno>
#include <string_view>
#include <unistd.h>
#include <utility>

namespace rushlight {

/// Owns a file descriptor. Functions that fail return false and leave the cause in `errno`.
class Descriptor {
public:
  explicit Descriptor(int number = -1) : number(number) {}
  Descriptor(Descriptor &&other) noexcept { *this = std::move(other); }
  Descriptor &operator=(Descriptor &&other) noexcept {
    std::swap(number, other.number);
    return *this;
  }
  ~Descriptor() { close(); }

  int get() const { return number; }
  int release() { return std::exchange(number, -1); }
  bool isOpen() const { return number >= 0; }
  bool close() { return !isOpen() || ::close(std::exchange(number, -1)) == 0; }

  bool write(std::string_view bytes) const {
    while (!bytes.empty()) {
      ssize_t count = TEMP_FAILURE_RETRY(::write(number, bytes.data(), bytes.size()));
      if (count < 0)
        return false;
      bytes.remove_prefix(count);
    }
    return true;
  }

private:
  int number = -1;
};

} // namespace rushlight
