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
    return range.min > ops::anyInteger.max || range.max < ops::anyInteger.min ? Kind::Number
                                                                              : Kind::Int;
  }
  if (isNumber(value))
    return getNumberType(value) == DType::Bool ? Kind::Bool : Kind::Number;
  if (holds<Tensor>(value))
    return Kind::Tensor;
  if (findRuntimeList(value))
    return Kind::RuntimeList;
  if (holds<List>(value) || holds<Tuple>(value) || holds<Dict>(value))
    return Kind::Container;
  return holds<ops::None>(value) || findObject<Maybe>(value) ? Kind::Optional : Kind::Other;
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
Form::Kind Form::getCommonKind(const Value &value) const {
  const Value &known = kind == Kind::Unset ? value : sample;
  Kind theirs = classify(value);
  Kind ours = kind == Kind::Unset || kind == Kind::Invariant ? classify(known) : kind;
  if (ours == Kind::Optional || theirs == Kind::Optional)
    return Kind::Optional;
  if (ours == Kind::Container && theirs == Kind::Container && haveSameKeys(known, value))
    return Kind::Container;
  if (holds<List>(known) && holds<List>(value))
    return Kind::RuntimeList;
  if (isNumber(known) && isNumber(value) && getNumberType(known) == getNumberType(value))
    return ours == theirs ? ours : Kind::Number;
  if (ours == Kind::Tensor && theirs == Kind::Tensor &&
      as<Tensor>(known).getRank() == as<Tensor>(value).getRank() &&
      as<Tensor>(known).getDType() == as<Tensor>(value).getDType())
    return Kind::Tensor;
  failAtLimit("a value is {} or {}, depending on what happens at run time; only numbers of one "
              "type, tensors of one rank and dtype, None and containers of those may vary",
              known, value);
}

void Form::reset(Kind wanted, const Value &value, Context &context) {
  *this = Form();
  kind = wanted;
  sample = value;
  if (kind == Kind::Int || kind == Kind::Bool)
    symbol = context.graph.addSymbol(kind == Kind::Int ? ops::anyInteger : Range{0, 1});
  if (kind == Kind::Container)
    parts.resize(getItems(value).size());
  if (kind == Kind::Optional)
    parts.resize(OptionalPartCount);
  if (kind == Kind::RuntimeList)
    parts.resize(FirstSizeTable);
  if (kind != Kind::Tensor)
    return;
  sizes = as<Tensor>(value).getSizes();
  isVariable.resize(sizes.size());
  strides = as<Tensor>(value).getLayout().strides;
}

bool Form::mergeTensor(const Tensor &tensor, Context &context) {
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

/// When the layout that `build` gives the tensor is the one that PyTorch has for `value`.
Form::CertaintyBits Form::getCertainty(const Value &value) const {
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

bool Form::mergeRuntimeList(const Value &value, Context &context) {
  if (std::get<List>(value)->empty())
    return false;
  RuntimeList list = RuntimeList::from(context.aliases, std::get<List>(value));
  const RuntimeList *known = findRuntimeList(sample);
  bool isChanged = !known || (isView && !list.isView);
  if (!known) {
    sample = list.toList();
  } else if (known->holdsNumbers != list.holdsNumbers || known->sizes.size() != list.sizes.size()) {
    failAtLimit(
        "the items of a list differ in kind or rank, depending on what happens at run time");
  }
  isView &= list.isView;
  isRagged.resize(list.sizes.size());
  parts.resize(FirstSizeTable + list.sizes.size());
  for (auto [axis, table] : llvm::enumerate(list.sizes))
    if (table && !isRagged[axis])
      isChanged = isRagged[axis] = true;
  return isChanged;
}

/// Notes whether a list or dict has a second name: an outer one, or another variable of this path.
bool Form::mergeSharing(const Value &value, Context &context) {
  if (!holds<List>(value) && !holds<Dict>(value))
    return false;
  bool isOuter = context.isOuter(value);
  Form *first = context.containers.try_emplace(getIdentity(value), this).first->second;
  if (!isOuter && first == this)
    return false;
  bool isChanged = !isShared || !first->isShared;
  isShared = first->isShared = true;
  if (isOuter && !context.aliases.isFrozen(value)) {
    context.aliases.freeze(value);
    isChanged = true;
  }
  return isChanged;
}

bool Form::merge(const Value &value, Context &context) {
  if (isUnset(value) || (kind == Kind::Invariant && isIdentical(sample, value)))
    return false;
  if (kind == Kind::Unset && context.isOuter(value)) {
    reset(Kind::Invariant, value, context);
    return true;
  }
  if (Kind wanted = getCommonKind(value); wanted != kind) {
    reset(wanted, value, context);
    return true;
  }
  if (kind == Kind::Tensor)
    return mergeTensor(as<Tensor>(value), context);
  bool isChanged = false;
  if (kind == Kind::RuntimeList)
    isChanged = mergeRuntimeList(value, context);
  if (!isChanged && kind != Kind::Optional)
    isChanged = mergeSharing(value, context);
  // The parts are merged only once the whole has settled.
  if (isChanged)
    return true;
  for (auto [part, item] : llvm::zip(parts, getParts(value, context)))
    isChanged |= part.merge(item, context);
  return isChanged;
}

Values Form::getParts(const Value &value, Context &context) const {
  Values values(parts.size(), makeUnset());
  if (isUnset(value) || parts.empty())
    return values;
  if (kind == Kind::Container)
    return getItems(value);
  if (kind == Kind::Optional) {
    if (const Maybe *maybe = findObject<Maybe>(value))
      return {maybe->isPresent, maybe->value};
    return {SymBool(!holds<ops::None>(value)), holds<ops::None>(value) ? makeUnset() : value};
  }
  values[Length] = SymInt(0);
  if (std::get<List>(value)->empty())
    return values;
  RuntimeList list = RuntimeList::from(context.aliases, std::get<List>(value));
  values[Length] = list.length;
  values[Rows] = list.rows;
  for (size_t axis = 0; axis < isRagged.size(); ++axis)
    if (isRagged[axis]) {
      list.makeRagged(axis);
      values[FirstSizeTable + axis] = *list.sizes[axis];
    }
  return values;
}

Value Form::assemble(Values values) const {
  if (kind == Kind::Optional)
    return std::make_shared<Maybe>(as<SymBool>(values[Presence]), values[Contents]);
  if (kind == Kind::RuntimeList) {
    RuntimeList list = *findRuntimeList(sample);
    list.length = max(as<SymInt>(values[Length]), 0);
    list.rows = as<Tensor>(values[Rows]);
    list.isView = isView;
    for (auto [axis, table] : llvm::enumerate(list.sizes))
      table =
          isRagged[axis] ? std::optional(as<Tensor>(values[FirstSizeTable + axis])) : std::nullopt;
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
  DType dtype = kind == Kind::Tensor ? as<Tensor>(sample).getDType() : getNumberType(sample);
  Shape own = isUnset(value) ? sizes : toTensor(value).getSizes();
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    if (isVariable[axis]) {
      if (isUnset(value))
        own[axis] = 0;
      handover.add(sizes[axis], own[axis]);
    }
  for (auto [symbol, bit] :
       llvm::zip(certainty, kind == Kind::Tensor ? getCertainty(value) : certainty))
    if (symbol != 1)
      handover.add(symbol, bit);
  handover.types.push_back(context.graph.getType(dtype, sizes));
  handover.values.push_back(
      unwrap(isUnset(value) ? context.graph.undefined(dtype, own) : toTensor(value).read()));
  handover.tensors.push_back(holds<Tensor>(value) ? std::optional(as<Tensor>(value))
                                                  : std::nullopt);
}

void Form::flatten(const Value &value, Context &context, Handover &handover) const {
  if (kind == Kind::Int || kind == Kind::Bool) {
    SymInt integer = isUnset(value) ? 0 : as<SymInt>(value);
    context.graph.check(integer >= ops::anyInteger.min && integer <= ops::anyInteger.max,
                        {"the int {} is too large to be carried", {integer}});
    handover.add(symbol, integer);
  } else if (kind == Kind::Tensor || kind == Kind::Number) {
    flattenTensor(value, context, handover);
  }
  for (auto [part, item] : llvm::zip(parts, getParts(value, context)))
    part.flatten(item, context, handover);
}

Value Form::build(mlir::ValueRange &results, Context &context, std::vector<Tensor> &tensors) const {
  if (kind == Kind::Unset || kind == Kind::Invariant)
    return kind == Kind::Invariant ? sample : makeUnset();
  if (kind == Kind::Int || kind == Kind::Bool)
    return kind == Kind::Int ? Value(symbol) : SymBool::fromBit(symbol);
  if (kind == Kind::Tensor || kind == Kind::Number) {
    Tensor tensor = Tensor::fromNode(wrap(results.front()));
    results = results.drop_front();
    if (kind == Kind::Number)
      return RuntimeNumber{tensors.emplace_back(tensor)};
    tensor = tensor.copy(getStrides(sizes));
    tensor.setCertainty(
        {SymBool::fromBit(certainty[OfStrides]), SymBool::fromBit(certainty[OfPlace])});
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
