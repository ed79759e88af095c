#include "RuntimeControl.h"

#include "Join.h"

#include <llvm/Support/SaveAndRestore.h>

namespace rushlight::trace {

ops::Message quote(llvm::StringRef text) {
  llvm::SmallVector<llvm::StringRef> pieces;
  text.split(pieces, "{}");
  return {llvm::join(pieces, "...")};
}

Values traceBranch(Interpreter &interpreter, torch::PrimIfOp op, SymBool condition) {
  CoreGraph &graph = interpreter.graph;
  auto run = [&](bool taken) {
    interpreter.state.retie();
    return interpreter.run(op->getRegion(!taken).front());
  };
  Join join(interpreter, op);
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
  join.widen({&paths[0], &paths[1]});
  Handover handover;
  for (const Join::Path &path : paths) {
    handover = join.flatten(path);
    graph.endBody(handover.values, handover.integers);
  }
  join.resume(start);
  Values results = join.meet(
      graph.branch(condition, *paths[0].body, *paths[1].body, handover.types, handover.symbols));
  interpreter.state.retie();
  return results;
}

/// The body is first traced as if no trip changed anything, and then again with room for what did
/// change, until there is room for all.
Values traceLoop(Interpreter &interpreter, torch::PrimLoopOp op, int64_t first, SymInt limit,
                 Values values) {
  CoreGraph &graph = interpreter.graph;
  values.front() = as<SymBool>(values.front());
  Join join(interpreter, op, values);
  Join::Path start = join.capture(std::move(values));
  SymInt trip = graph.addSymbol({0, maxSize});
  join.widen({&start});
  while (true) {
    Handover initial = join.flatten(start);
    Body &body = graph.addBody(*start.body);
    for (mlir::Type type : initial.types)
      body.getBlock().addArgument(type, op.getLoc());
    join.resume(start, &body);
    Values arguments = join.meet(body.getBlock().getArguments());
    SymBool condition = trip < limit && as<SymBool>(std::exchange(arguments.front(), trip));
    interpreter.state.retie();
    Values next = interpreter.run(op.getRegion().front(), arguments);
    if (next.empty())
      fail("the body gives no condition");
    next.front() = as<SymBool>(next.front());
    Join::Path end = join.capture(std::move(next));
    if (join.widen({&start, &end}))
      continue;

    Handover handover = join.flatten(end);
    initial.add(trip, first);
    handover.add(trip, trip + 1);
    graph.endBody(handover.values, handover.integers);
    join.resume(start);
    Values results =
        join.meet(graph.loop(condition, body, initial.values, initial.symbols, initial.integers));
    interpreter.state.retie();
    return {results.begin() + 1, results.end()};
  }
}

} // namespace rushlight::trace
