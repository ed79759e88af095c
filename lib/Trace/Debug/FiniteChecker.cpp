#include "Control/RuntimeControl.h"
#include "Interpreter.h"

#include "rushlight/Core/Analysis.h"
#include "rushlight/Trace/Debug.h"

#include <llvm/Support/SaveAndRestore.h>
#include <mlir/IR/Matchers.h>

#include <cmath>

namespace rushlight::trace {

namespace {
/// The worst kind of value among some numbers.
enum Level { Finite, Infinite, NotANumber };

/// The floats among some values, as they were at one moment.
struct Floats {
  std::vector<mlir::Value> tensors;
  Level known = Finite;
  /// Whether there was a module or the like, which may hold anything.
  bool hasObject = false;

  void add(double number) {
    known = std::max(known, std::isnan(number)   ? NotANumber
                            : std::isinf(number) ? Infinite
                                                 : Finite);
  }
};

class FiniteChecker final : public Observer {
public:
  FiniteChecker(std::map<std::string, Suspects> &suspects, bool followsGivenNaN)
      : suspects(suspects), followsGivenNaN(followsGivenNaN) {}

  void begin(Interpreter &, const Entry &entry, const std::vector<Argument> &) override {
    levels.clear();
    carriers.clear();
    entrySuspects = &(suspects[entry.name] = {});
  }
  void enter(Interpreter &, const Step &step) override;
  void leave(Interpreter &interpreter, const Step &step, const Values &results) override;
  void end(Interpreter &interpreter, Values &results) override;

private:
  /// An op that has run, with the level of what it made.
  struct Outcome {
    CoreGraph::Source source;
    std::string resultName;
    SymInt level;
  };

  SymInt getLevel(CoreGraph &graph, const Floats &floats);
  void require(CoreGraph &graph, SymBool condition, const Outcome &blamed, std::string_view deed);

  std::map<std::string, Suspects> &suspects;
  Suspects *entrySuspects = nullptr;
  bool followsGivenNaN;
  /// The ops that might pass on a NaN, in their order.
  std::vector<Outcome> carriers;

  /// The operands of each step that is under way, by its depth.
  std::vector<Floats> operands;
  llvm::DenseMap<mlir::Value, SymInt> levels;
};
} // namespace

static Floats findFloats(const Values &values) {
  Floats floats;
  walkValue(makeList(values), [&](const Value &value) {
    floats.hasObject |= findObject<ops::Object>(value) != nullptr;
    if (const auto *number = std::get_if<double>(&value))
      floats.add(*number);
    if (!holds<Tensor>(value) && !holds<RuntimeNumber>(value))
      return;
    Tensor tensor = toTensor(value);
    if (isIntegerOrBool(tensor.getDType()) || tensor.getDType() == DType::F4E2M1FNx2)
      return;
    // These views show the same numbers, which are then looked at only once.
    mlir::Value node = unwrap(tensor.read());
    while (mlir::isa_and_present<core::ReshapeOp, core::PermuteOp, core::TransferOp>(
        node.getDefiningOp()))
      node = node.getDefiningOp()->getOperand(0);
    floats.tensors.push_back(node);
  });
  return floats;
}

static mlir::Value skipViews(mlir::Value value) {
  while (core::isView(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// The level of each element, as an i32.
static Node classify(CoreGraph &graph, Node input) {
  if (isComplex(graph.getDType(input)))
    return graph.map(MapKind::Max, {classify(graph, graph.map(MapKind::Real, {input})),
                                    classify(graph, graph.map(MapKind::Imag, {input}))});
  DType dtype = graph.getDType(input) == DType::F64 ? DType::F64 : DType::F32;
  Node wide = graph.cast(input, dtype);
  auto fill = [&](DType type, uint64_t bits) {
    return graph.expand(graph.constant(type, bits), graph.getSizes(input));
  };
  Node isFinite = graph.map(
      MapKind::Less, {graph.map(MapKind::Abs, {wide}), fill(dtype, encodeFloat(INFINITY, dtype))});
  Node otherwise =
      graph.map(MapKind::Select, {graph.map(MapKind::Equal, {wide, wide}),
                                  fill(DType::I32, Infinite), fill(DType::I32, NotANumber)});
  return graph.map(MapKind::Select, {isFinite, fill(DType::I32, Finite), otherwise});
}

static SymInt readLevel(CoreGraph &graph, Node tensor) {
  Node level = classify(graph, tensor);
  if (int64_t rank = CoreGraph::getType(tensor).getRank()) {
    auto axes = llvm::seq(rank);
    level = graph.reduce(Combiner::Max, level, {axes.begin(), axes.end()});
  }
  // An empty tensor reduces to the least int, but counts as finite.
  level = graph.map(MapKind::Max, {level, graph.constant(DType::I32, Finite)});
  return graph.readInteger(level, {Finite, NotANumber});
}

SymInt FiniteChecker::getLevel(CoreGraph &graph, const Floats &floats) {
  SymInt worst = floats.known;
  for (mlir::Value tensor : floats.tensors) {
    auto found = levels.find(tensor);
    SymInt level = found != levels.end() ? found->second : readLevel(graph, wrap(tensor));
    // A symbol that a branch or a loop defines cannot be used after it, so it is not remembered.
    if (!graph.isInBody())
      levels[tensor] = level;
    worst = max(worst, level);
  }
  return worst;
}

void FiniteChecker::require(CoreGraph &graph, SymBool condition, const Outcome &blamed,
                            std::string_view deed) {
  ModelPlace place = findModelPlace(blamed.source.location);
  std::string message(deed);
  if (!blamed.resultName.empty())
    message += ", in " + blamed.resultName;
  if (!place.module.empty())
    message += format(" of the module '{}'", place.module);
  (*entrySuspects)[message] = {.name = blamed.source.opName.str(), .place = std::move(place)};
  llvm::SaveAndRestore source(graph.source, blamed.source);
  graph.check(condition, quote(message));
}

void FiniteChecker::enter(Interpreter &, const Step &step) {
  operands.resize(step.depth);
  Floats &floats = operands.emplace_back();
  if (step.isCompound())
    return;
  floats = findFloats(step.operands);
  // The constants of a Linalg body count as operands.
  for (mlir::Region &region : step.op->getRegions())
    region.walk([&](Operation *nested) {
      for (mlir::Value operand : nested->getOperands())
        if (mlir::FloatAttr number; mlir::matchPattern(operand, mlir::m_Constant(&number)))
          floats.add(number.getValueAsDouble());
    });
}

void FiniteChecker::leave(Interpreter &interpreter, const Step &step, const Values &results) {
  const Floats &before = operands[step.depth];
  if (step.isCompound() || step.operands.empty() || before.hasObject)
    return;
  Floats after{findFloats(results).tensors};
  llvm::DenseSet<mlir::Value> seen;
  for (mlir::Value operand : before.tensors)
    seen.insert(skipViews(operand));
  llvm::erase_if(after.tensors,
                 [&](mlir::Value result) { return seen.contains(skipViews(result)); });
  if (after.tensors.empty())
    return;

  CoreGraph &graph = interpreter.graph;
  SymInt given = getLevel(graph, before), made = getLevel(graph, after);
  Outcome outcome{graph.source, step.getName(step.op->getResult(0)), made};
  auto forbid = [&](Level from, Level to, std::string_view deed) {
    require(graph, ne(given, from) || ne(made, to), outcome, deed);
  };
  forbid(Finite, NotANumber, "turns finite operands into NaN");
  forbid(Finite, Infinite, "turns finite operands into infinity");
  forbid(Infinite, NotANumber, "turns operands that hold infinity, but no NaN, into NaN");
  if (followsGivenNaN && !graph.isInBody())
    carriers.push_back(std::move(outcome));
}

/// A NaN that is given is no fault until it reaches a result, as the program may mask it.
void FiniteChecker::end(Interpreter &interpreter, Values &results) {
  if (carriers.empty())
    return;
  SymInt worst = getLevel(interpreter.graph, {findFloats(results).tensors});
  for (const Outcome &carrier : carriers)
    require(interpreter.graph, ne(worst, NotANumber) || ne(carrier.level, NotANumber), carrier,
            "is the first to pass on a NaN from an input, a weight or a constant");
}

} // namespace rushlight::trace

std::shared_ptr<rushlight::trace::Observer>
rushlight::createFiniteChecker(std::map<std::string, Suspects> &suspects, bool followsGivenNaN) {
  return std::make_shared<trace::FiniteChecker>(suspects, followsGivenNaN);
}
