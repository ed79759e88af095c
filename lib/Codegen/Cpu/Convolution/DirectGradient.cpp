/// The template for the gradient of a direct convolution's weight. A work item is a block of
/// filters. The sums over each row of the image are made in registers, and added up in scratch
/// memory.
#include "Common/Arithmetic.h"
#include "Strips.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

static constexpr int64_t blockVectors = 4;

namespace {
class DirectGradient {
public:
  DirectGradient(KernelEmitter &emitter, const ConvolutionProblem &problem)
      : emitter(emitter), problem(problem), dtype(problem.sumType), strips(emitter, problem, dtype),
        whole{strips.lanes}, depth(problem.countTaps() * problem.channels),
        totals(emitter.reserveScratch(blockVectors * depth * whole.width * getByteSize(dtype))) {}

  Workload emit() {
    return strips.emitSchedule(blockVectors, [&] {
      emitter.loop(emitter.end - emitter.begin,
                   [&](SymInt offset) { emitBlock((emitter.begin + offset) * blockVectors); });
      return ceilDiv(strips.allVectors, blockVectors);
    });
  }

private:
  Value loadTotal(SymInt number) {
    return emitter.load(totals, dtype, number * whole.width + whole.getLane(), whole);
  }

  void storeTotal(Value total, SymInt number) {
    emitter.store(total, totals, dtype, number * whole.width + whole.getLane(), whole);
  }

  void emitBlock(SymInt firstVector) {
    emitter.loop(blockVectors * depth,
                 [&](SymInt number) { storeTotal(strips.makeZeros(1).front(), number); });
    Shape rows = llvm::ArrayRef(problem.output.sizes).drop_back(2);
    emitter.loop(product(rows), [&](SymInt number) {
      Shape row = getCoordinates(emitter, number, rows);
      strips.forEachVector(firstVector, blockVectors, [&](const LaneVector &filters) {
        strips.forEachImageRow(row, {}, [&](const ImageRow &pixels, const Values &none) {
          return strips.forEachChannel(none, [&](SymInt channel, const Values &) {
            addRow(row, pixels, filters, channel, (filters.number - firstVector) * depth);
            return Values();
          });
        });
      });
    });
    strips.forEachVector(firstVector, blockVectors, [&](const LaneVector &filters) {
      emitter.loop(depth, [&](SymInt number) {
        Shape indices =
            getCoordinates(emitter, number, llvm::ArrayRef(problem.weight.sizes).drop_front());
        indices.insert(indices.begin(), filters.getFirst() + filters.lanes.getLane());
        emitEpilogue(emitter, problem, problem.weight.at(indices, filters.lanes),
                     loadTotal((filters.number - firstVector) * depth + number), dtype);
      });
    });
  }

  void addRow(const Shape &row, const ImageRow &pixels, const LaneVector &filters, SymInt channel,
              SymInt firstTotal) {
    const ConvolutionAxis &axis = problem.axes.back();
    // A few taps have too few sums to hide the latency, so neighbouring windows take turns.
    int64_t turns = llvm::divideCeilSigned(emitter.target.vectorRegisters / 4, axis.taps);
    Values sums = strips.forEachStrip(
        0, floorDiv(axis.windows, strips.widths.front()), true, strips.makeZeros(turns * axis.taps),
        [&](const Strip &strip, const Values &carried) {
          Values gradients(strip.width);
          return strips.addProducts(
              pixels, strip, filters, channel, carried, [&](int64_t window, int64_t tap) {
                if (!gradients[window])
                  gradients[window] = readGradient(row, strip.first + window, filters);
                return Strips::Products{{gradients[window], tap * turns + window % turns}};
              });
        });
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      SymInt number = firstTotal + (pixels.tapRow * axis.taps + tap) * problem.channels + channel;
      Value total = loadTotal(number);
      for (Value sum : llvm::ArrayRef(sums).slice(tap * turns, turns))
        total = emitCombine(emitter, Combiner::Sum, dtype, total, sum);
      storeTotal(total, number);
    }
  }

  Value readGradient(Shape pixel, SymInt window, const LaneVector &filters) {
    pixel.push_back(window);
    return strips.read(problem.output, problem.output.at(pixel, filters.getFirst(), filters.lanes));
  }

  KernelEmitter &emitter;
  const ConvolutionProblem &problem;
  DType dtype;
  Strips strips;
  Lanes whole;
  /// The elements of one filter.
  int64_t depth;
  Value totals;
};
} // namespace

Workload codegen::emitDirectWeightGradient(KernelEmitter &emitter,
                                           const ConvolutionProblem &problem) {
  return DirectGradient(emitter, problem).emit();
}
