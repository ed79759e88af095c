#include "Lowering.h"

#include "PrimitiveBuilder.h"
#include "rushlight/Core/Weights.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Torch/Reader.h"
#include "rushlight/Trace/Trace.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using mlir::DenseElementsAttr;

/// On an argument that stands for a state: its name, and its first value unless that is a weight.
static constexpr llvm::StringLiteral stateAttrName = "rushlight.state";
static constexpr llvm::StringLiteral initialAttrName = "rushlight.initial";

llvm::SmallVector<int64_t> exporter::getStaticSizes(llvm::ArrayRef<SymInt> sizes, int64_t unknown) {
  return llvm::map_to_vector(sizes,
                             [&](SymInt size) { return size.getConstant().value_or(unknown); });
}

std::pair<AxisGroups, AxisGroups> exporter::groupAxes(const Shape &from, const Shape &to) {
  auto count = [](const Shape &sizes, size_t first, size_t end) {
    return product({sizes.begin() + first, sizes.begin() + end});
  };
  std::pair<AxisGroups, AxisGroups> groups;
  size_t fromStart = 0, toStart = 0;
  auto cut = [&](size_t fromEnd, size_t toEnd) {
    groups.first.emplace_back(llvm::to_vector(llvm::seq<int64_t>(fromStart, fromEnd)));
    groups.second.emplace_back(llvm::to_vector(llvm::seq<int64_t>(toStart, toEnd)));
    fromStart = fromEnd;
    toStart = toEnd;
  };
  for (size_t fromEnd = 1; fromEnd < from.size(); ++fromEnd)
    for (size_t toEnd = toStart + 1; toEnd < to.size(); ++toEnd)
      if (count(from, fromStart, fromEnd) == count(to, toStart, toEnd) &&
          count(from, fromEnd, from.size()) == count(to, toEnd, to.size())) {
        cut(fromEnd, toEnd);
        break;
      }
  cut(from.size(), to.size());
  return groups;
}

//===--- Data ---------------------------------------------------------------------------------===//

mlir::RankedTensorType Lowering::getDataType(TensorType tensor) {
  return mlir::RankedTensorType::get(getStaticSizes(tensor.getSizes(), 0),
                                     getElementType(tensor.getDType()));
}

mlir::ElementsAttr Lowering::repeatElement(TensorType tensor, uint64_t bits) {
  mlir::RankedTensorType type = getDataType(tensor);
  if (type.getNumElements() == 0)
    return DenseElementsAttr::getFromRawBuffer(type, {});
  if (tensor.getDType() == DType::Bool)
    return DenseElementsAttr::get(type, bits != 0);
  std::array<uint64_t, 2> words{bits, 0};
  return DenseElementsAttr::getFromRawBuffer(
      type, {reinterpret_cast<const char *>(words.data()), size_t(getByteSize(tensor.getDType()))});
}

mlir::ElementsAttr Lowering::getData(Value source) {
  TensorType tensor = getTensorType(source);
  int64_t elementBytes = getByteSize(tensor.getDType());
  mlir::RankedTensorType type = getDataType(tensor);
  if (auto weight = source.getDefiningOp<WeightOp>())
    return resources.refer(type, weight.getKey());
  auto literal = source.getDefiningOp<LiteralOp>();
  if (!literal) {
    // The only complex value that comes here is zero.
    ConstantOp constant = findRepeatedConstant(source);
    return repeatElement(tensor, constant ? constant.getBits() : 0);
  }
  auto resource = mlir::dyn_cast<mlir::DenseResourceElementsAttr>(literal.getData());
  // IREE crashes on a resource of one element.
  if (resource && type.getNumElements() > 1 &&
      resource.getRawHandle().getBlob()->getDataAlignment() >= elementBytes)
    return mlir::DenseResourceElementsAttr::get(type, resource.getRawHandle());
  std::vector<char> bytes(literal.getData().getNumElements());
  literal.copyBytes(reinterpret_cast<std::byte *>(bytes.data()));
  return DenseElementsAttr::getFromRawBuffer(type, bytes);
}

void Lowering::describeWeight(Operation *op, Value source) {
  auto weight = source.getDefiningOp<WeightOp>();
  if (weight && !weight.getScope().empty())
    op->setAttr(torch::scopeAttrName, weight.getScopeAttr());
  if (weight && weight->hasAttr(signlessAttrName))
    op->setAttr(signlessAttrName, builder.getUnitAttr());
  if (weight && weight.getType().getDType() == DType::U8 &&
      getElementType(DType::U8).isSignlessInteger())
    op->setAttr(unsignedAttrName, builder.getUnitAttr());
}

static std::pair<mlir::Attribute, Type> identify(Operation *op) {
  return {op->getPropertiesAsAttribute(), op->getResult(0).getType()};
}

Value Lowering::loadConstant(Operation *op) {
  Value source = op->getResult(0);
  Operation *literal = makeLiteral(getData(source), getTensorType(source));
  describeWeight(literal, source);
  return literal->getResult(0);
}

Values Lowering::skipBroadcasts(MapOp op) {
  Values sources;
  Shape covered(op.getType().getRank(), 1);
  for (Value input : op.getInputs()) {
    if (auto broadcast = input.getDefiningOp<BroadcastOp>();
        broadcast && !isDecidedAtRunTime(broadcast))
      input = broadcast.getInput();
    llvm::ArrayRef<SymInt> sizes = getTensorType(input).getSizes();
    for (auto [whole, size] : llvm::zip(covered, sizes))
      whole = size == 1 ? whole : size;
    if (auto reshape = input.getDefiningOp<ReshapeOp>()) {
      TensorType inner = reshape.getInput().getType();
      if (inner.getRank() < sizes.size() && sizes.take_back(inner.getRank()) == inner.getSizes() &&
          product(sizes.drop_back(inner.getRank()).vec()) == 1)
        input = reshape.getInput();
    }
    sources.push_back(input);
  }
  auto hasFullRank = [&](Value source) {
    return getTensorType(source).getRank() == covered.size();
  };
  if (covered != op.getType().getShape() || llvm::none_of(sources, hasFullRank))
    sources.front() = op.getInputs().front();
  return sources;
}

//===--- Ops ----------------------------------------------------------------------------------===//

Values Lowering::lowerBody(FuncOp body, ValueRange inputs, mlir::TypeRange resultTypes) {
  llvm::SaveAndRestore place(location);
  for (auto [argument, input] : llvm::zip_equal(body.getArguments(), inputs))
    values.map(argument, recast(input, convert(getTensorType(argument))));
  lowerOps(body.front());
  Values results;
  for (auto [result, type] : llvm::zip(body.front().back().getOperands(), resultTypes))
    results.push_back(recast(get(result), type));
  for (SymInt integer : getIntegers(body))
    results.push_back(evaluate(integer));
  return results;
}

Values Lowering::lowerBranch(BranchOp op) {
  llvm::SmallVector<Type> types;
  for (Value result : op.getResults())
    types.push_back(convert(getTensorType(result)));
  types.append(op.getSymbols().size(), evaluate(0).getType());
  Values inputs = llvm::map_to_vector(op.getInputs(), [&](Value input) { return get(input); });
  auto lowerPath = [&](int path) {
    llvm::SaveAndRestore scope(integers);
    return lowerBody(getBodies(op)[path], inputs, types);
  };
  ValueRange results = makeBranch(
      test(op.getCondition()), types, [&](ValueRange) { return lowerPath(0); },
      [&](ValueRange) { return lowerPath(1); });
  bind(op.getSymbols(), results.drop_front(op.getNumResults()));
  return results.take_front(op.getNumResults());
}

Values Lowering::lowerLoop(LoopOp op) {
  size_t tensorCount = op.getNumResults();
  Values initial;
  for (auto [input, result] : llvm::zip(op.getInputs(), op.getResults()))
    initial.push_back(recast(get(input), convert(getTensorType(result))));
  for (SymInt integer : op.getInitial())
    initial.push_back(evaluate(integer));
  auto goesOn = [&](ValueRange carried) {
    llvm::SaveAndRestore scope(integers);
    bind(op.getSymbols(), carried.drop_front(tensorCount));
    return test(op.getCondition());
  };
  ValueRange results = makeLoop(initial, goesOn, [&](ValueRange carried) {
    llvm::SaveAndRestore scope(integers);
    bind(op.getSymbols(), carried.drop_front(tensorCount));
    Values inputs = carried.take_front(tensorCount);
    for (Value input : op.getInputs().drop_front(tensorCount))
      inputs.push_back(get(input));
    return lowerBody(getBodies(op).front(), inputs, carried.getTypes());
  });
  bind(op.getSymbols(), results.drop_front(tensorCount));
  return results.take_front(tensorCount);
}

/// Other compilers take plain text, so each value is given as the expression that it is.
static std::string spell(MessageAttr message) {
  std::vector<std::string> texts;
  for (SymInt value : message.getValues().getValue())
    texts.push_back(toString(value));
  texts.resize(message.getPattern().count("{}"), "...");
  return fillPlaceholders(message.getPattern(), texts);
}

Values Lowering::lower(Operation *op) {
  if (mlir::isa<WeightOp, StateOp>(op))
    if (Value argument = appended.lookup(identify(op)))
      return {argument};
  return llvm::TypeSwitch<Operation *, Values>(op)
      .Case<ConstantOp, LiteralOp, WeightOp>([&](auto) { return Values{loadConstant(op)}; })
      .Case([&](StateOp state) { return Values{loadState(state)}; })
      .Case([&](CheckOp check) {
        require(test(check.getCondition()), spell(check.getMessage()));
        return Values();
      })
      .Case([&](ReadOp read) {
        bind(read.getSymbol(), toInteger(toScalar(get(read.getInput()), DType::I64)));
        return Values();
      })
      .Case([&](BranchOp branch) { return lowerBranch(branch); })
      .Case([&](LoopOp loop) { return lowerLoop(loop); })
      .Default([&](Operation *) { return lowerPrimitive(op); });
}

void Lowering::lowerOps(mlir::Block &block) {
  for (Operation &op : block.without_terminator()) {
    location = op.getLoc();
    if (!mlir::isa<OverwriteOp>(op))
      values.map(op.getResults(), lower(&op));
  }
}

//===--- Functions ----------------------------------------------------------------------------===//

static void forEachOp(FuncOp function, llvm::function_ref<void(Operation *)> visit) {
  for (Operation &op : function.front()) {
    visit(&op);
    for (FuncOp body : getBodies(&op))
      forEachOp(body, visit);
  }
}

static Value findUpdate(Value target) {
  for (Operation *user : target.getUsers())
    if (auto overwrite = mlir::dyn_cast<OverwriteOp>(user);
        overwrite && overwrite.getTarget() == target)
      return overwrite.getValue();
  return {};
}

static void requireFixedSizes(StateOp state) {
  auto resizes = [](Operation *user) { return user->hasAttr(resizesAttrName); };
  if (!state.getType().getElementCount().isConstant() || llvm::any_of(state->getUsers(), resizes))
    fail("the state '{}' changes its sizes from call to call, which cannot be exported; make "
         "it an argument and a result of the function",
         state.getName().str());
}

std::vector<Lowering::Parameter> Lowering::listParameters() {
  std::vector<Parameter> parameters;
  for (auto [number, argument] : llvm::enumerate(traced.getArguments()))
    if (!traced.getArgAttr(number, noneAttrName))
      parameters.push_back(
          {argument, bool(traced.getArgAttr(number, scalarAttrName)), findUpdate(argument)});
  llvm::DenseSet<std::pair<mlir::Attribute, Type>> listed;
  forEachOp(traced, [&](Operation *op) {
    auto state = mlir::dyn_cast<StateOp>(op);
    if (state) {
      location = state.getLoc();
      requireFixedSizes(state);
    }
    bool isInput =
        state ? state.getName() != randomStateName
              : mlir::isa<WeightOp>(op) && !llvm::all_of(op->getUsers(), llvm::IsaPred<StateOp>);
    if (appendsWeights && isInput && listed.insert(identify(op)).second)
      parameters.push_back({op->getResult(0), false, findUpdate(op->getResult(0))});
  });
  return parameters;
}

/// Returns whether the block has an effect. Only ops with no results have any.
static bool dropUnusedOps(mlir::Block &block) {
  bool hasEffect = false;
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (&op == &block.back())
      continue;
    bool staysAnyway = op.getNumResults() == 0 && op.getNumRegions() == 0;
    for (mlir::Region &region : op.getRegions())
      staysAnyway |= dropUnusedOps(region.front());
    hasEffect |= staysAnyway;
    if (!staysAnyway && op.use_empty())
      op.erase();
  }
  return hasEffect;
}

void Lowering::lowerFunction() {
  integers.clear();
  appended.clear();
  std::vector<Parameter> parameters = listParameters();
  location = traced.getLoc();
  builder.setInsertionPoint(traced);
  function = make<FuncOp>(traced.getName(), builder.getFunctionType({}, {}));
  mlir::Block *block = function.addEntryBlock();
  builder.setInsertionPointToEnd(block);

  llvm::SmallVector<mlir::DictionaryAttr> attributes;
  for (auto [source, isScalar, update] : parameters) {
    TensorType type = getTensorType(source);
    Value argument = block->addArgument(isScalar ? getScalarType(type.getDType())
                                        : update ? getReferenceType(type)
                                                 : convert(type),
                                        location);
    values.map(source, isScalar ? toTensor(argument, type) : readArgument(argument, type));
    mlir::NamedAttrList own;
    if (auto input = mlir::dyn_cast<mlir::BlockArgument>(source)) {
      if (auto symbol = traced.getArgAttrOfType<SizeAttr>(input.getArgNumber(), valueAttrName))
        bind(symbol.getValue(), toInteger(argument));
    } else {
      appended[identify(source.getDefiningOp())] = get(source);
      auto state = source.getDefiningOp<StateOp>();
      if (auto weight = (state ? state.getInitial() : source).getDefiningOp<WeightOp>()) {
        own.set(torch::keyAttrName, weight.getKeyAttr());
        if (!weight.getScope().empty())
          own.set(torch::scopeAttrName, weight.getScopeAttr());
      } else {
        own.set(stateAttrName, state.getNameAttr());
        own.set(initialAttrName, getData(state.getInitial()));
      }
    }
    attributes.push_back(own.getDictionary(builder.getContext()));
  }
  bindArguments(parameters);
  lowerOps(traced.front());

  location = traced.front().back().getLoc();
  Values results;
  auto returned = traced.front().back().operand_begin();
  for (llvm::StringRef kind : traced->getAttrOfType<mlir::ArrayAttr>(resultKindsAttrName)
                                  .getAsValueRange<mlir::StringAttr>())
    if (kind != "none") {
      Value result = *returned++;
      results.push_back(kind == "scalar" ? toScalar(get(result), getTensorType(result).getDType())
                                         : get(result));
    }
  for (auto [parameter, argument] : llvm::zip(parameters, block->getArguments()))
    if (parameter.update)
      writeArgument(argument, get(parameter.update), results);
  for (StateOp state : traced.getOps<StateOp>())
    if (Value update = findUpdate(state); update && !appended.contains(identify(state)))
      storeState(state, get(update));
  make<mlir::func::ReturnOp>(results);

  function.setFunctionType(
      builder.getFunctionType(block->getArgumentTypes(), ValueRange(results).getTypes()));
  function.setAllArgAttrs(attributes);
  finish(function);
  dropUnusedOps(*block);
}

void Lowering::run() {
  auto sources = llvm::to_vector(module.getOps<FuncOp>());
  try {
    for (FuncOp source : llvm::make_filter_range(sources, std::not_fn(isBody))) {
      traced = source;
      lowerFunction();
    }
  } catch (const Error &) {
    module->setLoc(location); // A pass reports its failure at the module.
    throw;
  }
  for (FuncOp source : sources)
    source.erase();
  // Others, such as IREE's devices, describe what is no longer there.
  for (mlir::NamedAttribute attribute : llvm::to_vector(module->getDiscardableAttrs()))
    if (attribute.getName() != "torch.debug_module_name")
      module->removeDiscardableAttr(attribute.getName());
}
