/// The table that tells the interpreter how to evaluate each op.
#pragma once

#include "Values.h"

#include "rushlight/Ops/Call.h"

namespace rushlight::trace {

class Interpreter;

using Evaluator = std::function<Values(Interpreter &, Operation *)>;
using SpecialCase =
    std::function<std::optional<Values>(Interpreter &, Operation *, const Values &operands)>;

struct Rule {
  /// As diagnostics give it: without `torch.`, and for a `torch.operator` the name that it holds.
  llvm::StringRef name;

  // At most one of the next three is set.
  /// For an op that needs more than its operands, such as its attributes or regions.
  Evaluator evaluate;
  /// For a function of the operands alone, such as Python's arithmetic.
  std::function<Values(const Values &)> apply;
  /// For an ATen op that lib/Ops defines.
  const ops::Definition *definition = nullptr;

  /// Is tried before `apply` or `definition`, and gives nothing if it does not cover the operands.
  SpecialCase specialCase;
  /// Whether the op changes the list or dict that is its first operand.
  bool changesContainer = false;

  bool isSupported() const { return evaluate || apply || definition; }
};

template <typename Result>
Values toResults(Result result) {
  if constexpr (std::is_same_v<Result, Values>)
    return result;
  else if constexpr (std::is_same_v<Result, Node>)
    return {Tensor::fromNode(result)};
  else
    return {Value(std::move(result))};
}

/// Calls `function`, which returns nothing, a value, a Node or Values.
template <typename Function, typename... Arguments>
Values collectResults(const Function &function, Arguments &&...arguments) {
  if constexpr (std::is_void_v<std::invoke_result_t<Function, Arguments...>>) {
    function(std::forward<Arguments>(arguments)...);
    return {};
  } else {
    return toResults(function(std::forward<Arguments>(arguments)...));
  }
}

class Rules {
public:
  Rules();

  const Rule &find(Operation *op);

  /// `evaluate` takes the interpreter and an `Op`.
  template <typename... Ops, typename Evaluate>
  void addOp(Evaluate evaluate) {
    (addNamedOp(Ops::getOperationName(),
                [evaluate](Interpreter &interpreter, Operation *op) {
                  return collectResults(evaluate, interpreter, mlir::cast<Ops>(op));
                }),
     ...);
  }
  void addNamedOp(llvm::StringRef name, Evaluator evaluate);
  /// Adds a rule for every kind of op that `isMember` accepts.
  void addFamily(bool (*isMember)(Operation *), Evaluator evaluate) {
    families.emplace_back(isMember, std::move(evaluate));
  }

  /// Adds a function of operands alone. Each is converted with `as` to its parameter's type.
  template <typename Function>
  Rule &addFunction(const llvm::Twine &name, Function function) {
    return addVariadic(name, convertOperands(std::function(std::move(function))));
  }
  Rule &addVariadic(const llvm::Twine &name, std::function<Values(const Values &)> apply);
  void addSpecialCase(llvm::StringRef name, SpecialCase specialCase);

private:
  template <typename Result, typename... Parameters>
  static auto convertOperands(std::function<Result(Parameters...)> function) {
    return [function = std::move(function)](const Values &operands) {
      if (operands.size() != sizeof...(Parameters))
        fail("expected {}, got {}", countOf(sizeof...(Parameters), "operand"), operands.size());
      return [&]<size_t... Indices>(std::index_sequence<Indices...>) {
        return collectResults(function, as<std::decay_t<Parameters>>(operands[Indices])...);
      }(std::index_sequence_for<Parameters...>());
    };
  }

  llvm::StringMap<Rule> opRules, functionRules;
  std::vector<std::pair<bool (*)(Operation *), Evaluator>> families;
  /// The rules found so far, by the name of the op and by the name inside a `torch.operator`.
  llvm::DenseMap<mlir::StringAttr, const Rule *> cache, operatorCache;
};

/// The rule for an op that would print a value.
void skipPrinting(Interpreter &interpreter, Operation *op);

// Each file of rules has one of these.
void addTorchRules(Rules &rules);
void addObjectRules(Rules &rules);
void addControlFlowRules(Rules &rules);
void addNumberRules(Rules &rules);
void addContainerRules(Rules &rules);
void addRuntimeListRules(Rules &rules);
void addStringRules(Rules &rules);
void addEnvironmentRules(Rules &rules);
void addIREERules(Rules &rules);
void addIntegerRules(Rules &rules);
void addFloatRules(Rules &rules);
void addTensorRules(Rules &rules);
void addLinalgRules(Rules &rules);
void addLinalgExtRules(Rules &rules);

} // namespace rushlight::trace
