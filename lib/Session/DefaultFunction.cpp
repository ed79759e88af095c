#include "rushlight/Session/DefaultFunction.h"

#include "rushlight/Support/Error.h"

#include <algorithm>

using namespace rushlight;

std::optional<size_t> rushlight::findDefaultFunction(std::span<const std::string> names) {
  if (auto forward = std::ranges::find(names, "forward"); forward != names.end())
    return forward - names.begin();
  return names.size() == 1 ? std::optional<size_t>(0) : std::nullopt;
}

void rushlight::failToFindFunction(std::optional<std::string_view> name,
                                   std::span<const std::string> choices) {
  std::string advice = choices.empty() ? "the program has no whole function that could be an entry"
                                       : "select one of: " + join(choices, ", ");
  if (name)
    fail(ErrorKind::UnknownFunction, "there is no function '{}'; {}", *name, advice);
  fail(ErrorKind::NoDefaultFunction, "there is no default function; {}", advice);
}
