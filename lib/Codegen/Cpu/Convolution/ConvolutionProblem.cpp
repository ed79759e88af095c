#include "ConvolutionProblem.h"

#include "Common/Arithmetic.h"
#include "rushlight/Core/ConvolutionKernel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;

Point ConvolutionTensor::at(llvm::ArrayRef<SymInt> indices, const Lanes &lanes) const {
  Point point;
  point.lanes = lanes;
  for (auto [variable, index] : llvm::zip_equal(variables, indices))
    point.coordinates[variable] = index;
  return point;
}

Point ConvolutionTensor::at(Shape pixel, SymInt firstChannel, const Lanes &lanes) const {
  pixel.push_back(firstChannel + lanes.getLane());
  return at(pixel, lanes);
}

int64_t ConvolutionProblem::countTaps() const {
  int64_t taps = 1;
  for (const ConvolutionAxis &axis : axes)
    taps *= axis.taps;
  return taps;
}

ConvolutionProblem codegen::describeConvolution(KernelEmitter &emitter) {
  KernelOp kernel = emitter.kernel;
  ConvolutionKernel form = ConvolutionKernel::of(kernel);
  size_t rank = kernel.getParallel().size();
  Shape variables = kernel.getInnerVariables();
  auto getOperand = [&](size_t number) {
    return ConvolutionTensor{&emitter.getBody(number),
                             llvm::ArrayRef(variables).slice(number * rank, rank),
                             kernel.getInner().slice(number * rank, rank)};
  };
  ConvolutionTensor result{&kernel.getBodies().back().front(), kernel.getParallelVariables(),
                           kernel.getParallel()};
  bool isForward = form.kind == ConvolutionKind::Forward;
  ConvolutionProblem problem{.kind = form.kind,
                             .groups = form.groups,
                             .image = getOperand(0),
                             .weight = isForward ? getOperand(1) : result,
                             .output = isForward ? result : getOperand(1)};
  problem.sumType = (*result.body->getOps<ProductOp>().begin()).getType().getDType();
  const Shape &weight = problem.weight.sizes;
  problem.batch = problem.image.sizes.front();
  problem.channels = *weight.back().getConstant();
  problem.filters = *weight.front().getConstant() / form.groups;
  for (size_t axis = 0; axis + 2 < rank; ++axis)
    problem.axes.push_back({*weight[axis + 1].getConstant(), form.strides[axis],
                            form.dilations[axis], form.before[axis], form.after[axis],
                            problem.image.sizes[axis + 1], problem.output.sizes[axis + 1]});
  if (isForward) {
    constexpr size_t packedBody = 2;
    LoadOp load = *emitter.getBody(packedBody).getOps<LoadOp>().begin();
    problem.packed = emitter.getPointer(load.getPointer());
    problem.packedType = load.getType().getDType();
    problem.packedSizes = kernel.getInner().drop_front(packedBody * rank);
  }
  return problem;
}

void codegen::emitEpilogue(KernelEmitter &emitter, const ConvolutionProblem &problem, Point point,
                           mlir::Value sums, DType from) {
  mlir::Block &body = *problem.getResult().body;
  for (ProductOp product : body.getOps<ProductOp>())
    point.values[product] = emitCast(emitter, sums, from, problem.sumType);
  emitter.run(body, point);
}

Shape codegen::getCoordinates(CodeBuilder &builder, SymInt number, llvm::ArrayRef<SymInt> counts) {
  Shape coordinates(counts.size(), 0);
  for (size_t axis = counts.size(); axis-- > 0;) {
    if (counts[axis] == 1)
      continue;
    bool isOutermost = product(counts.take_front(axis)) == 1;
    SymInt outer = isOutermost ? 0 : builder.let(floorDiv(number, counts[axis]));
    coordinates[axis] = builder.let(number - outer * counts[axis], counts[axis] - 1);
    number = outer;
  }
  return coordinates;
}

Values codegen::updateIf(CodeBuilder &builder, SymBool condition, const Values &values,
                         llvm::function_ref<Values()> update) {
  if (condition.isTrue() || condition.isFalse())
    return condition.isTrue() ? update() : values;
  if (values.empty()) {
    builder.when(condition, [&] { update(); });
    return values;
  }
  mlir::Value bit =
      builder.make<mlir::arith::TruncIOp>(builder.getI1Type(), builder.evaluate(condition.asInt()));
  auto op = mlir::scf::IfOp::create(builder, mlir::ValueRange(values).getTypes(), bit,
                                    /*withElseRegion=*/true);
  CodeBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(op.thenBlock());
  mlir::scf::YieldOp::create(builder, update());
  builder.setInsertionPointToStart(op.elseBlock());
  mlir::scf::YieldOp::create(builder, values);
  return op.getResults();
}
