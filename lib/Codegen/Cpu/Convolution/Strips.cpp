#include "Strips.h"

#include "Common/Arithmetic.h"
#include "Cpu/Matmul/FmaTile.h"
#include "Cpu/Schedules.h"
#include "rushlight/Support/Format.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <map>

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

std::optional<LaneUse> codegen::chooseLaneUse(ConvolutionKind kind, int64_t groups,
                                              int64_t channels, int64_t filters, int64_t lanes) {
  if (groups > 1 && filters < lanes && lanes % filters == 0 && channels <= 2 * filters)
    return LaneUse::Groups;
  if (kind == ConvolutionKind::Forward && groups == 1 && 4 * filters <= lanes &&
      channels % lanes == 0)
    return LaneUse::Channels;
  if (groups == 1 ? filters > 1 : filters % lanes == 0)
    return LaneUse::Filters;
  return std::nullopt;
}

static llvm::SmallVector<int64_t> chooseWidths(const ConvolutionAxis &axis, int64_t windowSums,
                                               const Target &target) {
  // Each sum takes a register, and up to one more for a tap.
  int64_t fitting = (target.vectorRegisters - 1) / (2 * windowSums);
  // Eight sums hide the latency of a multiply-add.
  int64_t usual = std::min<int64_t>(8, fitting);
  std::optional<int64_t> windows = axis.windows.getConstant();
  if (!windows)
    return {usual, 3, 1};
  // A wider strip loads fewer pixels twice, which only a wide kernel repays the code for.
  int64_t most = axis.taps > 3 ? fitting : std::min(usual + 2, fitting);
  if (*windows <= most)
    return {std::max<int64_t>(*windows, 1)};
  for (int64_t width = most; width >= usual - 1; --width)
    if (*windows % width == 0)
      return {width};
  return {usual, *windows % usual};
}

static int64_t countLaneAxis(const ConvolutionProblem &problem, LaneUse use) {
  return use == LaneUse::Channels ? problem.channels : problem.groups * problem.filters;
}

Strips::Strips(KernelEmitter &emitter, const ConvolutionProblem &problem, DType dtype)
    : lanes(countLanes(emitter.target, dtype)),
      use(*chooseLaneUse(problem.kind, problem.groups, problem.channels, problem.filters, lanes)),
      allVectors(llvm::divideCeilSigned(countLaneAxis(problem, use), lanes)),
      widths(chooseWidths(problem.axes.back(), use == LaneUse::Channels ? problem.filters : 1,
                          emitter.target)),
      emitter(emitter), problem(problem), dtype(dtype) {}

Values Strips::makeZeros(int64_t count) const {
  Values zeros(count, emitter.splat(emitIdentity(emitter, Combiner::Sum, dtype), lanes));
  return zeros;
}

void Strips::forEachVector(SymInt first, int64_t count,
                           llvm::function_ref<void(const LaneVector &)> visit) const {
  int64_t all = countLaneAxis(problem, use), whole = all / lanes;
  emitter.loop(whole % count == 0 && all % lanes == 0 ? count : min(whole - first, count),
               [&](SymInt offset) { visit({emitter.let(first + offset, whole - 1), {lanes}}); });
  if (all % lanes != 0)
    emitter.when(first + count > whole, [&] { visit({whole, {lanes, all % lanes}}); });
}

Values Strips::forEachStrip(SymInt first, SymInt count, SymBool endsRow, Values values,
                            llvm::function_ref<Values(const Strip &, const Values &)> visit) const {
  SymInt windows = problem.axes.back().windows;
  auto visitRun = [&](SymInt start, SymInt length, int64_t width, const Values &initial) {
    return emitter.loop(length, initial, [&](SymInt offset, const Values &carried) {
      SymInt place = start + offset * width;
      return visit({emitter.let(place, place.getRange().max), width}, carried);
    });
  };
  values = visitRun(first * widths.front(), count, widths.front(), values);
  SymInt rest = floorMod(windows, widths.front());
  for (int64_t width : llvm::drop_begin(widths)) {
    SymInt length = floorDiv(rest, width);
    values = updateIf(emitter, endsRow, values,
                      [&] { return visitRun(windows - rest, length, width, values); });
    rest = emitter.let(rest - length * width, width - 1);
  }
  return values;
}

Values
Strips::forEachImageRow(const Shape &windows, const Values &values,
                        llvm::function_ref<Values(const ImageRow &, const Values &)> visit) const {
  std::function<Values(const ImageRow &, const Values &)> descend = [&](const ImageRow &row,
                                                                        const Values &initial) {
    size_t number = row.indices.size() - 1;
    if (number + 1 == problem.axes.size())
      return visit(row, initial);
    const ConvolutionAxis &axis = problem.axes[number];
    SymInt top = axis.getPixel(windows[number + 1], 0);
    SymInt first = emitter.let(max(ceilDiv(-top, axis.dilation), 0));
    SymInt end = min(ceilDiv(axis.pixels - top, axis.dilation), axis.taps);
    return emitter.loop(end - first, initial, [&](SymInt offset, const Values &carried) {
      ImageRow next = {row.indices, row.tapRow * axis.taps + first + offset};
      next.indices.push_back(emitter.let(top + (first + offset) * axis.dilation, axis.pixels - 1));
      return descend(next, carried);
    });
  };
  return descend({{windows.front()}, 0}, values);
}

Values Strips::forEachChannel(Values values,
                              llvm::function_ref<Values(SymInt, const Values &)> visit) const {
  if (use != LaneUse::Groups)
    return emitter.loop(use == LaneUse::Filters ? problem.channels : 1, values, visit);
  // A shuffle has to know its channel.
  for (int64_t channel = 0; channel < problem.channels; ++channel)
    values = visit(channel, values);
  return values;
}

Values
Strips::addProducts(const ImageRow &row, const Strip &strip, const LaneVector &vector,
                    SymInt channel, Values sums,
                    llvm::function_ref<Products(int64_t window, int64_t tap)> getProducts) const {
  struct Meeting {
    int64_t window, tap;
  };
  const ConvolutionAxis &axis = problem.axes.back();
  std::map<int64_t, llvm::SmallVector<Meeting>> columns;
  for (int64_t window = 0; window < strip.width; ++window)
    for (int64_t tap = 0; tap < axis.taps; ++tap)
      columns[window * axis.stride + tap * axis.dilation].push_back({window, tap});
  int64_t last = columns.rbegin()->first;
  for (const auto &[column, meetings] : columns) {
    Products products;
    for (auto [window, tap] : meetings)
      products.append(getProducts(window, tap));
    Shape pixel = row.indices;
    pixel.push_back(axis.getPixel(strip.first, 0) + column);
    // All the windows lie within the padded image, so only their outer columns can be padding.
    SymBool isInside = (column >= axis.before ? SymBool(true) : pixel.back() >= 0) &&
                       (column + axis.after <= last ? SymBool(true) : pixel.back() < axis.pixels);
    sums = updateIf(emitter, isInside, sums, [&] {
      Values next = sums;
      Value value = readPixel(pixel, vector, channel);
      for (auto [factor, sum] : products)
        next[sum] = emitMultiplyAdd(emitter, dtype, value, factor, next[sum]);
      return next;
    });
  }
  return sums;
}

Value Strips::read(const ConvolutionTensor &operand, Point point) const {
  DType yielded = core::getTensorType(operand.body->back().getOperand(0)).getDType();
  return emitter.splat(emitCast(emitter, emitter.run(*operand.body, point), yielded, dtype),
                       point.lanes.width);
}

Workload Strips::emitSchedule(int64_t blockVectors, llvm::function_ref<SymInt()> emit) const {
  constexpr std::array uses = {"groups", "filters", "channels"};
  std::string description = format("direct lanes={} strip={} block={}", uses[size_t(use)],
                                   rushlight::join(widths, "+"), blockVectors * lanes);
  SymInt products = product(problem.output.sizes) * problem.countTaps() * problem.channels;
  SymInt cycles = ceilDiv(products + product(problem.getResult().sizes) *
                                         KernelEmitter::estimateCycles(*problem.getResult().body),
                          lanes);
  return emitScheduleCases(
      emitter, ScheduleCase{true, description, [&] { return Workload{emit(), cycles}; }});
}

/// Gives each lane the channel that it multiplies.
Value Strips::readPixel(const Shape &pixel, const LaneVector &vector, SymInt channel) const {
  const ConvolutionTensor &image = problem.image;
  if (use == LaneUse::Filters) {
    SymInt group = problem.groups == 1 ? 0 : floorDiv(vector.getFirst(), problem.filters);
    return emitter.splat(read(image, image.at(pixel, group * problem.channels + channel, {})),
                         lanes);
  }
  if (use == LaneUse::Channels || (problem.filters == 1 && problem.channels == 1))
    return read(image, image.at(pixel, vector.getFirst(), vector.lanes));
  Lanes own{lanes / problem.filters * problem.channels,
            floorDiv(vector.lanes.count, problem.filters) * problem.channels};
  Value all = read(image, image.at(pixel, vector.number * own.width, own));
  llvm::SmallVector<int64_t> picks;
  for (int64_t lane = 0; lane < lanes; ++lane)
    picks.push_back(lane / problem.filters * problem.channels + *channel.getConstant());
  return emitter.make<mlir::vector::ShuffleOp>(all, all, picks);
}
