#pragma once

#include "Aliases.h"

#include <array>

namespace rushlight::trace {

/// What a path hands to the branch or loop that it ends: a value for each symbol that the op
/// defines, and for each of its results.
struct Handover {
  /// The op's symbols, and what each is on this path.
  Shape symbols, integers;
  /// The types of the op's results, and what each is on this path.
  std::vector<mlir::Type> types;
  std::vector<mlir::Value> values;
  /// The tensor that each of the leading `values` was read from. It is missing for a number, and
  /// for the placeholder of a value that this path leaves unset.
  std::vector<std::optional<Tensor>> tensors;

  void add(SymInt symbol, SymInt integer) {
    symbols.push_back(symbol);
    integers.push_back(integer);
  }
};

/// An abstract value: what the values of one variable have in common where paths meet. That much
/// stays known at compile time. What differs travels through the branch or the loop, as integers
/// and tensors.
///
/// A form is used in three steps: `merge` the value of each path, `flatten` each of those values
/// into what its path hands over, and `build` the one value that the trace goes on with.
class Form {
public:
  /// What is known about the place where the paths part. All that existed there is "outer".
  struct Context {
    CoreGraph &graph;
    Aliases &aliases;
    /// The identities of the outer tensors, containers and objects.
    llvm::DenseSet<const void *> outer;
    /// Symbols from this number on are not outer.
    size_t firstSymbol;
    /// The lists and dicts that `merge` has met on the current path, each with its first form.
    llvm::DenseMap<const void *, Form *> containers{};

    bool isOuter(SymInt value) const { return !core::usesDefinedSymbol(value, firstSymbol); }
    bool isOuter(const Value &value) const;
  };

  /// Generalises the form so that it covers `value`, and returns whether it changed. A change of
  /// kind forgets the earlier values, so the caller merges them all again until nothing changes.
  /// Throws Error if no form covers them all.
  bool merge(const Value &value, Context &context);
  /// Appends the parts of `value` that vary between the paths.
  void flatten(const Value &value, Context &context, Handover &handover) const;
  /// The inverse of `flatten`. It takes the tensors that it needs from the front of `results`, and
  /// appends them to `tensors`.
  Value build(mlir::ValueRange &results, Context &context, std::vector<Tensor> &tensors) const;

private:
  enum class Kind : uint8_t {
    /// No path has given a value yet.
    Unset,
    /// One outer value on every path, so nothing travels.
    Invariant,
    /// An int, which travels as a symbol.
    Int,
    /// A bool, which travels as a symbol that is 0 or 1.
    Bool,
    /// A float, a number that depends on data, or an int beyond the range of a symbol. It travels
    /// as a tensor of rank 0.
    Number,
    /// Tensors of one rank and dtype. Each size that varies travels as a symbol.
    Tensor,
    /// Tuples or lists of one length, or dicts with the same keys. Each item is a part.
    Container,
    /// Lists whose length varies. See `ListPart`.
    RuntimeList,
    /// None on some paths. See `OptionalPart`.
    Optional,
    /// What cannot vary, such as a string or a module. Only `classify` gives this.
    Other,
  };

  /// Positions in `parts`. A run-time list ends with a table of its items' sizes for each axis.
  enum OptionalPart { Presence, Contents, OptionalPartCount };
  enum ListPart { Length, Rows, FirstSizeTable };

  /// The two conditions of an `ops::Certainty`, each as 0 or 1.
  enum CertaintyPart { OfStrides, OfPlace };
  using CertaintyBits = std::array<SymInt, 2>;

  static Kind classify(const Value &value);
  Kind getCommonKind(const Value &value) const;
  void reset(Kind wanted, const Value &value, Context &context);

  // These are steps of `merge`, and return whether they changed anything.
  bool mergeTensor(const Tensor &tensor, Context &context);
  bool mergeRuntimeList(const Value &value, Context &context);
  bool mergeSharing(const Value &value, Context &context);

  Shape getStrides(const Shape &own) const;
  CertaintyBits getCertainty(const Value &value) const;
  void flattenTensor(const Value &value, Context &context, Handover &handover) const;
  /// Takes a value apart, with one item for each of `parts`. `assemble` is the inverse.
  Values getParts(const Value &value, Context &context) const;
  Value assemble(Values values) const;

  Kind kind = Kind::Unset;
  /// One of the merged values, which gives the dtype, the rank or the keys of them all.
  Value sample;
  std::vector<Form> parts;
  /// The symbol of an int or a bool.
  SymInt symbol;

  /// The sizes of a tensor. One that varies is a symbol of its own.
  Shape sizes;
  std::vector<bool> isVariable;
  /// Missing if the paths disagree.
  std::optional<Shape> strides;
  /// Each is 1 if it holds on all paths, and otherwise a symbol.
  CertaintyBits certainty = {1, 1};

  /// The axes on which the items of a run-time list differ in size.
  std::vector<bool> isRagged;
  /// Whether `RuntimeList::isView` holds on all paths.
  bool isView = true;

  /// Whether a list or dict has a second name on some path, and so must not be changed afterwards.
  bool isShared = false;
};

} // namespace rushlight::trace
