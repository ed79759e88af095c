#pragma once

#include "Aliases.h"

#include <array>

namespace rushlight::trace {

/// What a path hands to the branch or loop that it ends: a value for each symbol and each result.
struct Handover {
  Shape symbols, integers;
  std::vector<mlir::Type> types;
  std::vector<mlir::Value> values;
  /// The tensors that the first of the values were read from; none for a number or a filler.
  std::vector<std::optional<Tensor>> tensors;

  void add(SymInt symbol, SymInt integer) {
    symbols.push_back(symbol);
    integers.push_back(integer);
  }
};

/// What several values have in common, where paths meet. The rest of each travels through the
/// branch or the loop, as integers and tensors.
class Form {
public:
  /// What is known about the place where paths part.
  struct Context {
    CoreGraph &graph;
    Aliases &aliases;
    /// The identities of the tensors, containers and objects that were there already.
    llvm::DenseSet<const void *> outer;
    /// Symbols from this number on were not.
    size_t firstSymbol;
    /// The lists and dicts that `widen` has met on the current path.
    llvm::DenseMap<const void *, Form *> containers{};

    bool isOuter(SymInt value) const { return !core::usesDefinedSymbol(value, firstSymbol); }
    bool isOuter(const Value &value) const;
  };

  /// Makes room for a value, and returns whether that changed anything. A change may forget other
  /// values, so all must be offered until there is none. Throws Error.
  bool widen(const Value &value, Context &context);
  void flatten(const Value &value, Context &context, Handover &handover) const;
  /// Takes the tensors that it needs from the front of `results`, and adds them to `tensors`.
  Value build(mlir::ValueRange &results, Context &context, std::vector<Tensor> &tensors) const;

private:
  enum Kind : uint8_t { Unset, Same, Int, Bool, Number, Array, Items, Sequence, Optional, Other };

  static Kind classify(const Value &value);
  Kind unite(const Value &value) const;
  void become(Kind wanted, const Value &value, Context &context);
  bool widenTensor(const Tensor &tensor, Context &context);
  Shape getStrides(const Shape &own) const;
  std::array<SymInt, 2> getCertainty(const Value &value) const;
  bool widenSequence(const Value &value, Context &context);
  bool noteSharing(const Value &value, Context &context);
  void flattenTensor(const Value &value, Context &context, Handover &handover) const;
  Values getParts(const Value &value, Context &context) const;
  Value assemble(Values values) const;

  Kind kind = Unset;
  /// One of the values; for `Same`, all of them.
  Value sample;
  std::vector<Form> parts;
  /// For an int or a bool.
  SymInt symbol;

  /// For a tensor. A size that varies is a symbol of its own.
  Shape sizes;
  std::vector<bool> isVariable;
  std::optional<Shape> strides;
  /// The symbols for the two parts of its `Certainty`, or 1 for a part that holds on all paths.
  std::array<SymInt, 2> certainty = {1, 1};

  /// For a run-time list.
  std::vector<bool> isRagged;
  bool isView = true;

  /// For a list or dict that may be another one too.
  bool isShared = false;
};

} // namespace rushlight::trace
