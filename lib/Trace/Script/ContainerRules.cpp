/// Tuples, lists and dicts, whose lengths and keys are known at compile time.
#include "Interpreter.h"

#include <llvm/ADT/SmallVectorExtras.h>

namespace rushlight::trace {

static constexpr int64_t maxLength = 1 << 20;

static void checkLength(int64_t length) {
  if (length > maxLength)
    fail("a list may hold at most {} items", maxLength);
}

static Values::iterator locate(const List &list, int64_t index) {
  int64_t length = list->size();
  if (index < -length || index >= length)
    fail("index {} is out of range for {}", index, countOf(length, "item"));
  return list->begin() + (index < 0 ? index + length : index);
}

/// The position that a bound of a slice names, within `least` and `least + length`.
static int64_t clampBound(int64_t bound, int64_t length, int64_t least = 0) {
  return std::clamp(bound < 0 ? bound + length : bound, least, least + length);
}

static Value checkNoCycle(const Value &container, const Value &item) {
  walkValue(item, [&](const Value &part) {
    if (isSame(part, container))
      fail("a list or dict cannot hold itself");
  });
  return item;
}

/// Python's `==`, on what is not a tensor.
static SymBool isEqual(const Value &lhs, const Value &rhs) {
  if (holds<List>(lhs) && holds<List>(rhs)) {
    SymBool all = as<List>(lhs)->size() == as<List>(rhs)->size();
    for (auto [left, right] : llvm::zip(*std::get<List>(lhs), *std::get<List>(rhs)))
      all = all && isEqual(left, right);
    return all;
  }
  if (holds<std::string>(lhs) || (holds<double>(lhs) && holds<double>(rhs)))
    return isSame(lhs, rhs);
  return eq(as<SymInt>(lhs), as<SymInt>(rhs));
}

static List sliceList(const List &list, const Value &start, const Value &end, int64_t step) {
  if (step == 0)
    fail("the step of a slice must not be 0");
  int64_t length = list->size(), least = step > 0 ? 0 : -1;
  auto resolve = [&](const Value &bound, bool isLowByDefault) {
    return holds<ops::None>(bound) ? least + (isLowByDefault ? 0 : length)
                                   : clampBound(as<int64_t>(bound), length, least);
  };
  int64_t last = resolve(end, step < 0);
  step = std::clamp(step, -maxLength, maxLength);
  Values items;
  for (int64_t index = resolve(start, step > 0); step > 0 ? index < last : index > last;
       index += step)
    items.push_back((*list)[index]);
  return makeList(std::move(items));
}

static List concatenate(const List &lhs, const List &rhs) {
  checkLength(lhs->size() + rhs->size());
  List result = makeList(*lhs);
  llvm::append_range(*result, *rhs);
  return result;
}

static List repeat(const List &list, int64_t count) {
  count = std::clamp<int64_t>(count, 0, maxLength + 1);
  checkLength(count * list->size());
  List result = makeList({});
  while (count-- > 0)
    llvm::append_range(*result, *list);
  return result;
}

static Value foldList(const List &list, SymInt (*combine)(SymInt, SymInt)) {
  SymInt result = as<SymInt>(*locate(list, 0));
  for (const Value &item : *list)
    result = combine(result, as<SymInt>(item));
  return result;
}

static SymBool contains(const List &list, const Value &wanted) {
  SymBool any = false;
  for (const Value &item : *list)
    any = any || isEqual(item, wanted);
  return any;
}

static SymInt countEqual(const List &list, const Value &wanted) {
  SymInt count = 0;
  for (const Value &item : *list)
    count = count + isEqual(item, wanted).asInt();
  return count;
}

static int64_t findItem(const List &list, const Value &wanted) {
  for (auto [index, item] : llvm::enumerate(*list))
    if (as<bool>(isEqual(item, wanted)))
      return index;
  fail("{} is not in the list", wanted);
}

static SymInt addUp(const List &list) {
  SymInt total = 0;
  for (const Value &item : *list)
    total = total + as<SymInt>(item);
  return total;
}

static SymInt countTrue(const List &list) {
  SymInt count = 0;
  for (const Value &item : *list)
    count = count + as<SymBool>(item).asInt();
  return count;
}

static void addListQueries(Rules &rules) {
  rules.addOp<torch::PrimListConstructOp>([](Interpreter &interpreter, auto op) {
    return makeList(interpreter.get(op.getElements()));
  });
  rules.addFunction("prim.ListUnpack", [](const List &list) { return *list; });
  rules.addFunction("aten.len.t", [](const List &list) { return SymInt(list->size()); });
  rules.addFunction("aten.__getitem__.t",
                    [](const List &list, int64_t index) { return *locate(list, index); });
  rules.addFunction("aten.slice.t", sliceList);
  rules.addFunction("aten.add.t", concatenate);
  rules.addFunction("aten.mul.left_t", repeat);
  rules.addFunction("aten.mul.right_",
                    [](int64_t count, const List &list) { return repeat(list, count); });
  for (const char *name : {"aten.list.t", "aten.copy.t", "aten.Size"})
    rules.addFunction(name, [](const List &list) { return makeList(*list); });
  for (const char *kind : {".int_list", ".float_list", ".bool_list", ".str_list"}) {
    rules.addFunction(llvm::Twine("aten.eq") + kind, isEqual);
    rules.addFunction(llvm::Twine("aten.ne") + kind,
                      [](const Value &lhs, const Value &rhs) { return !isEqual(lhs, rhs); });
    rules.addFunction(llvm::Twine("aten.__contains__") + kind, contains);
  }
  for (const char *kind : {"int", "float", "bool", "str"}) {
    rules.addFunction(llvm::Twine("aten.count.") + kind, countEqual);
    rules.addFunction(
        llvm::Twine("aten.index.list_") + kind,
        [](const List &list, const Value &item) { return SymInt(findItem(list, item)); });
  }
  rules.addFunction("aten.sum.int", addUp);
  rules.addFunction("prim.min.self_int", [](const List &list) { return foldList(list, min); });
  rules.addFunction("prim.max.self_int", [](const List &list) { return foldList(list, max); });
  rules.addFunction("aten.any.bool", [](const List &list) { return countTrue(list) > 0; });
  rules.addFunction("aten.all.bool",
                    [](const List &list) { return eq(countTrue(list), list->size()); });
}

static void sortInts(const List &list, bool isDescending) {
  auto keys = llvm::map_to_vector(*list, as<int64_t>);
  std::ranges::sort(keys);
  if (isDescending)
    std::ranges::reverse(keys);
  for (auto [item, key] : llvm::zip(*list, keys))
    item = SymInt(key);
}

static List extend(const List &list, const List &more) {
  for (const Value &item : *more)
    checkNoCycle(list, item);
  *list = *concatenate(list, more);
  return list;
}

static void addListUpdates(Rules &rules) {
  auto add = [&](const char *name, auto function) {
    rules.addFunction(name, function).changesContainer = true;
  };
  add("aten.append.t", [](const List &list, const Value &item) {
    checkLength(list->size() + 1);
    list->push_back(checkNoCycle(list, item));
    return list;
  });
  add("aten.insert.t", [](const List &list, int64_t index, const Value &item) {
    checkLength(list->size() + 1);
    list->insert(list->begin() + clampBound(index, list->size()), checkNoCycle(list, item));
  });
  add("aten._set_item.t", [](const List &list, int64_t index, const Value &item) {
    *locate(list, index) = checkNoCycle(list, item);
    return list;
  });
  add("aten.pop.t", [](const List &list, int64_t index) {
    Value item = *locate(list, index);
    list->erase(locate(list, index));
    return item;
  });
  add("aten.Delete.t", [](const List &list, int64_t index) { list->erase(locate(list, index)); });
  add("aten.extend.t", extend);
  add("aten.add_.t", extend);
  add("aten.clear.t", [](const List &list) { list->clear(); });
  add("aten.reverse.t", [](const List &list) { std::ranges::reverse(*list); });
  add("aten.sort.int", sortInts);
  for (const char *name : {"aten.remove.int", "aten.remove.float", "aten.remove.str"})
    add(name, [](const List &list, const Value &item) {
      list->erase(list->begin() + findItem(list, item));
    });
  rules.addFunction("aten.sorted.int", [](const List &list) {
    List sorted = makeList(*list);
    sortInts(sorted, /*isDescending=*/false);
    return sorted;
  });
}

static auto findEntry(const Dict &dict, const Value &key) {
  return llvm::find_if(*dict,
                       [&](const auto &entry) { return as<bool>(isEqual(entry.first, key)); });
}

static auto locateEntry(const Dict &dict, const Value &key) {
  auto entry = findEntry(dict, key);
  if (entry == dict->end())
    fail("the dict has no key {}", key);
  return entry;
}

static Value getOr(const Dict &dict, const Value &key, const Value &fallback) {
  auto entry = findEntry(dict, key);
  return entry == dict->end() ? fallback : entry->second;
}

static Dict setEntry(const Dict &dict, const Value &key, const Value &item) {
  checkNoCycle(dict, key);
  checkNoCycle(dict, item);
  if (auto entry = findEntry(dict, key); entry != dict->end())
    entry->second = item;
  else
    dict->emplace_back(key, item);
  return dict;
}

static Dict constructDict(Interpreter &interpreter, torch::PrimDictConstructOp op) {
  auto dict = std::make_shared<Dict::element_type>();
  for (auto [key, item] : llvm::zip(op.getKeys(), op.getValues()))
    setEntry(dict, interpreter.get(key), interpreter.get(item));
  return dict;
}

/// Makes a function that lists `select(key, item)` for each entry.
static auto listEntries(Value (*select)(const Value &, const Value &)) {
  return [select](const Dict &dict) {
    List list = makeList({});
    for (const auto &[key, item] : *dict)
      list->push_back(select(key, item));
    return list;
  };
}

static void addDictQueries(Rules &rules, const std::string &key) {
  rules.addFunction("aten.len.Dict_" + key, [](const Dict &dict) { return SymInt(dict->size()); });
  rules.addFunction("aten.__getitem__.Dict_" + key, [](const Dict &dict, const Value &wanted) {
    return locateEntry(dict, wanted)->second;
  });
  rules.addFunction("aten.__contains__." + key, [](const Dict &dict, const Value &wanted) {
    return SymBool(findEntry(dict, wanted) != dict->end());
  });
  rules.addFunction("aten.get.default_" + key, getOr);
  rules.addFunction("aten.get." + key, [](const Dict &dict, const Value &wanted) {
    return getOr(dict, wanted, ops::None());
  });
  rules.addFunction("aten.keys." + key,
                    listEntries([](const Value &name, const Value &) { return name; }));
  rules.addFunction("aten.values." + key,
                    listEntries([](const Value &, const Value &item) { return item; }));
  rules.addFunction("aten.items." + key, listEntries([](const Value &name, const Value &item) {
                      return Value(Tuple{makeList({name, item})});
                    }));
  rules.addFunction("aten.copy.Dict_" + key,
                    [](const Dict &dict) { return std::make_shared<Dict::element_type>(*dict); });
}

static Value popEntry(const Dict &dict, const Value &key) {
  Value item = locateEntry(dict, key)->second;
  dict->erase(locateEntry(dict, key));
  return item;
}

static void addDictUpdates(Rules &rules, const std::string &key) {
  auto add = [&](const char *name, auto function) {
    rules.addFunction(name + key, function).changesContainer = true;
  };
  add("aten._set_item.", setEntry);
  add("aten.Delete.Dict_", [](const Dict &dict, const Value &wanted) { popEntry(dict, wanted); });
  add("aten.pop.Dict_", popEntry);
  add("aten.pop.Dict_default_", [](const Dict &dict, const Value &wanted, const Value &fallback) {
    return findEntry(dict, wanted) == dict->end() ? fallback : popEntry(dict, wanted);
  });
  add("aten.setdefault.", [](const Dict &dict, const Value &wanted, const Value &fallback) {
    Value item = getOr(dict, wanted, fallback);
    setEntry(dict, wanted, item);
    return item;
  });
  add("aten.update.", [](const Dict &dict, const Dict &more) {
    for (const auto &[name, item] : *more)
      setEntry(dict, name, item);
  });
  add("aten.clear.", [](const Dict &dict) { dict->clear(); });
}

static SymBool isIdentical(const Value &lhs, const Value &rhs) {
  for (auto [one, other] : {std::tie(lhs, rhs), std::tie(rhs, lhs)})
    if (const Maybe *maybe = findObject<Maybe>(one))
      return holds<ops::None>(other) ? !maybe->isPresent
                                     : maybe->isPresent && isIdentical(maybe->value, other);
  if (isNumber(lhs) && isNumber(rhs))
    return isEqual(lhs, rhs);
  return isSame(lhs, rhs);
}

void addContainerRules(Rules &rules) {
  rules.addVariadic("prim.TupleConstruct",
                    [](const Values &items) { return Values{Tuple{makeList(items)}}; });
  rules.addFunction("prim.TupleUnpack", [](const Tuple &tuple) { return *tuple.items; });
  rules.addFunction("prim.TupleIndex",
                    [](const Tuple &tuple, int64_t index) { return *locate(tuple.items, index); });
  addListQueries(rules);
  addListUpdates(rules);
  rules.addOp<torch::PrimDictConstructOp>(constructDict);
  rules.addFunction("aten.dict", [] { return std::make_shared<Dict::element_type>(); });
  for (const char *key : {"str", "int"}) {
    addDictQueries(rules, key);
    addDictUpdates(rules, key);
  }
  rules.addFunction("aten.__is__", isIdentical);
  rules.addFunction("aten.__isnot__",
                    [](const Value &lhs, const Value &rhs) { return !isIdentical(lhs, rhs); });
}

} // namespace rushlight::trace
