#include "Entry/Arguments.h"
#include "Entry/EntryFunction.h"
#include "FlowRecorder.h"

#include "rushlight/Torch/Reader.h"
#include "rushlight/Trace/Debug.h"

namespace rushlight::trace {

namespace {
/// Notes the inputs, and where the types in the text differ from those of the trace.
class TypeRecorder final : public Observer {
public:
  TypeRecorder(EntrySurvey &survey, const ArgumentNamer &getName)
      : survey(survey), getName(getName) {}

  void begin(Interpreter &, const Entry &entry, const std::vector<Argument> &arguments) override;
  void leave(Interpreter &, const Step &step, const Values &results) override;

private:
  EntrySurvey &survey;
  const ArgumentNamer &getName;
  llvm::DenseSet<mlir::Value> reported;
  std::map<std::string, size_t> groups;
};
} // namespace

static bool isIgnored(mlir::Value value) {
  return llvm::all_of(value.getUsers(), [](Operation *user) {
    return mlir::isa<torch::TensorStaticInfoCastOp, torch::DerefineOp, torch::CopyToValueTensorOp,
                     torch::CopyToNonValueTensorOp>(user) &&
           isIgnored(user->getResult(0));
  });
}

void TypeRecorder::begin(Interpreter &, const Entry &entry,
                         const std::vector<Argument> &arguments) {
  survey.inputs.clear();
  bool isWhole = !entry.function->hasAttr(torch::cutOffAttrName);
  for (auto [source, argument] : llvm::zip(FuncOp(entry.function).getArguments(), arguments)) {
    if (!argument.traced)
      continue;
    auto device =
        mlir::dyn_cast_if_present<mlir::StringAttr>(argument.attributes.get(core::deviceAttrName));
    std::string type = ops::toString(argument.value);
    if (isNumber(argument.value)) {
      DType dtype = getNumberType(argument.value);
      type = dtype == DType::Bool ? "bool" : isFloat(dtype) ? "float" : "int";
    }
    survey.inputs.push_back({getName(source), type, device ? device.str() : "",
                             isWhole && !holds<ops::None>(argument.value) && isIgnored(source)});
  }
}

/// A size that is known only at run time may well be the declared one.
static bool agrees(torch::TensorType declared, const Tensor &tensor) {
  if (declared.getDType().value_or(tensor.getDType()) != tensor.getDType())
    return false;
  return !declared.getSizes() ||
         llvm::equal(*declared.getSizes(), tensor.getSizes(), [](int64_t size, SymInt inferred) {
           return size == torch::TensorType::unknownSize || !eq(inferred, size).isFalse();
         });
}

/// As the trace's own types are spelled: `f32[?, 3]`.
static std::string describe(torch::TensorType type) {
  std::string dtype = type.getDType() ? toString(*type.getDType()) : "?";
  if (!type.getSizes())
    return dtype + "[...]";
  std::vector<std::string> sizes;
  for (int64_t size : type.getSizes()->vec())
    sizes.push_back(size == torch::TensorType::unknownSize ? "?" : std::to_string(size));
  return format("{}{}", dtype, sizes);
}

void TypeRecorder::leave(Interpreter &, const Step &step, const Values &results) {
  for (auto [result, value] : llvm::zip(step.op->getResults(), results)) {
    auto declared = mlir::dyn_cast<torch::TensorType>(result.getType());
    const auto *tensor = std::get_if<Tensor>(&value);
    if (!declared || !tensor || agrees(declared, *tensor) || !reported.insert(result).second)
      continue;
    EntrySurvey::Mismatch mismatch{step.rule.name.str(), describe(declared), ops::toString(*tensor),
                                   getLine(step.op)};
    auto [group, isNew] = groups.try_emplace(mismatch.op + mismatch.declared + mismatch.inferred,
                                             survey.mismatches.size());
    if (isNew)
      survey.mismatches.push_back(std::move(mismatch));
    ++survey.mismatches[group->second].count;
  }
}

static unsigned findLine(mlir::Location location) {
  auto place = location->findInstanceOf<mlir::FileLineColLoc>();
  return place ? place.getLine() : 0;
}

} // namespace rushlight::trace

mlir::OwningOpRef<mlir::ModuleOp> rushlight::surveyEntry(mlir::ModuleOp module,
                                                         TraceOptions options,
                                                         const ArgumentNamer &getName,
                                                         EntrySurvey &survey) {
  using namespace trace;
  module.getContext()->loadDialect<core::CoreDialect>();
  auto flow = std::make_shared<FlowRecorder>(survey.flow);
  options.observers = {flow, std::make_shared<TypeRecorder>(survey, getName)};
  ModuleTrace moduleTrace(module, options);
  try {
    Functions functions =
        traceEntries(moduleTrace, moduleTrace.program.selectEntry(options.functions[0]));
    mlir::OwningOpRef<mlir::ModuleOp> traced = mlir::ModuleOp::create(module.getLoc());
    for (mlir::OwningOpRef<FuncOp> &function : functions)
      traced->push_back(function.release());
    return traced;
  } catch (const Failure &failure) {
    flow->addFailedOp();
    survey.failure = EntrySurvey::Failure{failure.message, findLine(failure.location)};
    for (const auto &[location, message] : failure.notes) {
      unsigned line = findLine(location);
      survey.failure->notes.push_back(
          line == survey.failure->line ? message : format("line {}: {}", line, message));
    }
    return nullptr;
  }
}
