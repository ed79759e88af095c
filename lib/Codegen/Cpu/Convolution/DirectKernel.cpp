/// The template for a direct convolution. A work item is a stretch of one row of the output, for a
/// block of filters.
#include "Common/Arithmetic.h"
#include "Strips.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

namespace {
class DirectKernel {
public:
  DirectKernel(KernelEmitter &emitter, const ConvolutionProblem &problem)
      : emitter(emitter), problem(problem), dtype(problem.packedType),
        strips(emitter, problem, dtype), blockVectors(chooseBlockVectors()) {}

  Workload emit() {
    return strips.emitSchedule(blockVectors, [&] { return emitItems(); });
  }

private:
  /// A large image is read in the order of memory. In a small one, blocks of filters keep their
  /// weights and rows in the first-level cache.
  int64_t chooseBlockVectors() const {
    constexpr int64_t maxSmallPixels = 1024, fewVectors = 4;
    SymInt pixels = product(llvm::ArrayRef(problem.output.sizes).drop_front().drop_back());
    bool hasBlocks = strips.use != LaneUse::Channels && (pixels <= maxSmallPixels).isTrue();
    return hasBlocks ? std::min(fewVectors, strips.allVectors) : strips.allVectors;
  }

  SymInt emitItems() {
    constexpr int64_t itemStrips = 32;
    SymInt rowStrips = floorDiv(problem.axes.back().windows, strips.widths.front());
    SymInt stretches = max(ceilDiv(rowStrips, itemStrips), 1);
    Shape counts = problem.output.sizes;
    counts.pop_back();
    counts.back() = stretches;
    counts.insert(counts.begin() + 1, ceilDiv(strips.allVectors, blockVectors));
    emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
      Shape row = getCoordinates(emitter, emitter.begin + offset, counts);
      SymInt block = row[1], stretch = row.back(), first = stretch * itemStrips;
      row.erase(row.begin() + 1);
      row.pop_back();
      strips.forEachStrip(first, min(rowStrips - first, itemStrips), eq(stretch, stretches - 1), {},
                          [&](const Strip &strip, const Values &) {
                            if (strips.use == LaneUse::Channels)
                              emitDotProducts(row, strip);
                            else
                              emitBlock(row, strip, block);
                            return Values();
                          });
    });
    return product(counts);
  }

  void emitBlock(const Shape &row, const Strip &strip, SymInt block) {
    strips.forEachVector(block * blockVectors, blockVectors, [&](const LaneVector &filters) {
      Values sums = addVector(row, strip, filters, strips.makeZeros(strip.width));
      for (auto [window, sum] : llvm::enumerate(sums)) {
        Shape pixel = row;
        pixel.push_back(strip.first + window);
        emitEpilogue(emitter, problem, problem.output.at(pixel, filters.getFirst(), filters.lanes),
                     sum, dtype);
      }
    });
  }

  /// The totals go through scratch memory, so that the epilogue is compiled only once.
  void emitDotProducts(const Shape &row, const Strip &strip) {
    int64_t count = strip.width * problem.filters;
    Values sums = emitter.loop(strips.allVectors, strips.makeZeros(count),
                               [&](SymInt number, const Values &carried) {
                                 return addVector(row, strip, {number, {strips.lanes}}, carried);
                               });
    Value totals = emitter.reserveScratch(count * getByteSize(dtype));
    for (auto [number, sum] : llvm::enumerate(sums))
      emitter.store(emitCombineLanes(emitter, Combiner::Sum, dtype, sum), totals, dtype, number);
    emitter.loop(strip.width, [&](SymInt window) {
      Shape pixel = row;
      pixel.push_back(strip.first + window);
      emitter.loop(problem.filters, [&](SymInt filter) {
        emitEpilogue(emitter, problem, problem.output.at(pixel, filter, {}),
                     emitter.load(totals, dtype, window * problem.filters + filter), dtype);
      });
    });
  }

  Values addVector(const Shape &row, const Strip &strip, const LaneVector &vector,
                   const Values &sums) {
    return strips.forEachImageRow(row, sums, [&](const ImageRow &pixels, const Values &ofRows) {
      return strips.forEachChannel(ofRows, [&](SymInt channel, const Values &ofChannels) {
        if (strips.use == LaneUse::Filters && problem.groups == 1)
          prefetchLowerRow(pixels, strip, channel);
        return addRow(pixels, strip, vector, channel, ofChannels);
      });
    });
  }

  /// A first layer's image is seldom in the cache, and its planes are read at too many places at
  /// once for the CPU to foresee.
  void prefetchLowerRow(const ImageRow &pixels, const Strip &strip, SymInt channel) {
    constexpr int64_t windowsAhead = 2;
    auto load = problem.image.body->back().getOperand(0).getDefiningOp<core::LoadOp>();
    if (!load || !load.getIndices().empty() || problem.axes.size() < 2)
      return;
    Shape pixel = pixels.indices;
    pixel.back() = pixel.back() + windowsAhead * problem.axes.end()[-2].stride;
    pixel.push_back(problem.axes.back().getPixel(strip.first, 0));
    SymInt position = emitter.place(load.getPosition(), problem.image.at(pixel, channel, {}));
    emitter.prefetch(emitter.getAddress(emitter.getPointer(load.getPointer()), dtype, position), 2);
  }

  Values addRow(const ImageRow &pixels, const Strip &strip, const LaneVector &vector,
                SymInt channel, const Values &sums) {
    int64_t taps = problem.axes.back().taps, windowSums = int64_t(sums.size()) / strip.width;
    // Each weight is loaded just before its first product, which keeps few in registers at a time.
    Values weights(taps * windowSums);
    return strips.addProducts(
        pixels, strip, vector, channel, sums, [&](int64_t window, int64_t tap) {
          Strips::Products products;
          for (int64_t filter = 0; filter < windowSums; ++filter) {
            Value &weight = weights[tap * windowSums + filter];
            if (!weight)
              weight = loadWeight(vector, filter, pixels.tapRow * taps + tap, channel);
            products.push_back({weight, window * windowSums + filter});
          }
          return products;
        });
  }

  Value loadWeight(const LaneVector &vector, int64_t filter, SymInt tap, SymInt channel) {
    Lanes whole{strips.lanes};
    SymInt row = strips.use == LaneUse::Channels ? filter * problem.countTaps() + tap
                                                 : tap * problem.channels + channel;
    return emitter.load(
        problem.packed, dtype,
        (vector.number * problem.packedSizes[1] + row) * whole.width + whole.getLane(), whole);
  }

  KernelEmitter &emitter;
  const ConvolutionProblem &problem;
  DType dtype;
  Strips strips;
  int64_t blockVectors;
};
} // namespace

Workload codegen::emitDirect(KernelEmitter &emitter, const ConvolutionProblem &problem) {
  return DirectKernel(emitter, problem).emit();
}
