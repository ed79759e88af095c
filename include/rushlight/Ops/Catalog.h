/// What the registry holds, for the manual and for tests.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace rushlight::ops {

/// The ops of one file in lib/Ops/ATen.
struct Family {
  std::string_view name;
  /// As they were added, and so without the in-place and copying forms that follow from them.
  std::vector<std::string> schemas;
};

std::vector<Family> listFamilies();

/// Each is another name of an op, and the name that it is defined under.
std::span<const std::pair<std::string_view, std::string_view>> listSynonyms();

/// An ONNX op, and the opsets in which its definitions begin. The default domain has no name.
struct OnnxListing {
  std::string domain, name;
  std::vector<int64_t> opsets;
};

std::vector<OnnxListing> listOnnxOps();

} // namespace rushlight::ops
