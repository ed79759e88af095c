/// Helpers that the unit tests share.
#pragma once

#include "rushlight/Runtime/HostTensor.h"
#include "rushlight/Support/Error.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace rushlight::test {

template <typename Action>
testing::AssertionResult failsWith(Action action, std::string_view expected) {
  try {
    action();
  } catch (const Error &error) {
    if (std::string_view(error.what()).find(expected) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the error is: " << error.what();
  }
  return testing::AssertionFailure() << "there is no error";
}

template <typename T>
HostTensor makeTensor(HostType type, const std::vector<T> &elements) {
  HostTensor tensor = HostTensor::allocate(std::move(type));
  RUSHLIGHT_ASSERT(elements.size() * sizeof(T) == tensor.type.getByteCount());
  std::ranges::copy(elements, tensor.getElements<T>());
  return tensor;
}

template <typename T>
std::vector<T> toVector(const HostTensor &tensor) {
  T *elements = tensor.getElements<T>();
  return {elements, elements + tensor.type.getElementCount()};
}

} // namespace rushlight::test

/// Expects `expression` to throw an Error whose message contains `text`.
#define EXPECT_ERROR(expression, text)                                                             \
  EXPECT_TRUE(::rushlight::test::failsWith([&] { (void)(expression); }, text))
