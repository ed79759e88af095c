#include "RuntimeControl.h"

#include "Join.h"

#include "rushlight/Trace/Marks.h"

#include <llvm/Support/SaveAndRestore.h>

namespace rushlight::trace {

/// A longer loop is left to run time, even if its trips are known.
static constexpr int64_t maxUnrolledTrips = 1024;

ops::Message quote(llvm::StringRef text) {
  llvm::SmallVector<llvm::StringRef> pieces;
  text.split(pieces, "{}");
  return {llvm::join(pieces, "...")};
}

Values evaluateBranch(Interpreter &interpreter, Operation *op, SymBool condition,
                      BranchRunner runPath) {
  if (condition.isTrue() || condition.isFalse())
    return runPath(condition.isTrue());
  CoreGraph &graph = interpreter.graph;
  auto run = [&](bool taken) {
    interpreter.state.syncTiedSlots();
    return runPath(taken);
  };
  Join join(interpreter, op, Join::OfBranch);
  Join::Path start = join.capture({});
  std::vector<Join::Path> paths;
  for (bool taken : {true, false}) {
    join.resume(start, &graph.addBody(*start.body));
    try {
      paths.push_back(join.capture(run(taken)));
    } catch (const Failure &failure) {
      if (!failure.isProgramsOwn())
        throw;
      join.resume(start);
      llvm::SaveAndRestore source(graph.source, {failure.location});
      graph.check(taken ? !condition : condition, quote(failure.message));
      return run(!taken);
    }
  }
  join.merge({&paths[0], &paths[1]});
  Handover handover;
  for (const Join::Path &path : paths) {
    handover = join.flatten(path);
    graph.endBody(handover.values, handover.integers);
  }
  join.resume(start);
  Values results = join.continueWith(
      graph.branch(condition, *paths[0].body, *paths[1].body, handover.types, handover.symbols));
  interpreter.state.syncTiedSlots();
  return results;
}

Values evaluateLoop(Interpreter &interpreter, Operation *op, SymInt limit, Values values,
                    TripRunner run) {
  // A `while` has the greatest int for a limit, and may yet end soon.
  bool isLong = limit.isConstant() && (limit > maxUnrolledTrips && limit <= maxSize).isTrue();
  // The first trip is unrolled whatever the limit, as it often settles ranks and dtypes.
  int64_t unrolledTrips = isLong || !limit.isConstant() ? 1 : maxUnrolledTrips;
  if (op->hasAttr(rolledAttrName) && limit != 1)
    unrolledTrips = 0;
  for (int64_t trip = 0;; ++trip) {
    SymBool runs = trip < limit;
    if (!runs.isFalse())
      runs = runs && as<SymBool>(values.front());
    if (runs.isFalse())
      return {values.begin() + 1, values.end()};
    if (!runs.isTrue() || trip == unrolledTrips)
      return traceLoop(interpreter, op, trip, limit, std::move(values), run);
    values.front() = SymInt(trip);
    values = run(values);
    if (values.empty())
      fail("the body gives no condition");
  }
}

/// Iterates to a fixed point. The body is first traced as if no trip changed anything, and then
/// again with all that did change as variables, until no more are found.
Values traceLoop(Interpreter &interpreter, Operation *op, int64_t first, SymInt limit,
                 Values values, TripRunner run) {
  CoreGraph &graph = interpreter.graph;
  values.front() = as<SymBool>(values.front());
  Join join(interpreter, op, Join::OfLoop, values);
  Join::Path start = join.capture(std::move(values));
  SymInt trip = graph.addSymbol({0, maxSize});
  join.merge({&start});
  while (true) {
    Handover initial = join.flatten(start);
    Body &body = graph.addBody(*start.body);
    for (mlir::Type type : initial.types)
      body.getBlock().addArgument(type, op->getLoc());
    join.resume(start, &body);
    Values arguments = join.continueWith(body.getBlock().getArguments());
    SymBool condition = trip < limit && as<SymBool>(arguments.front());
    // The body takes the number of the trip in the place where it yields the condition.
    arguments.front() = trip;
    interpreter.state.syncTiedSlots();
    Values next = run(arguments);
    if (next.empty())
      fail("the body gives no condition");
    next.front() = as<SymBool>(next.front());
    Join::Path end = join.capture(std::move(next));
    bool hasNewVariables = join.merge({&start, &end});
    if (hasNewVariables)
      continue;

    Handover handover = join.flatten(end);
    initial.add(trip, first);
    handover.add(trip, trip + 1);
    graph.endBody(handover.values, handover.integers);
    join.resume(start);
    Values results = join.continueWith(
        graph.loop(condition, body, initial.values, initial.symbols, initial.integers));
    interpreter.state.syncTiedSlots();
    return {results.begin() + 1, results.end()};
  }
}

} // namespace rushlight::trace
