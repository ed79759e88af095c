#include "Depthwise.h"

#include "Common/Arithmetic.h"
#include "Cpu/Schedules.h"
#include "Strips.h"
#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

/// The vectors of filters in a block, where not all are taken at once.
static constexpr int64_t blockVectors = 4;

/// Roughly what all the products and the epilogue take.
static SymInt estimateCycles(const ConvolutionProblem &problem, int64_t lanes) {
  auto countVectors = [&](const ConvolutionTensor &tensor) {
    return ceilDiv(product(tensor.sizes), lanes);
  };
  return countVectors(problem.output) * problem.countTaps() * problem.channels +
         countVectors(problem.getResult()) *
             KernelEmitter::estimateCycles(*problem.getResult().body);
}

static Workload emitSchedule(KernelEmitter &emitter, const Strips &strips, int64_t vectors,
                             const std::function<Workload()> &emit) {
  std::string description =
      format("depthwise strip={}x{} block={}", rushlight::join(strips.widths, "+"), strips.lanes,
             vectors * strips.lanes);
  return emitScheduleCases(emitter, ScheduleCase{true, description, emit});
}

namespace {
/// A work item is a stretch of one row of the output, for a block of filters.
class Forward {
public:
  Forward(KernelEmitter &emitter, const ConvolutionProblem &problem)
      : emitter(emitter), problem(problem), strips(emitter, problem, problem.packedType),
        allVectors(llvm::divideCeilSigned(problem.groups * problem.filters, strips.lanes)),
        vectors(chooseBlockVectors()) {}

  Workload emit() {
    return emitSchedule(emitter, strips, vectors, [&] { return emitItems(); });
  }

private:
  /// A large image is read in the order of memory. In a small one, blocks of filters keep their
  /// weights and rows in the first-level cache.
  int64_t chooseBlockVectors() const {
    constexpr int64_t maxSmallPixels = 1024;
    SymInt pixels = product(llvm::ArrayRef(problem.output.sizes).drop_front().drop_back());
    return (pixels <= maxSmallPixels).isTrue() ? std::min(blockVectors, allVectors) : allVectors;
  }

  Workload emitItems() {
    constexpr int64_t itemStrips = 32;
    SymInt rowStrips = floorDiv(problem.axes.back().windows, strips.widths.front());
    SymInt stretches = max(ceilDiv(rowStrips, itemStrips), 1);
    Shape counts = problem.output.sizes;
    counts.pop_back();
    counts.back() = stretches;
    counts.insert(counts.begin() + 1, ceilDiv(allVectors, vectors));
    emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
      Shape row = getCoordinates(emitter, emitter.begin + offset, counts);
      SymInt block = row[1], stretch = row.back(), first = stretch * itemStrips;
      row.erase(row.begin() + 1);
      row.pop_back();
      strips.forEachStrip(first, min(rowStrips - first, itemStrips), eq(stretch, stretches - 1), {},
                          [&](const Strip &strip, const Values &) {
                            strips.forEachVector(block * vectors, vectors,
                                                 [&](const FilterVector &filters) {
                                                   emitStrip(row, strip, filters);
                                                 });
                            return Values();
                          });
    });
    return {product(counts), estimateCycles(problem, strips.lanes)};
  }

  void emitStrip(const Shape &row, const Strip &strip, const FilterVector &filters) {
    Values sums = strips.forEachImageRow(
        row, strips.makeZeros(strip.width), [&](const ImageRow &pixels, Values carried) {
          for (int64_t channel = 0; channel < problem.channels; ++channel)
            carried = addRow(pixels, strip, filters, channel, carried);
          return carried;
        });
    for (auto [window, sum] : llvm::enumerate(sums)) {
      Shape pixel = row;
      pixel.push_back(strip.first + window);
      emitEpilogue(emitter, problem, problem.output.at(pixel, filters.getFirst(), filters.lanes),
                   sum, problem.packedType);
    }
  }

  Values addRow(const ImageRow &pixels, const Strip &strip, const FilterVector &filters,
                int64_t channel, const Values &sums) {
    int64_t taps = problem.axes.back().taps;
    Values weights(taps);
    auto getWeight = [&](int64_t, int64_t tap) {
      Lanes whole{strips.lanes};
      SymInt number = filters.number * problem.countTaps() + pixels.tapRow * taps + tap;
      SymInt position = (number * problem.channels + channel) * whole.width + whole.getLane();
      if (!weights[tap])
        weights[tap] = emitter.load(problem.packed, problem.packedType, position, whole);
      return weights[tap];
    };
    return strips.addProducts(pixels, strip, filters, channel, sums,
                              {getWeight, [](int64_t window, int64_t) { return window; }});
  }

  KernelEmitter &emitter;
  const ConvolutionProblem &problem;
  Strips strips;
  int64_t allVectors, vectors;
};

/// A work item is a block of filters. The sums over each row of the image are made in registers,
/// and added up in scratch memory.
class WeightGradient {
public:
  WeightGradient(KernelEmitter &emitter, const ConvolutionProblem &problem)
      : emitter(emitter), problem(problem), dtype(problem.sumType), strips(emitter, problem, dtype),
        depth(problem.countTaps() * problem.channels),
        totals(emitter.reserveScratch(blockVectors * depth * strips.lanes * getByteSize(dtype))) {}

  Workload emit() {
    return emitSchedule(emitter, strips, blockVectors, [&] {
      emitter.loop(emitter.end - emitter.begin,
                   [&](SymInt offset) { emitBlock((emitter.begin + offset) * blockVectors); });
      return Workload{ceilDiv(problem.groups * problem.filters, blockVectors * strips.lanes),
                      estimateCycles(problem, strips.lanes)};
    });
  }

private:
  Value loadTotal(SymInt number) {
    Lanes whole{strips.lanes};
    return emitter.load(totals, dtype, number * whole.width + whole.getLane(), whole);
  }

  void storeTotal(Value total, SymInt number) {
    Lanes whole{strips.lanes};
    emitter.store(total, totals, dtype, number * whole.width + whole.getLane(), whole);
  }

  void emitBlock(SymInt firstVector) {
    emitter.loop(blockVectors * depth,
                 [&](SymInt number) { storeTotal(strips.makeZeros(1).front(), number); });
    Shape rows = llvm::ArrayRef(problem.output.sizes).drop_back(2);
    emitter.loop(product(rows), [&](SymInt number) {
      Shape row = getCoordinates(emitter, number, rows);
      strips.forEachVector(firstVector, blockVectors, [&](const FilterVector &filters) {
        strips.forEachImageRow(row, {}, [&](const ImageRow &pixels, const Values &) {
          for (int64_t channel = 0; channel < problem.channels; ++channel)
            addRow(row, pixels, filters, channel, (filters.number - firstVector) * depth);
          return Values();
        });
      });
    });
    strips.forEachVector(firstVector, blockVectors, [&](const FilterVector &filters) {
      emitter.loop(depth, [&](SymInt number) {
        Shape indices =
            getCoordinates(emitter, number, llvm::ArrayRef(problem.weight.sizes).drop_front());
        indices.insert(indices.begin(), filters.getFirst() + filters.lanes.getLane());
        emitEpilogue(emitter, problem, problem.weight.at(indices, filters.lanes),
                     loadTotal((filters.number - firstVector) * depth + number), dtype);
      });
    });
  }

  void addRow(const Shape &row, const ImageRow &pixels, const FilterVector &filters,
              int64_t channel, SymInt firstTotal) {
    const ConvolutionAxis &axis = problem.axes.back();
    // A few taps have too few sums to hide the latency, so neighbouring windows take turns.
    int64_t turns = axis.taps <= 4 ? 2 : 1;
    Values sums = strips.forEachStrip(
        0, floorDiv(axis.windows, strips.widths.front()), true, strips.makeZeros(turns * axis.taps),
        [&](const Strip &strip, const Values &carried) {
          Values gradients(strip.width);
          auto getGradient = [&](int64_t window, int64_t) {
            Shape pixel = row;
            pixel.push_back(strip.first + window);
            if (!gradients[window])
              gradients[window] = strips.read(
                  problem.output, problem.output.at(pixel, filters.getFirst(), filters.lanes));
            return gradients[window];
          };
          auto getSum = [&](int64_t window, int64_t tap) { return tap * turns + window % turns; };
          return strips.addProducts(pixels, strip, filters, channel, carried,
                                    {getGradient, getSum});
        });
    for (int64_t tap = 0; tap < axis.taps; ++tap) {
      SymInt number = firstTotal + (pixels.tapRow * axis.taps + tap) * problem.channels + channel;
      Value total = loadTotal(number);
      for (Value sum : llvm::ArrayRef(sums).slice(tap * turns, turns))
        total = emitCombine(emitter, Combiner::Sum, dtype, total, sum);
      storeTotal(total, number);
    }
  }

  KernelEmitter &emitter;
  const ConvolutionProblem &problem;
  DType dtype;
  Strips strips;
  /// The elements of one filter.
  int64_t depth;
  Value totals;
};
} // namespace

Workload codegen::emitDepthwise(KernelEmitter &emitter, const ConvolutionProblem &problem) {
  return Forward(emitter, problem).emit();
}

Workload codegen::emitDepthwiseWeightGradient(KernelEmitter &emitter,
                                              const ConvolutionProblem &problem) {
  return WeightGradient(emitter, problem).emit();
}
