/// The template for loops without inner axes. Neighbouring threads take neighbouring vectors.
#include "Coalescing.h"
#include "Loops.h"
#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;

static constexpr int64_t maxVectorsPerThread = 4;

namespace {
class Elementwise {
public:
  explicit Elementwise(CudaEmitter &emitter)
      : emitter(emitter), body(emitter.getBody(0)),
        axes(orderForCoalescing(emitter, body, Axes::getParallel(emitter.kernel))),
        width(chooseWidth()), vectors(axes.count(width)), unroll(chooseUnroll()),
        threads(fitPowerOfTwo(axes.count(), warpSize, usualThreads)) {}

  /// What is left of each row after its whole vectors goes to further blocks.
  void emit() {
    Axes tails = axes;
    if (width > 1)
      tails.extents.back() = floorMod(axes.extents.back(), width);
    SymInt tailCount = width > 1 ? tails.count() : 0;
    SymInt wholeBlocks = ceilDiv(vectors, threads * unroll);
    std::string description = format("elementwise: {} x {} elements a thread", unroll, width);
    emitter.addStep({wholeBlocks + ceilDiv(tailCount, threads), threads, description}, [&] {
      emitter.when(
          tailCount == 0 ? true : emitter.block < wholeBlocks, [&] { emitWholeVectors(); },
          [&] { emitTail(tails, (emitter.block - wholeBlocks) * threads + emitter.thread); });
    });
  }

private:
  int64_t chooseWidth() {
    if (axes.empty())
      return 1;
    int64_t longest = std::max<int64_t>(axes.extents.back().getRange().max, 1);
    return std::min<int64_t>(chooseVectorWidth(emitter, body, axes.variables.back()),
                             llvm::bit_floor(uint64_t(longest)));
  }

  /// Narrow loads keep the memory busy only if each thread has several under way.
  int64_t chooseUnroll() {
    int64_t bytes = 0;
    for (LoadOp load : body.getOps<LoadOp>())
      if (llvm::all_of(axes.variables,
                       [&](SymInt variable) { return load.getPosition().dependsOn(variable); }))
        bytes += width * getByteSize(getDType(load));
    if (vectors.getRange().max < countBusyThreads(emitter.gpu))
      return 1;
    int64_t wanted = fitPowerOfTwo(maxAccessBytes / std::max(bytes, width), 1, maxVectorsPerThread);
    return std::max<int64_t>(limitCopies(body, wanted * width) / width, 1);
  }

  void load(Point &point) {
    for (LoadOp load : body.getOps<LoadOp>())
      if (load.getIndices().empty())
        emitter.compute(load, point);
  }

  void run(Point point) {
    load(point);
    emitter.run(body, point);
  }

  void emitWholeVectors() {
    SymInt first = emitter.block * threads * unroll + emitter.thread;
    if (unroll == 1)
      return emitter.when(first < vectors, [&] { run(axes.locate(emitter, first, width)); });
    std::vector<Point> points;
    for (int64_t copy = 0; copy < unroll; ++copy) {
      SymInt number = first + copy * threads;
      points.push_back(emitter.mask(axes.locate(emitter, number, width), number < vectors));
      load(points.back());
    }
    for (Point &point : points)
      emitter.run(body, point);
  }

  void emitTail(Axes tails, SymInt number) {
    SymInt variable = axes.variables.back(), rest = tails.extents.back();
    tails.extents.back() = emitter.let(rest, width - 1);
    emitter.when(number < tails.count(), [&] {
      Point point = tails.locate(emitter, emitter.let(number));
      run(point.with(variable, axes.extents.back() - rest + point.coordinates.at(variable)));
    });
  }

  CudaEmitter &emitter;
  mlir::Block &body;
  Axes axes;
  int64_t width;
  SymInt vectors;
  int64_t unroll, threads;
};
} // namespace

bool ptx::emitElementwiseKernel(CudaEmitter &emitter) {
  Elementwise(emitter).emit();
  return true;
}
