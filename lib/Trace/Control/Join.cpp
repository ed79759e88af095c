#include "Join.h"

#include "RuntimeList.h"

namespace rushlight::trace {

static bool isImmutable(mlir::Type type) {
  if (auto tensor = mlir::dyn_cast<torch::TensorType>(type))
    return tensor.isValue();
  return mlir::isa<mlir::TensorType>(type) || type.isIntOrIndexOrFloat() ||
         torch::hasKind(type, "int") || torch::hasKind(type, "float") ||
         torch::hasKind(type, "bool");
}

Join::Join(Interpreter &interpreter, Operation *op, Kind kind, const Values &more)
    : interpreter(interpreter),
      context{interpreter.graph, interpreter.aliases, {}, interpreter.graph.getSymbolCount()},
      isLoop(kind == OfLoop), yieldsImmutables(llvm::all_of(op->getResultTypes(), isImmutable)) {
  interpreter.initializeGlobals();
  watchState(/*isAtStart=*/true);
  llvm::SetVector<mlir::Value> used;
  op->walk([&](Operation *user) {
    for (mlir::Value operand : user->getOperands())
      if (!op->isAncestor(operand.getParentBlock()->getParentOp()))
        used.insert(operand);
  });
  for (const Value &value : interpreter.get(used.getArrayRef()))
    watch(value);
  for (const Value &value : more)
    watch(value);
  for (const Link &link : context.aliases.getLinks())
    for (const Tensor &end : {link.first, link.second})
      watch(end);
}

void Join::watchStorage(const Tensor &tensor, Node contents) {
  if (watchedStorages.insert(getStorage(tensor)).second)
    storages.push_back({tensor.getRoot(), contents});
}

void Join::watchPlace(std::function<Value()> get, std::function<void(const Value &)> set,
                      Value before) {
  places.push_back({std::move(get), std::move(set), std::move(before)});
}

template <typename Container>
static Value copyOf(const Container &container) {
  return std::make_shared<typename Container::element_type>(*container);
}

void Join::watch(const Value &whole) {
  auto watchContents = [&]<typename Container>(const Container &container) {
    watchPlace([=] { return copyOf(container); },
               [=](const Value &contents) { *container = *std::get<Container>(contents); },
               copyOf(container));
  };
  walkValue(whole, [&](const Value &value) {
    const void *identity = getIdentity(value);
    if (!identity || context.outer.contains(identity))
      return;
    context.outer.insert(identity);
    // The value is kept alive, so that no new one gets its address.
    watched.push_back(value);
    if (const auto *tensor = std::get_if<Tensor>(&value)) {
      watchStorage(*tensor, tensor->getRoot().read());
    } else if (const auto *list = std::get_if<List>(&value)) {
      watchContents(*list);
    } else if (const auto *dict = std::get_if<Dict>(&value)) {
      watchContents(*dict);
    } else if (const Maybe *maybe = findObject<Maybe>(value)) {
      watch(maybe->value);
    } else if (const RuntimeList *items = findObject<RuntimeList>(value)) {
      watch(items->rows);
      for (const std::optional<Tensor> &table : items->sizes)
        if (table)
          watch(*table);
    } else if (Module *object = findObject<Module>(value); object && object->temporarySlots) {
      for (auto &entry : *object->temporarySlots) {
        Value *slot = &entry.second;
        watchPlace([=] { return *slot; }, [=](const Value &held) { *slot = held; }, *slot);
        watch(*slot);
      }
    }
  });
}

/// A weight or a slot is loaded when it is first used, which may be inside a path. So this runs
/// again for each snapshot, and takes what it newly finds to have been there from the start.
void Join::watchState(bool isAtStart) {
  interpreter.state.forEachTensor([&](const Tensor &tensor, Node loaded) {
    watchStorage(tensor, isAtStart ? tensor.getRoot().read() : loaded);
    watch(tensor);
  });
  interpreter.state.forEachSlot([&](Value &slot, const std::optional<Value> &loaded) {
    if (!watchedSlots.insert(&slot).second)
      return;
    Value before = isAtStart ? slot : loaded.value();
    watchPlace([&slot] { return slot; }, [&slot](const Value &held) { slot = held; }, before);
    watch(before);
  });
}

const Value &Join::getHeld(const Path &path, size_t place) const {
  return place < path.held.size() ? path.held[place] : places[place].before;
}

Node Join::getContents(const Path &path, size_t storage) const {
  return storage < path.contents.size() ? path.contents[storage] : storages[storage].before;
}

Join::Path Join::capture(Values values) {
  watchState(/*isAtStart=*/false);
  Path path{&context.graph.getBody(), std::move(values)};
  for (const Place &place : places)
    path.held.push_back(place.get());
  for (const Storage &storage : storages)
    path.contents.push_back(storage.root.read());
  path.links = context.aliases.getLinks();
  hasInnerSymbols = context.graph.getSymbolCount() > context.firstSymbol;
  return path;
}

void Join::resume(const Path &path, Body *body) {
  watchState(/*isAtStart=*/false);
  context.graph.enter(body ? *body : *path.body);
  for (auto [index, place] : llvm::enumerate(places))
    place.set(getHeld(path, index));
  for (auto [index, storage] : llvm::enumerate(storages))
    if (storage.root.read() != getContents(path, index))
      storage.root.write(getContents(path, index));
  context.aliases.reset(path.links);
}

bool Join::mergePath(const Path &path) {
  if (path.values.size() != forms.size())
    fail("expected {}, got {}", countOf(forms.size(), "value"), path.values.size());
  resume(path);
  bool isChanged = false;
  for (auto [index, storage] : llvm::enumerate(storages))
    if (!storage.isWritten && getContents(path, index) != storage.before)
      isChanged = storage.isWritten = true;
  context.containers.clear();
  for (auto [form, value] : llvm::zip(forms, path.values))
    isChanged |= form.merge(value, context);
  for (auto [index, place] : llvm::enumerate(places))
    isChanged |= place.form.merge(getHeld(path, index), context);
  return isChanged;
}

bool Join::merge(llvm::ArrayRef<const Path *> paths) {
  forms.resize(paths.front()->values.size());
  bool isChanged = false;
  while (true) {
    bool isRoundChanged = false;
    for (const Path *path : paths)
      isRoundChanged |= mergePath(*path);
    if (!isRoundChanged)
      break;
    isChanged = true;
    // They number the handed tensors, which are now others.
    relations.clear();
  }
  for (const Path *path : paths)
    for (Relation &found : findRelations(flattenValues(*path)))
      if (llvm::none_of(relations, [&](const Relation &known) { return known.isSameAs(found); })) {
        found.when = SymBool::fromBit(context.graph.addSymbol({0, 1}));
        relations.push_back(found);
        isChanged = true;
      }
  return isChanged;
}

Handover Join::flattenValues(const Path &path) {
  resume(path);
  Handover handover;
  for (auto [form, value] : llvm::zip(forms, path.values))
    form.flatten(value, context, handover);
  if (yieldsImmutables)
    llvm::fill(handover.tensors, std::nullopt);
  for (auto [index, place] : llvm::enumerate(places))
    place.form.flatten(getHeld(path, index), context, handover);
  return handover;
}

/// Finds what one handed tensor may alias. It follows links through the storages that do not
/// outlive the path, until it comes to outer ones.
class Join::RelationFinder {
public:
  RelationFinder(const Join &join, const Handover &handover, size_t result,
                 std::vector<Relation> &found)
      : join(join), handover(handover), result(result), found(found) {}

  void visit(const Tensor &tensor, SymBool when, bool isExact) {
    const void *storage = getStorage(tensor);
    if (join.watchedStorages.contains(storage)) {
      // A view is not known exactly if it differs from trip to trip, or uses symbols of the path.
      isExact &= join.context.outer.contains(tensor.getIdentity()) ||
                 (!join.isLoop && !join.hasInnerSymbols);
      found.push_back({result, std::nullopt, isExact ? tensor : tensor.getRoot(), isExact, when});
      return;
    }
    if (llvm::is_contained(path, storage) ||
        (!isExact && !overlapping.insert({storage, when.asInt().hash()}).second))
      return;
    for (size_t earlier = 0; earlier < result; ++earlier)
      if (const std::optional<Tensor> &other = handover.tensors[earlier];
          other && getStorage(*other) == storage)
        found.push_back({result, earlier, {}, isExact && other->isSameAs(tensor), when});
    path.push_back(storage);
    // After an inexact link the conditions are ignored. That is safe, and keeps the search short.
    for (const Link &link : join.context.aliases.getLinksOf(tensor))
      visit(link.second, isExact ? when && link.when : when,
            isExact && link.isExact && link.first.isSameAs(tensor));
    path.pop_back();
  }

private:
  const Join &join;
  const Handover &handover;
  size_t result;
  std::vector<Relation> &found;
  std::vector<const void *> path;
  std::set<std::pair<const void *, size_t>> overlapping;
};

std::vector<Join::Relation> Join::findRelations(const Handover &handover) {
  std::vector<Relation> found;
  for (auto [result, tensor] : llvm::enumerate(handover.tensors))
    if (tensor)
      RelationFinder(*this, handover, result, found).visit(*tensor, true, /*isExact=*/true);
  return found;
}

Handover Join::flatten(const Path &path) {
  Handover handover = flattenValues(path);
  std::vector<Relation> own = findRelations(handover);
  for (const Relation &relation : relations) {
    SymBool when = false;
    for (const Relation &found : own)
      if (found.isSameAs(relation))
        when = when || found.when;
    handover.add(relation.when.asInt(), when.asInt());
  }
  for (const Storage &storage : storages)
    if (storage.isWritten) {
      handover.values.push_back(unwrap(storage.root.read()));
      handover.types.push_back(handover.values.back().getType());
    }
  return handover;
}

Values Join::continueWith(mlir::ValueRange results) {
  Values values;
  std::vector<Tensor> tensors;
  for (const Form &form : forms)
    values.push_back(form.build(results, context, tensors));
  for (const Place &place : places)
    place.set(place.form.build(results, context, tensors));
  for (const Storage &storage : storages)
    if (storage.isWritten) {
      storage.root.write(wrap(results.front()));
      results = results.drop_front();
    }
  std::vector<Link> links = context.aliases.getLinks();
  for (const Relation &relation : relations)
    links.push_back({tensors[relation.result],
                     relation.earlier ? tensors[*relation.earlier] : relation.outer, relation.when,
                     relation.isExact});
  context.aliases.reset(std::move(links));
  return values;
}

} // namespace rushlight::trace
