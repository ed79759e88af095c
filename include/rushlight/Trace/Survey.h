/// What the traces of Debug.h find out. A line is 0 where it is not known.
#pragma once

#include "rushlight/Runtime/Signature.h"

#include <map>

namespace rushlight {

/// Where the model has an op. Without a `loc(...)`, that is its place in the program's own text.
struct ModelPlace {
  /// Such as `encoder.layer.3.attention`. Empty for the model itself, or if it is not known.
  std::string module, file;
  unsigned line = 0;
};

struct SourceOp {
  /// Without `torch.`.
  std::string name;
  /// The one that errors name.
  unsigned line = 0;
  ModelPlace place;
};

/// The op that each message of the finite checker blames.
using Suspects = std::map<std::string, SourceOp>;

struct KeptValues {
  /// Those of the results that follow the program's own.
  std::vector<std::string> names;
  /// The ops whose tensors are left out, because they are in run-time branches or loops.
  int64_t skippedOps = 0;
};

/// What the text alone tells.
struct ProgramSurvey {
  struct Function {
    std::string name, signature;
    unsigned line = 0;
    bool isPublic = false, isCutOff = false;
  };
  struct Entry {
    std::string name;
    /// If it is cut off: how `--return` names the last tensors that nothing uses yet.
    std::vector<std::string> looseEnds;
  };
  struct UnsupportedOp {
    std::string name, advice;
    int64_t count = 0;
    unsigned line = 0;
    /// In an ONNX model, the names of its nodes.
    std::vector<std::string> nodes;
  };
  /// A literal or global. Data that is written out in the text has no key, unless it is a resource.
  struct Weight {
    std::string scope, key, device;
    HostType type;
    unsigned line = 0;
    bool isInline = false, isSignless = false;
  };
  struct MergedWeight {
    std::string key;
    HostType type;
    unsigned line = 0;
    int64_t uses = 0;
  };

  std::vector<Function> functions;
  std::vector<Entry> entries;
  std::map<std::string, int64_t> opCounts;
  std::vector<UnsupportedOp> unsupportedOps;
  std::vector<Weight> weights;
  /// Elided literals that seem to stand for several weights each.
  std::vector<MergedWeight> mergedWeights;
  std::vector<std::string> devices;
};

/// An input, or an op that computes from inputs.
struct FlowNode {
  enum Kind { Input, Op, Failed };

  Kind kind = Op;
  /// The op's name, or `input N`; its result's name; and the types of its results.
  std::string title, name, type;
  unsigned line = 0;
  ModelPlace place;
  std::vector<std::string> weights;
  /// The earlier nodes that it reads.
  std::vector<size_t> sources;
  bool isResult = false;
};

/// What the trace of one entry tells, as far as it came.
struct EntrySurvey {
  struct Failure {
    std::string message;
    unsigned line = 0;
    std::vector<std::string> notes;
  };
  /// All the ops of one name that disagree in one way.
  struct Mismatch {
    std::string op, declared, inferred;
    unsigned line = 0;
    int64_t count = 0;
  };
  struct Input {
    std::string name, type, device;
    /// Whether the text alone shows that its value is never used.
    bool isIgnored = false;
  };

  std::vector<Input> inputs;
  std::optional<Failure> failure;
  std::vector<Mismatch> mismatches;
  /// In the order in which they run.
  std::vector<FlowNode> flow;
};

} // namespace rushlight
