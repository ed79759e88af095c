#include "Form.h"

#include "Failure.h"
#include "RuntimeList.h"

#include "rushlight/Ops/Views.h"

#include <bit>

namespace rushlight::trace {

static bool isUnset(const Value &value) { return findObject<Uninitialized>(value); }
static Value makeUnset() { return std::make_shared<Uninitialized>(); }

static bool isIdentical(const Value &lhs, const Value &rhs) {
  if (holds<double>(lhs) && holds<double>(rhs))
    return std::bit_cast<int64_t>(std::get<double>(lhs)) ==
           std::bit_cast<int64_t>(std::get<double>(rhs));
  return isSame(lhs, rhs);
}

bool Form::Context::isOuter(const Value &value) const {
  if (holds<SymInt>(value) || holds<SymBool>(value))
    return isOuter(as<SymInt>(value));
  if (const Module *module = findObject<Module>(value); module && !module->temporarySlots)
    return true;
  const void *identity = getIdentity(value);
  return !identity || findObject<Function>(value) || outer.contains(identity);
}

Form::Kind Form::classify(const Value &value) {
  if (holds<SymInt>(value)) {
    Range range = as<SymInt>(value).getRange();
    return range.min > ops::anyInteger.max || range.max < ops::anyInteger.min ? Number : Int;
  }
  if (isNumber(value))
    return getNumberType(value) == DType::Bool ? Bool : Number;
  if (holds<Tensor>(value))
    return Array;
  if (findRuntimeList(value))
    return Sequence;
  if (holds<List>(value) || holds<Tuple>(value) || holds<Dict>(value))
    return Items;
  return holds<ops::None>(value) || findObject<Maybe>(value) ? Optional : Other;
}

static Values getItems(const Value &container) {
  Values items;
  if (holds<Dict>(container))
    llvm::append_range(items, llvm::make_second_range(*std::get<Dict>(container)));
  else
    items = holds<List>(container) ? *std::get<List>(container) : *as<Tuple>(container).items;
  return items;
}

static bool haveSameKeys(const Value &lhs, const Value &rhs) {
  if (lhs.index() != rhs.index() || !holds<Dict>(lhs))
    return lhs.index() == rhs.index() && getItems(lhs).size() == getItems(rhs).size();
  return llvm::equal(*std::get<Dict>(lhs), *std::get<Dict>(rhs),
                     [](auto &left, auto &right) { return isSame(left.first, right.first); });
}

/// The narrowest kind that covers the value and those before it.
Form::Kind Form::unite(const Value &value) const {
  Kind theirs = classify(value), ours = kind == Unset  ? theirs
                                        : kind == Same ? classify(sample)
                                                       : kind;
  const Value &known = kind == Unset ? value : sample;
  if (ours == Optional || theirs == Optional)
    return Optional;
  if (holds<List>(known) && holds<List>(value))
    return ours == Items && theirs == Items && haveSameKeys(known, value) ? Items : Sequence;
  if (ours == Items && theirs == Items && haveSameKeys(known, value))
    return Items;
  if (isNumber(known) && isNumber(value) && getNumberType(known) == getNumberType(value))
    return ours == theirs ? ours : Number;
  if (ours == Array && theirs == Array &&
      as<Tensor>(known).getRank() == as<Tensor>(value).getRank() &&
      as<Tensor>(known).getDType() == as<Tensor>(value).getDType())
    return Array;
  failAtLimit("a value is {} or {}, depending on what happens at run time; only numbers of one "
              "type, tensors of one rank and dtype, None and containers of those may vary",
              known, value);
}

void Form::become(Kind wanted, const Value &value, Context &context) {
  *this = Form();
  kind = wanted;
  sample = value;
  if (kind == Int || kind == Bool)
    symbol = context.graph.addSymbol(kind == Int ? ops::anyInteger : Range{0, 1});
  if (kind == Items)
    parts.resize(getItems(value).size());
  if (kind == Optional || kind == Sequence)
    parts.resize(2);
  if (kind != Array)
    return;
  sizes = as<Tensor>(value).getSizes();
  isVariable.resize(sizes.size());
  strides = as<Tensor>(value).getLayout().strides;
}

bool Form::widenTensor(const Tensor &tensor, Context &context) {
  bool isChanged = false;
  for (auto [axis, size] : llvm::enumerate(tensor.getSizes()))
    if (!isVariable[axis] && (size != sizes[axis] || !context.isOuter(size))) {
      sizes[axis] = context.graph.addSymbol({0, maxSize});
      isChanged = isVariable[axis] = true;
    }
  auto isOuter = [&](SymInt stride) { return context.isOuter(stride); };
  if (strides && (*strides != tensor.getLayout().strides || !llvm::all_of(*strides, isOuter))) {
    strides.reset();
    isChanged = true;
  }
  for (auto [symbol, bit] : llvm::zip(certainty, getCertainty(tensor)))
    if (symbol == 1 && bit != 1) {
      symbol = context.graph.addSymbol({0, 1});
      isChanged = true;
    }
  return isChanged;
}

static Shape getDenseStridesLike(const Tensor &tensor, const Shape &sizes) {
  return ops::getDenseStrides(sizes,
                              ops::getAxisOrder(tensor.getSizes(), {tensor.getLayout().strides}));
}

/// The strides that the tensor is taken to have from here on, if its sizes are `own`.
Shape Form::getStrides(const Shape &own) const {
  return strides ? *strides : getDenseStridesLike(as<Tensor>(sample), own);
}

std::array<SymInt, 2> Form::getCertainty(const Value &value) const {
  if (!holds<Tensor>(value))
    return {1, 1};
  const Tensor &tensor = as<Tensor>(value);
  ops::Layout layout = tensor.getLayout();
  auto hasStrides = [&](const Shape &wanted) {
    SymBool matches = true;
    for (auto [size, stride, other] : llvm::zip(tensor.getSizes(), layout.strides, wanted))
      matches = matches && (size <= 1 || eq(stride, other));
    return matches;
  };
  ops::Certainty own = tensor.getCertainty();
  SymBool fillsStorage =
      eq(layout.offset, 0) && hasStrides(getDenseStridesLike(tensor, tensor.getSizes()));
  return {(own.ofStrides && hasStrides(getStrides(tensor.getSizes()))).asInt(),
          (own.ofPlace && fillsStorage).asInt()};
}

bool Form::widenSequence(const Value &value, Context &context) {
  if (std::get<List>(value)->empty())
    return false;
  RuntimeList list = RuntimeList::from(context.aliases, std::get<List>(value));
  bool isChanged = (isView && !list.isView) || !findRuntimeList(sample);
  if (!findRuntimeList(sample)) {
    sample = list.toList();
  } else if (const RuntimeList *known = findRuntimeList(sample);
             known->holdsNumbers != list.holdsNumbers || known->sizes.size() != list.sizes.size()) {
    failAtLimit(
        "the items of a list differ in kind or rank, depending on what happens at run time");
  }
  isView &= list.isView;
  isRagged.resize(list.sizes.size());
  parts.resize(2 + list.sizes.size());
  for (auto [axis, table] : llvm::enumerate(list.sizes))
    if (table && !isRagged[axis])
      isChanged = isRagged[axis] = true;
  return isChanged;
}

bool Form::noteSharing(const Value &value, Context &context) {
  if (!holds<List>(value) && !holds<Dict>(value))
    return false;
  bool isOuter = context.isOuter(value);
  Form *first = context.containers.try_emplace(getIdentity(value), this).first->second;
  if (!isOuter && first == this)
    return false;
  bool isChanged = !isShared || !first->isShared;
  isShared = first->isShared = true;
  return (isOuter && context.aliases.freeze(value)) || isChanged;
}

bool Form::widen(const Value &value, Context &context) {
  if (isUnset(value) || (kind == Same && isIdentical(sample, value)))
    return false;
  if (kind == Unset && context.isOuter(value)) {
    become(Same, value, context);
    return true;
  }
  if (Kind wanted = unite(value); wanted != kind) {
    become(wanted, value, context);
    return true;
  }
  if (kind == Array)
    return widenTensor(as<Tensor>(value), context);
  if ((kind == Sequence && widenSequence(value, context)) ||
      (kind != Optional && noteSharing(value, context)))
    return true;
  bool isChanged = false;
  for (auto [part, item] : llvm::zip(parts, getParts(value, context)))
    isChanged |= part.widen(item, context);
  return isChanged;
}

Values Form::getParts(const Value &value, Context &context) const {
  Values values(parts.size(), makeUnset());
  if (isUnset(value) || parts.empty())
    return values;
  if (kind == Items)
    return getItems(value);
  if (kind == Optional) {
    if (const Maybe *maybe = findObject<Maybe>(value))
      return {maybe->isPresent, maybe->value};
    return {SymBool(!holds<ops::None>(value)), holds<ops::None>(value) ? makeUnset() : value};
  }
  values[0] = SymInt(0);
  if (std::get<List>(value)->empty())
    return values;
  RuntimeList list = RuntimeList::from(context.aliases, std::get<List>(value));
  values[0] = list.length;
  values[1] = list.rows;
  for (size_t axis = 0; axis < isRagged.size(); ++axis)
    if (isRagged[axis]) {
      list.makeRagged(axis);
      values[2 + axis] = *list.sizes[axis];
    }
  return values;
}

Value Form::assemble(Values values) const {
  if (kind == Optional)
    return std::make_shared<Maybe>(as<SymBool>(values[0]), values[1]);
  if (kind == Sequence) {
    RuntimeList list = *findRuntimeList(sample);
    list.length = max(as<SymInt>(values[0]), 0);
    list.rows = as<Tensor>(values[1]);
    list.isView = isView;
    for (auto [axis, table] : llvm::enumerate(list.sizes))
      table = isRagged[axis] ? std::optional(as<Tensor>(values[2 + axis])) : std::nullopt;
    return list.toList();
  }
  if (!holds<Dict>(sample))
    return holds<List>(sample) ? Value(makeList(values)) : Tuple{makeList(values)};
  auto dict = std::make_shared<Dict::element_type>(*std::get<Dict>(sample));
  for (auto [entry, item] : llvm::zip(*dict, values))
    entry.second = item;
  return dict;
}

void Form::flattenTensor(const Value &value, Context &context, Handover &handover) const {
  DType dtype = kind == Array ? as<Tensor>(sample).getDType() : getNumberType(sample);
  Shape own = isUnset(value) ? sizes : toTensor(value).getSizes();
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    if (isVariable[axis])
      handover.add(sizes[axis], own[axis] = isUnset(value) ? 0 : own[axis]);
  for (auto [symbol, bit] : llvm::zip(certainty, kind == Array ? getCertainty(value) : certainty))
    if (symbol != 1)
      handover.add(symbol, bit);
  handover.types.push_back(context.graph.getType(dtype, sizes));
  handover.values.push_back(
      unwrap(isUnset(value) ? context.graph.undefined(dtype, own) : toTensor(value).read()));
  handover.tensors.push_back(holds<Tensor>(value) ? std::optional(as<Tensor>(value))
                                                  : std::nullopt);
}

void Form::flatten(const Value &value, Context &context, Handover &handover) const {
  if (kind == Int || kind == Bool) {
    SymInt integer = isUnset(value) ? 0 : as<SymInt>(value);
    context.graph.check(integer >= ops::anyInteger.min && integer <= ops::anyInteger.max,
                        {"the int {} is too large to be carried", {integer}});
    handover.add(symbol, integer);
  } else if (kind == Array || kind == Number) {
    flattenTensor(value, context, handover);
  }
  for (auto [part, item] : llvm::zip(parts, getParts(value, context)))
    part.flatten(item, context, handover);
}

Value Form::build(mlir::ValueRange &results, Context &context, std::vector<Tensor> &tensors) const {
  if (kind == Unset || kind == Same)
    return kind == Same ? sample : makeUnset();
  if (kind == Int || kind == Bool)
    return kind == Int ? Value(symbol) : SymBool::fromBit(symbol);
  if (kind == Array || kind == Number) {
    Tensor tensor = Tensor::fromNode(wrap(results.front()));
    results = results.drop_front();
    if (kind == Number)
      return RuntimeNumber{tensors.emplace_back(tensor)};
    tensor = tensor.copy(getStrides(sizes));
    tensor.setCertainty({SymBool::fromBit(certainty[0]), SymBool::fromBit(certainty[1])});
    return tensors.emplace_back(tensor);
  }
  Values values;
  for (const Form &part : parts)
    values.push_back(part.build(results, context, tensors));
  Value whole = assemble(std::move(values));
  if (isShared)
    context.aliases.freeze(whole);
  return whole;
}

} // namespace rushlight::trace
