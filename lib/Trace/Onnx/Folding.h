#pragma once

#include "CoreGraph.h"

namespace rushlight::trace {

/// Works out single elements of small tensors from the primitives that were recorded for them. ONNX
/// computes sizes with ordinary ops on tensors, and this makes them SymInts again.
///
/// Sizes may pass through narrower integers and through floats, where that is exact for all but
/// huge ones. A result that relies on it comes with a check in the program.
class Folder {
public:
  explicit Folder(CoreGraph &graph) : graph(graph) {}

  /// These give all elements in row-major order, or nothing.
  std::optional<Shape> findIntegers(ops::Node tensor);
  std::optional<std::vector<double>> findFloats(ops::Node tensor);
  /// Reads the elements that it cannot work out when the program runs.
  Shape readIntegers(ops::Node tensor, Range range);

private:
  CoreGraph &graph;
};

} // namespace rushlight::trace
