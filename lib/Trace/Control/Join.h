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
    /// What it gives, and then what each place holds.
    Values values, held;
    std::vector<Node> contents;
    std::vector<Link> links;
  };

  /// Notes all that the regions of `op` can reach, and `more`.
  Join(Interpreter &interpreter, Operation *op, const Values &more = {});

  Path capture(Values values);
  /// Goes back to the end of a path, in `body` if there is one.
  void resume(const Path &path, Body *body = nullptr);

  /// Makes room for what the paths give and change, and returns whether there was too little.
  bool widen(llvm::ArrayRef<const Path *> paths);
  Handover flatten(const Path &path);

  /// Goes on, in the current body, from the point at which the paths have met. `results` stand for
  /// the values that they handed over. Returns what they give.
  Values meet(mlir::ValueRange results);

private:
  struct Storage {
    Tensor root;
    Node before;
    bool isWritten = false;
  };

  /// The contents of a list or dict, or a slot.
  struct Place {
    std::function<Value()> get;
    std::function<void(const Value &)> set;
    Value before;
    Form form;
  };

  /// Says that one of the handed tensors may be an earlier one, or a tensor from outside.
  struct Relation {
    size_t result;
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
  bool widenOnce(const Path &path);
  Handover flattenValues(const Path &path);
  std::vector<Relation> findRelations(const Handover &handover);

  Interpreter &interpreter;
  Form::Context context;
  bool isLoop;
  Values watched;
  std::vector<Storage> storages;
  llvm::DenseSet<const void *> watchedStorages, watchedSlots;
  std::deque<Place> places;
  std::vector<Form> forms;
  std::vector<Relation> relations;
  /// Whether a path's views may depend on symbols of its own.
  bool hasInnerSymbols = false;
};

} // namespace rushlight::trace
