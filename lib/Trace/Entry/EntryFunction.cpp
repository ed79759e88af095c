#include "EntryFunction.h"

#include "Arguments.h"
#include "Onnx/OnnxRules.h"

#include "rushlight/Support/Wording.h"
#include "rushlight/Torch/Reader.h"

namespace rushlight::trace {

namespace {
struct FlatResults {
  std::vector<mlir::Value> tensors;
  std::vector<llvm::StringRef> kinds;
};
} // namespace

static FlatResults flatten(const Values &values) {
  FlatResults flat;
  requireFixedStructure(makeList(values));
  walkValue(makeList(values), [&](const Value &value) {
    if (holds<List>(value) || holds<Tuple>(value) || holds<Dict>(value))
      return;
    bool isNone = holds<ops::None>(value);
    if (!isNone && !holds<Tensor>(value) && !isNumber(value))
      fail("a result is {}; results are tensors, numbers and None, and containers of those", value);
    flat.kinds.emplace_back(isNone ? "none" : holds<Tensor>(value) ? "tensor" : "scalar");
    if (!isNone)
      flat.tensors.push_back(unwrap(toTensor(value).read()));
  });
  return flat;
}

static Values runEntry(Interpreter &interpreter, FuncOp function,
                       const std::vector<Argument> &arguments) {
  Values values;
  for (const Argument &argument : arguments)
    values.push_back(argument.value);
  try {
    values = interpreter.call(function, values);
    for (auto [value, type] : llvm::zip(values, function.getResultTypes()))
      value = toNumber(value, type);
  } catch (const Probes::AllCaptured &) {
    values.clear();
  }
  return interpreter.probes.areWanted() ? interpreter.probes.getCaptured() : values;
}

static void recordWrites(Interpreter &interpreter, const std::vector<Argument> &arguments) {
  std::vector<Overwrite> overwrites = interpreter.state.commit();
  for (const Argument &argument : arguments)
    if (const auto *tensor = std::get_if<Tensor>(&argument.value); tensor && tensor->wasWritten())
      overwrites.push_back({wrap(argument.traced), tensor->read()});
  for (auto [target, value, resizes] : overwrites) {
    if (target == value)
      continue;
    auto overwrite = interpreter.graph.create<core::OverwriteOp>(unwrap(target), unwrap(value));
    if (resizes)
      overwrite->setAttr(core::resizesAttrName, mlir::UnitAttr::get(overwrite.getContext()));
  }
}

static void requireWhole(FuncOp function) {
  if (function.isExternal())
    fail("it is declared, but its body is not in the program");
  if (!function->hasAttr(torch::cutOffAttrName))
    return;
  std::string probe = suggestProbe(function);
  throw Failure{function.front().back().getLoc(),
                format("the file is cut off in '{}', before it returns{}", function.getName().str(),
                       probe.empty() ? ""
                                     : format("; name a value to compute, such as {}",
                                              spellOption("--return=" + probe,
                                                          "returns=\"" + probe + "\"")))};
}

static Functions traceBody(ModuleTrace &moduleTrace, const Entry &entry, FuncOp traced,
                           const Shape &positiveSizes) {
  FuncOp source = entry.function;
  if (moduleTrace.options.returns.empty() || source.isExternal())
    requireWhole(source);
  mlir::Block &block = *traced.addEntryBlock();
  CoreGraph graph(traced);
  ops::GraphScope scope(graph);
  Interpreter interpreter(moduleTrace, graph);
  std::vector<Argument> arguments = declareArguments(interpreter, source, block, positiveSizes);
  for (const auto &observer : moduleTrace.options.observers)
    observer->begin(interpreter, entry, arguments);
  Values results = runEntry(interpreter, source, arguments);
  for (const auto &observer : moduleTrace.options.observers)
    observer->end(interpreter, results);

  graph.source = {source.front().back().getLoc(), "return"};
  FlatResults flat = flatten(results);
  if (!interpreter.probes.areWanted())
    recordWrites(interpreter, arguments);
  graph.create<mlir::func::ReturnOp>(flat.tensors);

  mlir::Builder builder(source);
  traced.setFunctionType(
      builder.getFunctionType(block.getArgumentTypes(), mlir::ValueRange(flat.tensors).getTypes()));
  traced->setAttr(core::resultKindsAttrName, builder.getStrArrayAttr(flat.kinds));
  std::vector<mlir::DictionaryAttr> attributes;
  for (const Argument &argument : arguments)
    if (argument.traced)
      attributes.push_back(argument.attributes.getDictionary(source.getContext()));
  traced.setAllArgAttrs(attributes);
  return graph.finish();
}

Functions traceEntry(ModuleTrace &moduleTrace, const Entry &entry) {
  FuncOp source = entry.function;
  Shape positiveSizes;
  while (true) {
    mlir::OwningOpRef<FuncOp> traced = FuncOp::create(
        source.getLoc(), entry.name, mlir::FunctionType::get(source.getContext(), {}, {}));
    try {
      Functions functions = traceBody(moduleTrace, entry, *traced, positiveSizes);
      functions.insert(functions.begin(), std::move(traced));
      return functions;
    } catch (const PositiveSizesFound &found) {
      llvm::append_range(positiveSizes, found.symbols);
    } catch (const Error &error) {
      throw Failure{
          source.getLoc(), format("in '{}': {}", entry.name, error.what()), {}, error.kind};
    }
  }
}

Functions traceEntries(ModuleTrace &moduleTrace, llvm::ArrayRef<Entry> entries) {
  while (true) {
    size_t changing = moduleTrace.stateUses.countChanging();
    Functions functions;
    for (const Entry &entry : entries)
      llvm::move(traceEntry(moduleTrace, entry), std::back_inserter(functions));
    if (moduleTrace.stateUses.countChanging() == changing)
      return functions;
  }
}

} // namespace rushlight::trace
