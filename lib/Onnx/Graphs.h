/// What the names in a graph say about its order, its inputs and their sizes.
#pragma once

#include "Schema.h"

namespace rushlight::onnx {

/// A node's own name, or else that of its first output.
std::string getNodeName(const NodeProto &node);

/// The nodes in their own order, but each after those whose outputs it or its subgraphs use. ONNX
/// asks for that of a file, but graph editors do not keep to it. Throws Error for a cycle.
std::vector<const NodeProto *> sortNodes(const Nodes &nodes);

/// The inputs less the initialisers, which older files list among them.
std::vector<const ValueInfoProto *> listInputs(const GraphProto &graph);

/// The name with `_` for each character that an identifier cannot hold.
std::string makeIdentifier(llvm::StringRef name);

/// For each input, a symbol for each dynamic size, and an empty string for each other. Sizes of
/// one name share a symbol, unless they differ in the `given` types. An input that names no size
/// has an empty list.
std::vector<std::vector<std::string>> nameSizes(const std::vector<const ValueInfoProto *> &inputs,
                                                const std::map<int, HostType> &given);

} // namespace rushlight::onnx
