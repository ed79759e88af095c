#include "RuntimeList.h"

#include "Failure.h"

#include "rushlight/Ops/Compute.h"
#include "rushlight/Ops/Require.h"
#include "rushlight/Ops/Views.h"

namespace rushlight::trace {

const RuntimeList *findRuntimeList(const Value &value) {
  const auto *list = std::get_if<List>(&value);
  return list && (*list)->size() == 1 ? findObject<RuntimeList>((*list)->front()) : nullptr;
}

List RuntimeList::toList() const { return makeList({std::make_shared<RuntimeList>(*this)}); }

static Node insertRows(Node target, SymInt start, const Tensor &rows) {
  Shape starts = ops::withSize(Shape(rows.getRank(), 0), 0, start);
  return ops::getGraph().insert(target, rows.read(), starts, Shape(rows.getRank(), 1));
}

/// Both tensors are rows of lists, so their first axis counts the items.
static void requireAlike(const Tensor &first, const Tensor &second, bool areOfOneKind) {
  if (!areOfOneKind || first.getRank() != second.getRank() || first.getDType() != second.getDType())
    failAtLimit("the items of a list whose length or index is known only at run time must have one "
                "rank and dtype, but one is {} of rank {} and another {} of rank {}",
                first.getDType(), first.getRank() - 1, second.getDType(), second.getRank() - 1);
}

RuntimeList RuntimeList::from(Aliases &aliases, const List &list) {
  if (const RuntimeList *existing = findRuntimeList(list))
    return *existing;
  RuntimeList result;
  result.length = list->size();
  result.holdsNumbers = isNumber(list->front());
  std::vector<Tensor> rows;
  for (const Value &item : *list) {
    if (!holds<Tensor>(item) && !isNumber(item))
      failAtLimit("a list whose length or index is known only at run time can hold only tensors or "
                  "numbers, not {}",
                  item);
    rows.push_back(ops::unsqueeze(toTensor(item), 0));
    requireAlike(rows.front(), rows.back(), isNumber(item) == result.holdsNumbers);
  }

  Shape extents = {result.length};
  for (int64_t axis = 1; axis < rows.front().getRank(); ++axis) {
    SymInt &extent = extents.emplace_back(rows.front().getSize(axis));
    std::optional<Tensor> &table = result.sizes.emplace_back();
    if (llvm::all_of(rows, [&](const Tensor &row) { return row.getSize(axis) == extent; }))
      continue;
    std::vector<Tensor> entries;
    for (const Tensor &row : rows) {
      extent = max(extent, row.getSize(axis));
      entries.push_back(ops::full({1}, row.getSize(axis), DType::I64));
    }
    table = ops::concatenate(entries, 0);
  }
  Node all = ops::getGraph().undefined(rows.front().getDType(), extents);
  for (auto [index, row] : llvm::enumerate(rows))
    all = insertRows(all, index, row);
  result.rows = Tensor::fromNode(all);
  for (const Value &item : *list)
    if (holds<Tensor>(item))
      aliases.add({result.rows, as<Tensor>(item), true, /*isExact=*/false});
  return result;
}

Value RuntimeList::getItem(Aliases &aliases, SymInt index) const {
  index = wrapListIndex(index, length);
  Tensor item = ops::squeeze(ops::slice(rows, 0, index, 1), {0});
  for (auto [axis, table] : llvm::enumerate(sizes))
    if (table)
      item = ops::slice(item, axis, 0, readInteger(ops::slice(*table, 0, index, 1), {0, maxSize}));
  if (holdsNumbers)
    return RuntimeNumber{item.copy()};
  if (isView)
    return item;
  // The same tensor may be in other rows too.
  item = item.copy();
  aliases.add({item, rows, true, /*isExact=*/false});
  return item;
}

/// Axes that are too short at least double, so that appending takes constant time on average.
static Tensor writeRows(const Tensor &whole, SymInt start, const Tensor &part) {
  auto &graph = static_cast<CoreGraph &>(ops::getGraph());
  SymBool fits = true;
  Shape larger, needed = ops::withSize(part.getSizes(), 0, start + part.getSize(0));
  for (auto [size, least] : llvm::zip(whole.getSizes(), needed)) {
    fits = fits && least <= size;
    larger.push_back(where(least <= size, size, max(least, 2 * size)));
  }
  Node old = whole.read();
  Node roomy = graph.choose(
      fits, [&] { return old; },
      [&] {
        ops::requireValidSizes(larger);
        return insertRows(graph.undefined(whole.getDType(), larger), 0, whole);
      });
  return Tensor::fromNode(insertRows(roomy, start, part));
}

RuntimeList RuntimeList::overwrite(Aliases &aliases, SymInt start, RuntimeList part) const {
  requireAlike(rows, part.rows, holdsNumbers == part.holdsNumbers);
  RuntimeList result = *this;
  // This drops the spare rows.
  part = part.rearrange([](const Tensor &used) { return used; });
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (!sizes[axis] && !part.sizes[axis] && rows.getSize(axis + 1) == part.rows.getSize(axis + 1))
      continue;
    result.makeRagged(axis);
    part.makeRagged(axis);
    result.sizes[axis] = writeRows(*result.sizes[axis], start, *part.sizes[axis]);
  }
  result.rows = writeRows(rows, start, part.rows);
  result.length = max(length, start + part.length);
  result.isView = false;
  if (!holdsNumbers)
    for (const Tensor &source : {rows, part.rows})
      aliases.add({result.rows, source, true, /*isExact=*/false});
  return result;
}

RuntimeList RuntimeList::rearrange(llvm::function_ref<Tensor(const Tensor &)> view) const {
  RuntimeList result = *this;
  result.rows = view(ops::slice(rows, 0, 0, length));
  result.length = result.rows.getSize(0);
  for (std::optional<Tensor> &table : result.sizes)
    if (table)
      table = view(ops::slice(*table, 0, 0, length));
  return result;
}

void RuntimeList::makeRagged(size_t axis) {
  if (!sizes[axis])
    sizes[axis] = ops::full({rows.getSize(0)}, rows.getSize(axis + 1), DType::I64).copy();
}

Tensor RuntimeList::stack(std::optional<int64_t> ragged) const {
  if (holdsNumbers)
    fail("expected a list of tensors, got one of numbers");
  ops::require(length > 0, "expected at least one tensor");
  Tensor result = ops::slice(rows, 0, 0, length);
  for (auto [axis, table] : llvm::enumerate(sizes)) {
    if (!table || int64_t(axis) == ragged)
      continue;
    Tensor used = ops::slice(*table, 0, 0, length);
    SymInt least = readInteger(reduce(Combiner::Min, used, {0}), {0, maxSize});
    SymInt most = readInteger(amax(used, {0}), {0, maxSize});
    ops::require(eq(least, most), "the tensors have sizes {} and {} in dimension {}", least, most,
                 int64_t(axis));
    result = ops::slice(result, axis + 1, 0, most);
  }
  return result;
}

Tensor RuntimeList::concatenate(int64_t dim) const {
  int64_t rank = sizes.size();
  ops::require(-rank <= dim && dim < rank, "dimension {} is out of range for tensors of rank {}",
               dim, rank);
  int64_t axis = dim < 0 ? dim + rank : dim;
  Tensor all = stack(axis);
  SymInt extent = all.getSize(axis + 1);
  if (!sizes[axis]) {
    Shape joined = ops::withSize(getSizeRange(all, 1, rank + 1), axis, length * extent);
    return ops::reshape(ops::moveAxis(all, 0, axis), joined).copy();
  }
  Value isFilled =
      callAten("aten.lt.Tensor",
               {ops::iota(extent), ops::unsqueeze(ops::slice(*sizes[axis], 0, 0, length), 1)});
  Tensor filled = gather(ops::moveAxis(all, axis + 1, 1), findNonzero(as<Tensor>(isFilled)));
  return ops::moveAxis(filled, 0, axis).copy();
}

} // namespace rushlight::trace
