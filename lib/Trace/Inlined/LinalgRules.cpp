/// Linalg's structured ops, named or generic, all by their indexing maps and bodies.
#include "LoopNest.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>

#include <cmath>

namespace rushlight::trace {

namespace arith = mlir::arith;
using mlir::linalg::LinalgOp;

namespace {
/// `combine(accumulator, term)`, which is all that a reduction's body may do with its output.
struct Accumulation {
  Operation *combine;
  Combiner combiner;
  mlir::Value term;
};

class StructuredOp {
public:
  StructuredOp(Interpreter &interpreter, LinalgOp op)
      : interpreter(interpreter), graph(interpreter.graph), op(op),
        operands(readAll(interpreter, op->getOperands())),
        nest(graph, op.getIndexingMapsArray(), operands) {
    for (auto [loop, kind] : llvm::enumerate(op.getIteratorTypesArray()))
      if (kind == mlir::utils::IteratorType::reduction)
        reducedLoops.push_back(loop);
  }

  Values evaluate();

private:
  Accumulation matchAccumulation(mlir::OpOperand &output);
  std::optional<Node> contract(const Accumulation &accumulation);
  Node reduce(const Accumulation &accumulation);
  void accumulate(const Accumulation &accumulation);
  void runBody(llvm::ArrayRef<Accumulation> accumulations);

  Interpreter &interpreter;
  CoreGraph &graph;
  LinalgOp op;
  Nodes operands;
  LoopNest nest;
  ops::Axes reducedLoops;
};
} // namespace

Accumulation StructuredOp::matchAccumulation(mlir::OpOperand &output) {
  mlir::Value accumulator = op.getMatchingBlockArgument(&output);
  mlir::Value yielded = op.getMatchingYieldValue(&output)->get();
  Operation *combine = yielded.getDefiningOp();
  std::optional<Combiner> combiner = getCombiner(combine);
  if (!combiner || !yielded.hasOneUse() || !accumulator.hasOneUse() ||
      *accumulator.user_begin() != combine)
    fail("this reduction is not supported; each output must be only added to, multiplied, or "
         "replaced by a minimum or maximum");
  return {combine, *combiner, combine->getOperand(combine->getOperand(0) == accumulator)};
}

static mlir::Value skipWidening(mlir::Value value) {
  while (auto extension = value.getDefiningOp<arith::ExtFOp>())
    value = extension.getIn();
  return value;
}

/// Like any matmul, this keeps products in the accumulator's precision.
std::optional<Node> StructuredOp::contract(const Accumulation &accumulation) {
  Operation *multiply = skipWidening(accumulation.term).getDefiningOp();
  DType dtype = getComputeType(getStorageType(accumulation.term.getType()));
  if (accumulation.combiner != Combiner::Sum || !accepts(Combiner::Sum, dtype) ||
      !mlir::isa_and_present<arith::MulFOp, arith::MulIOp>(multiply))
    return std::nullopt;
  Nodes factors;
  for (mlir::Value operand : multiply->getOperands()) {
    Node factor = readBuiltin(interpreter, skipWidening(operand));
    factors.push_back(getComputeType(graph.getDType(factor)) == dtype ? factor
                                                                      : graph.cast(factor, dtype));
  }
  // Rows that meet one to one, as in a sum of squares, are a plain reduction.
  if (graph.getSizes(factors[0]) == graph.getSizes(factors[1]))
    return nest.reduce(
        Combiner::Sum,
        apply(graph, MapKind::Mul, {graph.cast(factors[0], dtype), graph.cast(factors[1], dtype)}),
        reducedLoops);
  return nest.contract(factors[0], factors[1], reducedLoops);
}

Node StructuredOp::reduce(const Accumulation &accumulation) {
  Node term = readBuiltin(interpreter, accumulation.term);
  if (mlir::isa<arith::MaxNumFOp, arith::MinNumFOp>(accumulation.combine)) {
    double neutral = accumulation.combiner == Combiner::Max ? -INFINITY : INFINITY;
    term = apply(graph, MapKind::Select,
                 {apply(graph, MapKind::Equal, {term, term}), term,
                  makeFloat(graph, neutral, graph.getDType(term))});
  }
  term = flipIfUnsigned(graph, accumulation.combine, term);
  return flipIfUnsigned(graph, accumulation.combine,
                        nest.reduce(accumulation.combiner, term, reducedLoops));
}

static bool isZero(mlir::Value value) {
  while (mlir::isa_and_present<core::ReshapeOp, core::BroadcastOp, core::PermuteOp>(
      value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  auto constant = value.getDefiningOp<core::ConstantOp>();
  return constant && constant.getBits() == 0;
}

/// Combines all the terms first, and then lets the body's own op add them to the output.
void StructuredOp::accumulate(const Accumulation &accumulation) {
  Operation *combine = accumulation.combine;
  std::optional<Node> products = contract(accumulation);
  Value total = Tensor::fromNode(graph.cast(products ? *products : reduce(accumulation),
                                            getStorageType(accumulation.term.getType())));
  mlir::Value accumulator = combine->getOperand(combine->getOperand(0) == accumulation.term);
  if (accumulation.combiner == Combiner::Sum &&
      isZero(unwrap(readBuiltin(interpreter, accumulator))))
    return interpreter.set(combine->getResult(0), total);
  Value term = interpreter.get(accumulation.term);
  interpreter.set(accumulation.term, total);
  interpreter.execute(combine);
  interpreter.set(accumulation.term, term);
}

void StructuredOp::runBody(llvm::ArrayRef<Accumulation> accumulations) {
  for (mlir::OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    Node element =
        nest.load(operands[operand->getOperandNumber()], op.getMatchingIndexingMap(operand));
    interpreter.set(op.getMatchingBlockArgument(operand), Tensor::fromNode(element));
  }
  for (Operation &nested : op.getBlock()->without_terminator()) {
    const auto *accumulation = std::ranges::find(accumulations, &nested, &Accumulation::combine);
    if (accumulation != accumulations.end())
      accumulate(*accumulation);
    else if (auto index = mlir::dyn_cast<mlir::linalg::IndexOp>(nested))
      interpreter.set(index, Tensor::fromNode(nest.getIndex(index.getDim())));
    else
      interpreter.execute(&nested);
  }
}

Values StructuredOp::evaluate() {
  std::vector<Accumulation> accumulations;
  if (!reducedLoops.empty())
    for (mlir::OpOperand &output : op.getDpsInitsMutable())
      accumulations.push_back(matchAccumulation(output));
  runBody(accumulations);
  Values results;
  for (mlir::OpOperand &output : op.getDpsInitsMutable()) {
    mlir::AffineMap map = op.getMatchingIndexingMap(&output);
    for (size_t loop = 0; loop < nest.getDepth(); ++loop)
      if (map.isFunctionOfDim(loop) == llvm::is_contained(reducedLoops, loop))
        fail("an output must be indexed by all the parallel loops and no others");
    Node value = readBuiltin(interpreter, op.getMatchingYieldValue(&output)->get());
    results.emplace_back(
        Tensor::fromNode(nest.store(value, map, operands[output.getOperandNumber()])));
  }
  return results;
}

void addLinalgRules(Rules &rules) {
  rules.addFamily([](Operation *op) { return mlir::isa<LinalgOp>(op); },
                  [](Interpreter &interpreter, Operation *op) {
                    return StructuredOp(interpreter, mlir::cast<LinalgOp>(op)).evaluate();
                  });
  rules.addOp<mlir::linalg::IndexOp>([](Interpreter &, Operation *) {
    fail("this is supported only directly in the body of a structured op");
  });
}

} // namespace rushlight::trace
