#include "Build.h"

#include "Launches.h"
#include "rushlight/Core/CoreDialect.h"
#include "rushlight/Core/StateNames.h"
#include "rushlight/Driver/Compilation.h"
#include "rushlight/Support/Interning.h"
#include "rushlight/Torch/TorchDialect.h"
#include "rushlight/Trace/Debug.h"
#include "rushlight/Trace/Marks.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace rushlight;
using mlir::func::FuncOp;

/// Empty where the default function stands for the program: if it is a module's, or has no others
/// beside it.
static std::vector<std::string> listPublicFunctions(mlir::ModuleOp module) {
  std::vector<std::string> names;
  if (!torch::findRootObject(module))
    for (FuncOp function : module.getOps<FuncOp>())
      if (function.isPublic() && !function.isExternal() &&
          !function->hasAttr(torch::cutOffAttrName))
        names.push_back(function.getName().str());
  return names.size() > 1 ? names : std::vector<std::string>();
}

/// By the place of each function, which is all that it keeps through the trace.
using ArgumentNames = llvm::DenseMap<mlir::Location, std::vector<std::string>>;

static ArgumentNames readArgumentNames(mlir::ModuleOp module, Compilation &compilation) {
  ArgumentNames names;
  for (FuncOp function : module.getOps<FuncOp>())
    if (!function.isExternal())
      for (mlir::BlockArgument argument : function.getArguments())
        names[function.getLoc()].push_back(compilation.readName(argument));
  return names;
}

void rushlight::pointAtOrigins(mlir::ModuleOp module) {
  for (FuncOp function : module.getOps<FuncOp>())
    function.getBody().walk([](mlir::Operation *op) {
      if (auto both = mlir::dyn_cast<mlir::FusedLoc>(op->getLoc()))
        op->setLoc(both.getLocations().back());
    });
}

static int32_t findRandomState(mlir::ModuleOp module) {
  auto load = module.lookupSymbol<FuncOp>(core::loadFunctionName);
  for (auto store : load.getOps<core::StoreGlobalOp>())
    if (auto name = store->getAttrOfType<mlir::StringAttr>(core::stateNameAttrName);
        name && name == randomStateName)
      return store.getIndex();
  return -1;
}

static void keepExpressions(const Usage &usage) {
  const auto &[indexBound, fanIn] = usage;
  sym::Scope::keep(indexBound.value_or(0));
  sym::Scope::keep(fanIn.value_or(0));
}

/// The rest of a plan has registers in place of expressions.
static void keepExpressions(const Plan &plan) {
  for (const WeightSpec &weight : plan.weights)
    keepExpressions(weight.usage);
  for (const Function &function : plan.functions)
    // Every field is named, so that a new one is not overlooked.
    for (const auto &[kind, dtype, sizes, value, isWritten, usage, holder] :
         function.signature.inputs) {
      llvm::for_each(sizes, sym::Scope::keep);
      sym::Scope::keep(value.value_or(0));
      keepExpressions(usage);
    }
}

ProgramFile rushlight::build(const Source &source, const CompileOptions &options,
                             const std::shared_ptr<const codegen::Backend> &backend) {
  // Instruments take expressions with them.
  std::optional<sym::Scope> expressions;
  if (!options.instruments)
    expressions.emplace();
  Compilation compilation(options);
  mlir::OwningOpRef<mlir::ModuleOp> module = compilation.read(
      source, {.salvage = options.salvage,
               .keepResultNames = !options.returns.empty() || options.instruments != nullptr});
  ArgumentNames argumentNames = readArgumentNames(*module, compilation);
  if (options.pointsAtOrigins)
    pointAtOrigins(*module);
  std::optional<LaunchDescriber> describer;
  if (options.instruments && options.instruments->describesLaunches)
    describer.emplace(*module);

  ProgramFile built{.options = static_cast<const BuildOptions &>(options)};
  PipelineOptions pipeline{getTraceOptions(options), backend, options.optimize,
                           options.roundsActivations.value_or(false), options.placement};
  if (options.functions.empty() && options.returns.empty() && options.takesAllPublicFunctions)
    pipeline.trace.functions = listPublicFunctions(*module);
  pipeline.trace.findWeightType = [&](const std::string &key) {
    return built.options.weightTypes[key] = options.findWeightType(key);
  };
  if (options.instruments && options.instruments->checksFinite)
    pipeline.trace.observers.push_back(
        createFiniteChecker(options.instruments->suspects, options.instruments->followsGivenNaN));
  if (options.instruments && options.instruments->keepsValues)
    pipeline.trace.observers.push_back(
        createValueKeeper(options.instruments->keptValues, [&](mlir::BlockArgument argument) {
          return compilation.readName(argument);
        }));

  compilation.advance(*module, pipeline, Phase::Torch, Phase::Core);
  built.options.functions.clear();
  for (FuncOp function : module->getOps<FuncOp>()) {
    if (function.isPrivate()) // The body of a branch or a loop.
      continue;
    built.options.functions.push_back(function.getName().str());
    // The first argument of a method is not an input.
    std::vector<std::string> names = argumentNames.lookup(function.getLoc());
    if (names.size() == function.getNumArguments() + 1)
      names.erase(names.begin());
    names.resize(function.getNumArguments());
    built.inputNames[function.getName().str()] = std::move(names);
  }
  for (Phase phase = Phase::Core; phase != Phase::LLVM; phase = Phase(int(phase) + 1)) {
    if (describer && phase == Phase::Plan)
      for (const std::string &name : built.options.functions)
        options.instruments->launches[name] =
            describer->describe(module->lookupSymbol<FuncOp>(name));
    compilation.advance(*module, pipeline, phase, Phase(int(phase) + 1));
  }
  built.compiled = {codegen::buildPlan(*module), backend->link(*module)};
  Plan &plan = built.compiled->plan;
  plan.randomState = findRandomState(*module);
  plan.seedsItself = module.get()->hasAttr(seedsItselfAttrName);
  keepExpressions(plan);
  built.requirements = backend->getRequirements(*module);
  return built;
}
