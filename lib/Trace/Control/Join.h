#pragma once

#include "Form.h"
#include "Interpreter.h"

namespace rushlight::trace {

/// Brings together the paths of a branch or a loop that is decided at run time. Besides the values
/// that the paths give, it finds all that they change: storages, lists, dicts and slots.
class Join {
public:
  /// The state of the trace at the end of a path.
  struct Path {
    Body *body;
    /// What the path yields.
    Values values;
    /// What each of `places` holds.
    Values held;
    /// What each of `storages` holds.
    std::vector<Node> contents;
    std::vector<Link> links;
  };

  enum Kind : bool { OfBranch, OfLoop };

  /// Watches for changes to `more`, and to all that the regions of `op` can reach.
  Join(Interpreter &interpreter, Operation *op, Kind kind, const Values &more = {});

  /// Takes a snapshot of the trace, as the end of a path that yields `values`.
  Path capture(Values values);
  /// Restores a snapshot. The trace goes on in `body`, or by default in that of the path.
  void resume(const Path &path, Body *body = nullptr);

  /// Generalises the forms so that they cover all that the paths yield and change. Returns whether
  /// any form changed, in which case a loop's body must be traced again.
  bool merge(llvm::ArrayRef<const Path *> paths);
  /// What a path hands over, once all have been merged.
  Handover flatten(const Path &path);

  /// Goes on, in the current body, from the point at which the paths have met. `results` stand for
  /// the values that they handed over. Returns what the paths yield.
  Values continueWith(mlir::ValueRange results);

private:
  struct Storage {
    Tensor root;
    Node before;
    bool isWritten = false;
  };

  /// Something other than a tensor that a path can change: a slot, or what a list or dict holds.
  struct Place {
    std::function<Value()> get;
    std::function<void(const Value &)> set;
    Value before;
    Form form;
  };

  /// Says that the handed tensor number `result` may alias another. It becomes a `Link`.
  struct Relation {
    size_t result;
    /// The other is the handed tensor of this number, or else `outer`.
    std::optional<size_t> earlier;
    Tensor outer;
    bool isExact;
    SymBool when;

    bool isSameAs(const Relation &other) const {
      return result == other.result && earlier == other.earlier && outer.isSameAs(other.outer) &&
             isExact == other.isExact;
    }
  };
  class RelationFinder;

  void watch(const Value &value);
  void watchStorage(const Tensor &tensor, Node contents);
  void watchPlace(std::function<Value()> get, std::function<void(const Value &)> set, Value before);
  void watchState(bool isAtStart);
  const Value &getHeld(const Path &path, size_t place) const;
  Node getContents(const Path &path, size_t storage) const;
  bool mergePath(const Path &path);
  Handover flattenValues(const Path &path);
  std::vector<Relation> findRelations(const Handover &handover);

  Interpreter &interpreter;
  Form::Context context;
  bool isLoop;
  /// Whether the op's results have value semantics, so that what they alias does not matter.
  bool yieldsImmutables;
  Values watched;
  std::vector<Storage> storages;
  llvm::DenseSet<const void *> watchedStorages, watchedSlots;
  std::deque<Place> places;
  /// One for each value that the paths yield.
  std::vector<Form> forms;
  std::vector<Relation> relations;
  /// Whether a path's views may depend on symbols of its own.
  bool hasInnerSymbols = false;
};

} // namespace rushlight::trace
