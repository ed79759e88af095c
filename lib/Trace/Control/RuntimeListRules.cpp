/// The ops on lists whose length, or the index into which, is known only at run time. Each rule
/// gives way to the ordinary one where that applies.
#include "Interpreter.h"
#include "RuntimeList.h"

#include "rushlight/Ops/Arithmetic.h"
#include "rushlight/Ops/Compute.h"
#include "rushlight/Ops/Require.h"
#include "rushlight/Ops/Views.h"

namespace rushlight::trace {

namespace {
/// An op with the values of its operands.
struct Use {
  Aliases &aliases;
  Operation *op;
  const Values &operands;

  const Value &operator[](size_t index) const {
    if (index >= operands.size())
      fail("operand {} is missing", index);
    return operands[index];
  }
  Value getOr(size_t index, int64_t fallback) const {
    return index < operands.size() ? operands[index] : SymInt(fallback);
  }
  RuntimeList getList(size_t index = 0) const {
    return RuntimeList::from(aliases, asAnyList((*this)[index]));
  }
  /// Gives the list that is the first operand new contents, and returns it.
  List update(const List &contents) const {
    List list = asAnyList((*this)[0]);
    *list = *contents;
    return list;
  }
};
} // namespace

static bool isConstant(const Value &number) {
  return !holds<RuntimeNumber>(number) &&
         (!holds<SymInt>(number) || as<SymInt>(number).isConstant());
}

static bool hasRuntimeList(const Values &operands) {
  return llvm::any_of(operands, findRuntimeList);
}

static bool hasRuntimeIndex(const Values &operands) {
  if (operands.empty() || !holds<List>(operands[0]) || asAnyList(operands[0])->empty())
    return false;
  return hasRuntimeList(operands) || !llvm::all_of(llvm::drop_begin(operands), isConstant);
}

static bool hasRuntimePosition(const Values &operands) {
  return operands.size() >= 2 && hasRuntimeIndex({operands[0], operands[1]});
}

static List concatenate(Aliases &aliases, const Value &lhs, const Value &rhs) {
  List first = asAnyList(lhs), second = asAnyList(rhs);
  if (first->empty() || second->empty())
    return makeList(first->empty() ? *second : *first);
  RuntimeList list = RuntimeList::from(aliases, first);
  return list.overwrite(aliases, list.length, RuntimeList::from(aliases, second)).toList();
}

static List extend(const Use &use) { return use.update(concatenate(use.aliases, use[0], use[1])); }

static List setItem(const Use &use) {
  RuntimeList list = use.getList();
  SymInt index = wrapListIndex(as<SymInt>(use[1]), list.length);
  RuntimeList result =
      list.overwrite(use.aliases, index, RuntimeList::from(use.aliases, makeList({use[2]})));
  result.length = list.length;
  return use.update(result.toList());
}

static List sliceList(const RuntimeList &list, const Value &start, const Value &end,
                      SymInt step = 1) {
  auto toBound = [](const Value &bound) {
    return holds<ops::None>(bound) ? std::nullopt : std::optional(as<SymInt>(bound));
  };
  return list
      .rearrange([&](const Tensor &rows) {
        return ops::sliceRange(rows, 0, toBound(start), toBound(end), step);
      })
      .toList();
}

static Value pop(const Use &use) {
  RuntimeList list = use.getList();
  SymInt index = as<SymInt>(use.getOr(1, -1));
  Value item = list.getItem(use.aliases, index);
  if (index == -1) {
    list.length = max(list.length - 1, 0);
    use.update(list.toList());
  } else {
    index = wrapListIndex(index, list.length);
    use.update(concatenate(use.aliases, sliceList(list, ops::None(), index),
                           sliceList(list, index + 1, ops::None())));
  }
  return item;
}

static void insert(const Use &use) {
  RuntimeList list = use.getList();
  List front = concatenate(use.aliases, sliceList(list, ops::None(), use[1]), makeList({use[2]}));
  use.update(concatenate(use.aliases, front, sliceList(list, use[1], ops::None())));
}

static void reverse(const Use &use) {
  auto flip = [](const Tensor &rows) {
    return ops::slice(rows, 0, rows.getSize(0) - 1, rows.getSize(0), -1);
  };
  use.update(use.getList().rearrange(flip).toList());
}

static Values unpack(const Use &use) {
  RuntimeList list = use.getList();
  int64_t count = use.op->getNumResults();
  ops::require(eq(list.length, count), "expected {} items, got {}", count, list.length);
  Values items;
  for (int64_t index = 0; index < count; ++index)
    items.push_back(list.getItem(use.aliases, index));
  return items;
}

static Tensor stack(const Use &use) {
  return ops::moveAxis(use.getList().stack(), 0, as<int64_t>(use.getOr(1, 0))).copy();
}

static bool hasSymbolicSize(const Values &operands, size_t dim) {
  if (operands.empty() || !holds<Tensor>(operands[0]))
    return false;
  int64_t axis = dim < operands.size() ? as<int64_t>(operands[dim]) : 0;
  return !as<Tensor>(operands[0]).getSize(axis).isConstant();
}

static List unbind(const Use &use) {
  RuntimeList list;
  list.rows = ops::moveAxis(as<Tensor>(use[0]), as<int64_t>(use.getOr(1, 0)), 0);
  list.length = list.rows.getSize(0);
  list.sizes.resize(list.rows.getRank() - 1);
  list.isView = true;
  return list.toList();
}

static SymInt countPieces(const Use &use) {
  SymInt size = as<Tensor>(use[0]).getSize(as<int64_t>(use.getOr(2, 0)));
  return max(ceilDiv(size, min(as<SymInt>(use[1]), maxSize)), 1);
}

static List split(const Use &use) {
  auto whole = as<Tensor>(use[0]);
  int64_t axis = whole.getAxis(as<int64_t>(use.getOr(2, 0)));
  SymInt size = whole.getSize(axis), length = as<SymInt>(use[1]);
  ops::require(length > 0 || (eq(length, 0) && eq(size, 0)), "cannot split into pieces of size {}",
               length);
  RuntimeList list;
  list.length = countPieces(use);
  length = min(length, size);
  ops::Graph &graph = ops::getGraph();
  Shape sizes = ops::withSize(whole.getSizes(), axis, list.length * length);
  Node padded = graph.insert(graph.undefined(whole.getDType(), sizes), whole.read(),
                             Shape(sizes.size(), 0), Shape(sizes.size(), 1));
  sizes[axis] = length;
  sizes.insert(sizes.begin() + axis, list.length);
  list.rows = ops::moveAxis(Tensor::fromNode(graph.reshape(padded, sizes)), axis, 0).copy();
  list.sizes.resize(whole.getRank());
  list.sizes[axis] = ops::minimum(ops::Operand(size) - ops::iota(list.length) * length, length);
  use.aliases.add({list.rows, whole, true, /*isExact=*/false});
  return list.toList();
}

static List cutCopy(const Use &use, List (*cut)(const Use &)) {
  Values operands = use.operands;
  operands[0] = as<Tensor>(use[0]).copy();
  return cut({use.aliases, use.op, operands});
}

static Value toNestedLists(const Tensor &tensor) {
  if (tensor.getRank() == 0)
    return callAten("aten.item", {tensor});
  if (tensor.getRank() == 1 && !tensor.getSize(0).isConstant()) {
    ops::requireReal(tensor);
    DType dtype = tensor.getDType();
    RuntimeList list;
    list.length = tensor.getSize(0);
    list.rows = tensor.to(isFloat(dtype)     ? DType::F64
                          : isInteger(dtype) ? DType::I64
                                             : dtype)
                    .copy();
    list.holdsNumbers = true;
    return list.toList();
  }
  Value rows = callAten("aten.unbind.int", {tensor});
  for (Value &row : *as<List>(rows))
    row = toNestedLists(as<Tensor>(row));
  return rows;
}

static Value toTensorOfNumbers(const Use &use) {
  RuntimeList list = use.getList();
  if (!list.holdsNumbers)
    fail("expected a list of numbers, got one of tensors");
  Tensor numbers = ops::slice(list.rows, 0, 0, list.length);
  if (use.operands.size() > 1 && !holds<ops::None>(use[1]))
    return as<Tensor>(callAten("aten.to.dtype", {numbers, use[1]})).copy();
  return numbers.to(isFloat(numbers.getDType()) ? DType::F32 : numbers.getDType()).copy();
}

void addRuntimeListRules(Rules &rules) {
  // The other operands only repeat the rank and the type of the elements.
  rules.addVariadic("prim.tolist", [](const Values &operands) {
    return Values{toNestedLists(as<Tensor>(operands.empty() ? Value() : operands.front()))};
  });

  auto add = [&](llvm::StringRef name, auto applies, auto evaluate) {
    rules.addSpecialCase(name, [=](Interpreter &interpreter, Operation *op,
                                   const Values &operands) {
      return applies(operands)
                 ? std::optional(collectResults(evaluate, Use{interpreter.aliases, op, operands}))
                 : std::nullopt;
    });
  };
  add("aten.len.t", hasRuntimeList, [](const Use &use) { return use.getList().length; });
  add("prim.ListUnpack", hasRuntimeList, unpack);
  add("aten.__getitem__.t", hasRuntimePosition,
      [](const Use &use) { return use.getList().getItem(use.aliases, as<SymInt>(use[1])); });
  add("aten.slice.t", hasRuntimeIndex, [](const Use &use) {
    return sliceList(use.getList(), use[1], use[2], as<SymInt>(use.getOr(3, 1)));
  });
  add("aten.add.t", hasRuntimeList,
      [](const Use &use) { return concatenate(use.aliases, use[0], use[1]); });
  for (const char *name : {"aten.list.t", "aten.copy.t"})
    add(name, hasRuntimeList, [](const Use &use) { return use.getList().toList(); });

  auto isFirstRuntime = [](const Values &operands) {
    return !operands.empty() && findRuntimeList(operands[0]);
  };
  add("aten.append.t", isFirstRuntime, [](const Use &use) {
    return use.update(concatenate(use.aliases, use[0], makeList({use[1]})));
  });
  add("aten.extend.t", hasRuntimeList, extend);
  add("aten.add_.t", hasRuntimeList, extend);
  add("aten._set_item.t", hasRuntimePosition, setItem);
  add("aten.insert.t", hasRuntimePosition, insert);
  add("aten.pop.t", hasRuntimeIndex, pop);
  add("aten.Delete.t", hasRuntimePosition, [](const Use &use) { pop(use); });
  add("aten.reverse.t", hasRuntimeList, reverse);
  add("aten.clear.t", hasRuntimeList, [](const Use &use) { use.update(makeList({})); });

  add("aten.tensor", hasRuntimeList, toTensorOfNumbers);
  add("aten.stack", hasRuntimeList, stack);
  for (const char *name : {"aten.cat", "aten.concat", "aten.concatenate"})
    add(name, hasRuntimeList,
        [](const Use &use) { return use.getList().concatenate(as<int64_t>(use.getOr(1, 0))); });
  auto hasSymbolicCount = [](const Values &operands) { return hasSymbolicSize(operands, 1); };
  add("aten.unbind.int", hasSymbolicCount, unbind);
  add("aten.unbind_copy.int", hasSymbolicCount,
      [](const Use &use) { return cutCopy(use, unbind); });
  for (llvm::StringRef name :
       {"aten.split.Tensor", "aten.unsafe_split.Tensor", "aten.split_copy.Tensor"})
    rules.addSpecialCase(
        name, [=](Interpreter &interpreter, Operation *op, const Values &operands) {
          Use use{interpreter.aliases, op, operands};
          if (countPieces(use).isConstant())
            return std::optional<Values>();
          return std::optional(Values{name.contains("_copy") ? cutCopy(use, split) : split(use)});
        });
}

} // namespace rushlight::trace
