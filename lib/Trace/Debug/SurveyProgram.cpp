#include "Unsupported.h"

#include "rushlight/Torch/IREEDialects.h"
#include "rushlight/Torch/Reader.h"
#include "rushlight/Trace/Debug.h"

#include <mlir/IR/DialectResourceBlobManager.h>

namespace rushlight::trace {

static std::vector<Entry> selectEntries(const SourceProgram &program, const TraceOptions &options) {
  std::vector<Entry> entries;
  for (const std::string &name : options.functions)
    entries.push_back(program.selectEntry(name));
  if (!entries.empty())
    return entries;
  if (std::optional<Entry> entry = program.findDefaultEntry())
    return {*entry};
  for (FuncOp function : program.findUncalledFunctions())
    entries.push_back({function.getName().str(), function});
  return entries;
}

/// The tensors of a cut-off function that nothing uses yet. The last one alone may depend on only a
/// part of the function, but together they depend on all of it.
static std::vector<std::string> findLooseEnds(FuncOp function) {
  constexpr size_t most = 64;
  std::vector<std::string> names;
  if (!function->hasAttr(torch::cutOffAttrName))
    return names;
  for (Operation &op : llvm::reverse(function.front()))
    for (mlir::OpResult result : op.getResults())
      if (names.size() < most && op.getNumOperands() > 0 &&
          mlir::isa<torch::TensorType, mlir::TensorType>(result.getType()) &&
          llvm::all_of(result.getUsers(), llvm::IsaPred<torch::BindSymbolicShapeOp>) &&
          !torch::getResultName(result).empty())
        names.insert(names.begin(), torch::getResultName(result).str());
  return names;
}

static std::string getString(Operation *op, llvm::StringRef name) {
  auto text = op->getAttrOfType<mlir::StringAttr>(name);
  return text ? text.str() : "";
}

static std::optional<ProgramSurvey::Weight> findWeight(Operation *op) {
  auto data = mlir::dyn_cast_if_present<mlir::TypedAttr>(torch::getPayload(op));
  auto type = data ? mlir::dyn_cast<mlir::RankedTensorType>(data.getType()) : nullptr;
  if (auto global = mlir::dyn_cast<iree::GlobalOp>(op); global && data)
    type = mlir::dyn_cast<mlir::RankedTensorType>(global.getType());
  std::optional<DType> dtype = type ? torch::getDType(type.getElementType()) : std::nullopt;
  if (!dtype || !type.hasStaticShape())
    return std::nullopt;
  mlir::StringAttr device = getDeviceName(op->getAttr(affinityAttrName));
  ProgramSurvey::Weight weight{.scope = getString(op, torch::scopeAttrName),
                               .key = getString(op, torch::keyAttrName),
                               .device = device ? device.str() : "",
                               .type = {*dtype, type.getShape().vec()},
                               .line = getLine(op),
                               .isInline = !op->hasAttr(torch::keyAttrName),
                               .isSignless = isSignless(op, type.getElementType())};
  if (!weight.isInline)
    return weight;
  if (auto resource = mlir::dyn_cast<mlir::DenseResourceElementsAttr>(data))
    weight.key = resource.getRawHandle().getKey();
  return mlir::isa<mlir::SplatElementsAttr>(data) ? std::nullopt : std::optional(weight);
}

/// Finds the signs that CSE has merged distinct weights once their data was elided: no two elided
/// literals have the same type, and one is used three times or more. Weights that a model ties on
/// purpose are mostly used twice, and come with others of their type.
static std::vector<ProgramSurvey::MergedWeight>
findMerged(std::vector<ProgramSurvey::MergedWeight> elided) {
  constexpr int64_t leastEvidence = 3;
  std::set<std::string> types;
  bool isOverused = false;
  for (const ProgramSurvey::MergedWeight &weight : elided) {
    if (!types.insert(toString(weight.type)).second)
      return {};
    isOverused |= weight.uses >= leastEvidence;
  }
  std::erase_if(elided, [&](const auto &weight) { return !isOverused || weight.uses < 2; });
  return elided;
}

/// Casts and copies are looked through.
static int64_t countUses(Operation *op) {
  int64_t count = 0;
  for (Operation *user : op->getUsers())
    count += mlir::isa<torch::TensorStaticInfoCastOp, torch::DerefineOp, torch::CopyToValueTensorOp,
                       torch::CopyToNonValueTensorOp>(user)
                 ? countUses(user)
                 : 1;
  return count;
}

static void surveyOps(ModuleTrace &moduleTrace, ProgramSurvey &survey) {
  std::vector<ProgramSurvey::MergedWeight> elided;
  std::set<std::string> devices;
  mlir::AttrTypeWalker deviceFinder;
  deviceFinder.addWalk(
      [&](iree::DeviceAttr device) { devices.insert(getDeviceName(device).str()); });
  moduleTrace.program.getModule().walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
    if (op->getParentOfType<FuncOp>() && !op->hasTrait<mlir::OpTrait::IsTerminator>())
      ++survey.opCounts[moduleTrace.rules.find(op).name.str()];
    deviceFinder.walk(op->getAttrDictionary());
    if (auto device = mlir::dyn_cast<torch::ConstantDeviceOp>(op))
      devices.insert(device.getValue().str());
    if (std::optional<ProgramSurvey::Weight> weight = findWeight(op)) {
      survey.weights.push_back(*weight);
      if (torch::isElided(op))
        elided.push_back({weight->key, weight->type, weight->line, countUses(op)});
    }
  });
  survey.mergedWeights = findMerged(std::move(elided));
  survey.devices.assign(devices.begin(), devices.end());
}

} // namespace rushlight::trace

rushlight::ProgramSurvey rushlight::surveyProgram(mlir::ModuleOp module,
                                                  const TraceOptions &options) {
  using namespace trace;
  ModuleTrace moduleTrace(module, options);
  ProgramSurvey survey;
  for (FuncOp function : module.getOps<FuncOp>())
    survey.functions.push_back({function.getName().str(), print(function.getFunctionType()),
                                getLine(function), function.isPublic(),
                                function->hasAttr(torch::cutOffAttrName)});
  std::vector<Entry> entries = selectEntries(moduleTrace.program, options);
  for (const auto &[name, function] : entries)
    survey.entries.push_back({name, findLooseEnds(function)});
  UnsupportedOps unsupported(moduleTrace, entries);
  for (const auto &[name, uses] : unsupported.getFound())
    survey.unsupportedOps.push_back(
        {name.str(), std::string(getAdvice(name)), uses.count, getLine(uses.first), uses.nodes});
  surveyOps(moduleTrace, survey);
  return survey;
}
