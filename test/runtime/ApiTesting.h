/// Helpers for the tests that go through the C API.
#pragma once

#include "rushlight/rushlight.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

namespace rushlight::test {

/// Frees the error.
inline testing::AssertionResult ends(RushlightError *error, int code = 0, const char *text = "") {
  std::string message = rushlightErrorGetMessage(error);
  int actual = rushlightErrorGetCode(error);
  rushlightErrorDestroy(error);
  if (actual == code && message.find(text) != message.npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "code " << actual << ": " << message;
}

template <typename T>
struct Array {
  std::vector<int64_t> sizes;
  std::vector<T> elements =
      std::vector<T>(std::accumulate(sizes.begin(), sizes.end(), int64_t(1), std::multiplies()));

  DLTensor lend() {
    return {elements.data(),
            {kDLCPU, 0},
            int(sizes.size()),
            {uint8_t(std::is_integral_v<T> ? kDLInt : kDLFloat), 8 * sizeof(T), 1},
            sizes.data()};
  }

  /// Frees the result.
  static Array take(DLManagedTensor *result) {
    const DLTensor &tensor = result->dl_tensor;
    Array array{{tensor.shape, tensor.shape + tensor.ndim}};
    std::copy_n(static_cast<T *>(tensor.data), array.elements.size(), array.elements.begin());
    result->deleter(result);
    return array;
  }

  bool operator==(const Array &) const = default;
};

} // namespace rushlight::test
