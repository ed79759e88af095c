#include "rushlight/Inspect/Inspection.h"

#include "rushlight/Core/Control.h"
#include "rushlight/Driver/Compilation.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Trace/Debug.h"

#include <unordered_set>

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::func::FuncOp;

/// Two for each product of a matmul or a convolution, and one for each float that any other
/// primitive takes in.
static std::pair<SymInt, SymInt> countFlops(FuncOp function) {
  SymInt matmuls, others;
  auto countFloats = [](mlir::Value value) {
    TensorType type = getTensorType(value);
    return isFloat(type.getDType()) ? type.getElementCount() : 0;
  };
  for (Operation &op : function.front()) {
    if (auto matmul = mlir::dyn_cast<MatmulOp>(op))
      matmuls = matmuls + 2 * matmul.getType().getElementCount() *
                              matmul.getLhs().getType().getSizes().back();
    else if (auto convolution = mlir::dyn_cast<ConvolutionOp>(op))
      matmuls = matmuls + 2 * getTensorType(convolution.getOutput()).getElementCount() *
                              convolution.getDepth();
    else if (mlir::isa<MapOp, ReduceOp, ScanOp>(op))
      others = others + countFloats(op.getOperand(0));
    else if (auto scatter = mlir::dyn_cast<ScatterOp>(op);
             scatter && scatter.getCombiner() != Combiner::Replace)
      others = others + countFloats(scatter.getUpdate());
    std::pair<SymInt, SymInt> most;
    for (FuncOp body : getBodies(&op)) {
      auto [bodyMatmuls, bodyOthers] = countFlops(body);
      most = {max(most.first, bodyMatmuls), max(most.second, bodyOthers)};
    }
    matmuls = matmuls + most.first;
    others = others + most.second;
  }
  return {matmuls, others};
}

static void collectSymbols(Operation *op, std::unordered_set<SymInt> &symbols) {
  auto add = [&](SymInt expression) {
    for (SymInt symbol : expression.getSymbols())
      symbols.insert(symbol);
  };
  forEachExpression(op, add);
  for (FuncOp body : getBodies(op)) {
    llvm::for_each(getIntegers(body), add);
    for (Operation &nested : body.front())
      collectSymbols(&nested, symbols);
  }
}

static std::vector<int> findUnusedInputs(FuncOp function) {
  llvm::DenseSet<mlir::Value> used;
  std::unordered_set<SymInt> symbols;
  for (Operation &op : llvm::reverse(function.front()))
    if (mlir::isa<mlir::func::ReturnOp, OverwriteOp>(op) ||
        llvm::any_of(op.getResults(), [&](mlir::Value result) { return used.contains(result); }) ||
        llvm::any_of(getDefinedSymbols(&op),
                     [&](SymInt symbol) { return symbols.contains(symbol); })) {
      used.insert_range(op.getOperands());
      collectSymbols(&op, symbols);
    }
  std::vector<int> unused;
  for (mlir::BlockArgument argument : function.getArguments()) {
    int number = argument.getArgNumber();
    auto value = function.getArgAttrOfType<SizeAttr>(number, valueAttrName);
    if (!used.contains(argument) && !(value && symbols.contains(value.getValue())) &&
        !function.getArgAttr(number, noneAttrName))
      unused.push_back(number);
  }
  return unused;
}

/// These two need a planned module.
static SymInt getArenaBytes(FuncOp function) {
  return function->getAttrOfType<SizeAttr>(arenaAttrName).getValue();
}

static SymInt countLoadedBytes(mlir::ModuleOp module) {
  SymInt bytes;
  for (StoreGlobalOp store : module.lookupSymbol<FuncOp>(loadFunctionName).getOps<StoreGlobalOp>())
    bytes = bytes + store.getValue().getType().getByteCount();
  return bytes;
}

static RankFigures measureRank(mlir::ModuleOp traced, const std::string &name,
                               Compilation &compilation, const PipelineOptions &pipeline) {
  mlir::OwningOpRef<mlir::ModuleOp> module = traced.clone();
  compilation.advance(*module, pipeline, Phase::Core, Phase::Optimized);
  auto [matmuls, others] = countFlops(module->lookupSymbol<FuncOp>(name));
  RankFigures figures{.flops = matmuls + others};
  module->walk([&](WeightOp weight) {
    ++figures.weights;
    figures.weightBytes = figures.weightBytes + weight.getType().getByteCount();
  });
  module->walk([&](ExchangeOp exchange) {
    ++figures.exchanges;
    for (auto [tensor, peer, length] :
         llvm::zip(exchange.getTensors(), exchange.getPeers(), exchange.getLengths())) {
      if (peer == pipeline.placement.rank)
        continue;
      bool isSent = tensor < exchange.getInputs().size();
      ++(isSent ? figures.sentMessages : figures.receivedMessages);
      SymInt &bytes = isSent ? figures.sentBytes : figures.receivedBytes;
      bytes = bytes + length;
    }
  });
  compilation.advance(*module, pipeline, Phase::Optimized, Phase::Plan);
  figures.loadedBytes = countLoadedBytes(*module);
  figures.arenaBytes = getArenaBytes(module->lookupSymbol<FuncOp>(name));
  return figures;
}

static EntryFigures measure(mlir::ModuleOp module, Compilation &compilation,
                            const PipelineOptions &pipeline, int rankCount) {
  FuncOp traced = *module.getOps<FuncOp>().begin();
  std::string name = traced.getName().str();
  EntryFigures figures{.unusedInputs = findUnusedInputs(traced)};
  std::tie(figures.matmulFlops, figures.otherFlops) = countFlops(traced);
  figures.hasRuntimeControl = !llvm::hasSingleElement(module.getOps<FuncOp>());
  llvm::SmallVector<mlir::Type> results(traced.getResultTypes());
  PipelineOptions part = pipeline;
  for (part.placement = {0, rankCount}; rankCount > 1 && part.placement.rank < rankCount;
       ++part.placement.rank)
    figures.ranks.push_back(measureRank(module, name, compilation, part));

  compilation.advance(module, pipeline, Phase::Core, Phase::Loops);
  Plan plan = codegen::buildPlan(module);
  figures.signature = std::move(plan.functions.front().signature);
  figures.weights = std::move(plan.weights);
  figures.kernels = plan.kernels.size();
  figures.launches = plan.functions.front().routine.launches.size();
  figures.arenaBytes = getArenaBytes(module.lookupSymbol<FuncOp>(name));
  figures.loadedBytes = countLoadedBytes(module);
  const mlir::Type *next = results.begin();
  for (ValueKind kind : figures.signature.results) {
    if (kind == ValueKind::None) {
      figures.resultTypes.emplace_back("None");
      continue;
    }
    auto type = mlir::cast<TensorType>(*next++);
    figures.resultTypes.push_back(format("{}{}", type.getDType(), type.getShape()));
    figures.resultBytes = figures.resultBytes + type.getByteCount();
  }
  return figures;
}

Inspection rushlight::inspectProgram(const ProgramFile &program, const CompileOptions &given) {
  CompileOptions options = completeOptions(program.options, given);
  Compilation compilation(options);
  Inspection inspection;
  mlir::OwningOpRef<mlir::ModuleOp> module = compilation.read(
      program.source,
      {.salvage = true, .keepResultNames = true, .cutOffLine = &inspection.cutOffLine});
  PipelineOptions pipeline{getTraceOptions(options), chooseBackend(options), options.optimize,
                           options.roundsActivations.value_or(false)};
  inspection.program = surveyProgram(*module, pipeline.trace);

  for (const auto &[name, looseEnds] : inspection.program.entries) {
    InspectedEntry &entry = inspection.entries.emplace_back(InspectedEntry{name, options.returns});
    if (entry.endsAt.empty())
      entry.endsAt = looseEnds;
    pipeline.trace.functions = {name};
    pipeline.trace.returns = entry.endsAt;
    mlir::OwningOpRef<mlir::ModuleOp> traced = surveyEntry(
        *module, pipeline.trace,
        [&](mlir::BlockArgument argument) { return compilation.readName(argument); }, entry.trace);
    if (!traced)
      continue;
    try {
      entry.figures = measure(*traced, compilation, pipeline, options.placement.rankCount);
      if (!entry.endsAt.empty())
        entry.figures->unusedInputs.clear();
    } catch (const Error &error) {
      entry.trace.failure = EntrySurvey::Failure{error.what()};
    }
  }
  return inspection;
}
