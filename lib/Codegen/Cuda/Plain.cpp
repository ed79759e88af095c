/// The plain templates: a thread for each result, which runs the inner axes in order.
#include "Common/Arithmetic.h"
#include "Common/AttentionAxes.h"
#include "Fourier.h"
#include "Loop/Loops.h"
#include "Loop/RowSweeps.h"
#include "Sort.h"
#include "Templates.h"
#include "rushlight/Support/Error.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;
using mlir::Value;

/// Long sums are added up in blocks of so many terms, which keeps their error low.
static constexpr int64_t termsPerBlock = 128;

namespace {
enum MatmulBody : size_t { LeftBody, RightBody, EpilogueBody };
} // namespace

static ProductOp getProduct(mlir::Block &body) { return *body.getOps<ProductOp>().begin(); }

static Value runAt(CudaEmitter &emitter, size_t body, Point point) {
  return emitter.run(emitter.getBody(body), point);
}

static Value sumProducts(CudaEmitter &emitter, DType dtype, SymInt count,
                         llvm::function_ref<Values(SymInt)> getFactors) {
  Value zero = emitIdentity(emitter, Combiner::Sum, dtype);
  auto sumTerms = [&](SymInt first, SymInt terms) {
    return emitter.loop(terms, {zero}, [&](SymInt term, const Values &sum) {
      Values factors = getFactors(first + term);
      return Values{emitMultiplyAdd(emitter, dtype, factors[0], factors[1], sum[0])};
    })[0];
  };
  if (!isFloat(dtype) || (count <= termsPerBlock).isTrue())
    return sumTerms(0, count);
  return emitter.loop(ceilDiv(count, termsPerBlock), {zero}, [&](SymInt block, const Values &sum) {
    SymInt first = block * termsPerBlock;
    Value part = sumTerms(first, min(count - first, termsPerBlock));
    return Values{emitter.combine(Combiner::Sum, dtype, sum[0], part)};
  })[0];
}

static void finishProduct(CudaEmitter &emitter, size_t body, Point point, Value sum) {
  point.values[getProduct(emitter.getBody(body))] = sum;
  emitter.run(emitter.getBody(body), point);
}

/// The product of two operands' bodies along an inner axis.
static Value multiplyBodies(CudaEmitter &emitter, size_t left, size_t right, size_t axis,
                            const Point &point) {
  SymInt variable = emitter.kernel.getInnerVariables()[axis];
  return sumProducts(emitter, emitter.getYieldedType(left), emitter.kernel.getInner()[axis],
                     [&](SymInt index) -> Values {
                       return {runAt(emitter, left, point.with(variable, index)),
                               runAt(emitter, right, point.with(variable, index))};
                     });
}

static void emitPlainMatmul(CudaEmitter &emitter) {
  Axes axes = Axes::getParallel(emitter.kernel);
  forEachItem(emitter, axes.count(), "plain", [&](SymInt number) {
    Point point = axes.locate(emitter, number);
    finishProduct(emitter, EpilogueBody, point,
                  multiplyBodies(emitter, LeftBody, RightBody, /*axis=*/0, point));
  });
}

/// The block shares out the keys, whose scores become their weights in `row`, and then the columns.
static void attend(CudaEmitter &emitter, Team &team, const Point &query, Value row) {
  KernelOp kernel = emitter.kernel;
  SymInt key = kernel.getInnerVariables()[0], keys = kernel.getInner()[0];
  DType dtype = emitter.getYieldedType(SoftmaxBody);
  auto forEach = [&](SymInt variable, SymInt count, llvm::function_ref<void(const Point &)> visit) {
    emitter.loop(ceilDiv(count - team.rank, team.shape.size), [&](SymInt step) {
      visit(query.with(variable, emitter.let(step * team.shape.size + team.rank, count - 1)));
    });
    emitter.synchronize();
  };
  auto load = [&](const Point &at) {
    return emitter.load(row, dtype, emitter.place(key, at), at.lanes);
  };
  auto store = [&](Value value, const Point &at) {
    emitter.store(value, row, dtype, emitter.place(key, at), at.lanes);
  };

  forEach(key, keys, [&](const Point &at) {
    store(multiplyBodies(emitter, QueryBody, KeyBody, /*axis=*/1, at), at);
  });
  RowSweeps(emitter, emitter.getBody(SoftmaxBody), Axes(key, keys), team, /*width=*/1, /*unroll=*/1,
            {load, store})
      .emit(query, /*hasRow=*/true);
  emitter.synchronize();
  forEach(kernel.getParallelVariables().back(), kernel.getParallel().back(), [&](const Point &at) {
    Value sum = sumProducts(emitter, dtype, keys, [&](SymInt index) -> Values {
      return {load(at.with(key, index)), runAt(emitter, ValueBody, at.with(key, index))};
    });
    finishProduct(emitter, ResultBody, at, sum);
  });
}

/// A block takes one query at a time, and keeps its scores in the workspace.
static void emitPlainAttention(CudaEmitter &emitter) {
  KernelOp kernel = emitter.kernel;
  Axes queries(kernel.getParallelVariables(), kernel.getParallel().drop_back());
  DType dtype = emitter.getYieldedType(SoftmaxBody);
  SymInt keys = kernel.getInner()[0];
  SymInt blocks = min(queries.count(), 8 * emitter.gpu.multiprocessors);
  SymInt offset = emitter.reserveWorkspace(blocks * keys * getByteSize(dtype));
  emitter.addStep({blocks, usualThreads, "plain"}, [&] {
    Team team(emitter, {usualThreads});
    Value row = emitter.getAddress(emitter.getWorkspace(offset), dtype, emitter.block * keys);
    emitter.loop(ceilDiv(queries.count() - emitter.block, blocks), [&](SymInt round) {
      attend(emitter, team, queries.locate(emitter, round * blocks + emitter.block), row);
    });
  });
}

void ptx::emitPlainKernel(CudaEmitter &emitter) {
  RUSHLIGHT_ASSERT(!emitter.kernel.getLayoutAttr());
  switch (emitter.kernel.getForm()) {
  case KernelForm::Loop:
    return emitPlainLoop(emitter);
  case KernelForm::Matmul:
    return emitPlainMatmul(emitter);
  case KernelForm::Attention:
    return emitPlainAttention(emitter);
  case KernelForm::Sort:
    return emitSortKernel(emitter);
  case KernelForm::Fourier:
    return emitFourierKernel(emitter);
  default:
    fail(ErrorKind::Internal, "internal error: no template takes a kernel of the form {}",
         emitter.kernel.getFormName().str());
  }
}
