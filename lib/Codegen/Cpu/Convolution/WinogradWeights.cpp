/// The layout of weights for Winograd's method, and the template that transforms them.
#include "Common/Arithmetic.h"
#include "Cpu/Matmul/FmaTile.h"
#include "Winograd.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

#include <bit>
#include <cmath>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;

/// The attribute is a dictionary, as in `{panel = 64, winograd = 2}`.
static constexpr llvm::StringLiteral axesKey = "winograd", widthKey = "panel";

/// No sum of products of lesser numbers comes near overflowing.
static constexpr float leastExtreme = 1e12;

PackOp WinogradLayout::pack(mlir::ImplicitLocOpBuilder &builder, Value matrices) const {
  TensorType type = getTensorType(matrices);
  llvm::ArrayRef<SymInt> sizes = type.getSizes();
  Shape packed = {sizes[0], ceilDiv(sizes[2], width), countProducts(),
                  floorDiv(sizes[1], countTaps()), width};
  return PackOp::create(builder, type.with(packed), matrices,
                        builder.getDictionaryAttr({{axesKey, builder.getI64IntegerAttr(axes)},
                                                   {widthKey, builder.getI64IntegerAttr(width)}}));
}

std::optional<WinogradLayout> WinogradLayout::of(KernelOp kernel) {
  auto entries = mlir::dyn_cast_if_present<mlir::DictionaryAttr>(kernel.getLayoutAttr());
  auto axes = entries ? entries.getAs<mlir::IntegerAttr>(axesKey) : nullptr;
  auto width = entries ? entries.getAs<mlir::IntegerAttr>(widthKey) : nullptr;
  if (!axes || !width)
    return std::nullopt;
  return WinogradLayout{axes.getInt(), width.getInt()};
}

Values codegen::transformAxes(const Values &values, size_t length,
                              llvm::function_ref<Values(const Values &)> step) {
  if (values.size() == length)
    return step(values);
  llvm::SmallVector<Values> rows;
  for (size_t row = 0; row < length; ++row)
    rows.push_back(step(Values(llvm::ArrayRef(values).slice(row * length, length))));
  size_t side = rows.front().size();
  Values results(side * side);
  for (size_t column = 0; column < side; ++column) {
    Values down = step(llvm::map_to_vector(rows, [&](const Values &row) { return row[column]; }));
    for (size_t row = 0; row < side; ++row)
      results[row * side + column] = down[row];
  }
  return results;
}

Value codegen::addMagnitudes(CodeBuilder &builder, Value greatest, const Values &values) {
  for (Value value : values) {
    Value bits =
        builder.make<mlir::arith::BitcastOp>(CodeBuilder::getTypeLike(value, builder.getI32Type()),
                                             emitMap(builder, MapKind::Abs, DType::F32, {value}));
    greatest = greatest ? emitCombine(builder, Combiner::Max, DType::I32, greatest, bits) : bits;
  }
  return greatest;
}

Value codegen::isExtreme(CodeBuilder &builder, Value greatest) {
  Value moderate = builder.integer(builder.getI32Type(), std::bit_cast<int32_t>(leastExtreme) - 1);
  return emitMap(builder, MapKind::Less, DType::I32,
                 {moderate, emitCombineLanes(builder, Combiner::Max, DType::I32, greatest)});
}

namespace {
/// A work item is one panel. It goes through scratch memory, a few steps of the depth at a time.
class WeightTransform {
public:
  WeightTransform(KernelEmitter &emitter, const WinogradLayout &layout)
      : emitter(emitter), layout(layout), body(emitter.getBody(0)),
        row(emitter.kernel.getInnerVariables()[0]),
        depth(floorDiv(emitter.kernel.getInner()[0], layout.countTaps())),
        whole{countLanes(emitter.target, DType::F32)},
        given{
            emitter.reserveScratch(whole.width * layout.countTaps() * layout.width * sizeof(float)),
            DType::F32, layout.width} {}

  Workload emit() {
    Shape variables = emitter.kernel.getParallelVariables(), counts = emitter.kernel.getParallel();
    SymInt filters = counts.back(), panelSize = layout.countProducts() * depth * layout.width;
    counts.back() = ceilDiv(filters, layout.width);
    emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
      SymInt item = emitter.begin + offset;
      Point point = emitter.locate(item, variables, counts);
      Span columns = getBlock(emitter, variables.back(), filters,
                              point.coordinates[variables.back()], layout.width);
      emitPanel(point, columns,
                emitter.getAddress(emitter.getPointer(emitter.kernel.getPointerCount() - 1),
                                   DType::F32, item * panelSize));
    });
    return {product(counts), product(counts) * panelSize};
  }

private:
  void emitPanel(const Point &point, const Span &columns, Value panel) {
    // The padding is multiplied too, and stray subnormal numbers would be slow.
    emitter.when(columns.count < layout.width, [&] {
      emitter.vectorLoop(whole.width * layout.countTaps() * layout.width, whole.width,
                         [&](SymInt first, Lanes) {
                           emitter.store(emitter.constant(emitter.getF32Type(), 0), given.pointer,
                                         DType::F32, first + whole.getLane(), whole);
                         });
    });
    Value none = emitter.splat(emitter.integer(emitter.getI32Type(), 0), whole.width);
    Values greatest =
        emitter.loop(ceilDiv(depth, whole.width), {none}, [&](SymInt block, const Values &carried) {
          Span steps = getBlock(emitter, SymInt::symbol("step"), depth, block, whole.width);
          copySteps(point, steps, columns);
          SymInt vectors = steps.count * (layout.width / whole.width);
          return emitter.loop(vectors, carried, [&](SymInt vector, const Values &sofar) {
            return Values{addMagnitudes(emitter, sofar[0], transformVector(panel, steps, vector))};
          });
        });
    emitter.when(isExtreme(emitter, greatest[0]), [&] {
      emitter.store(emitter.constant(emitter.getF32Type(), NAN), panel, DType::F32, 0);
    });
  }

  /// PyTorch stores the taps of a step side by side, unless the channels are last.
  void copySteps(const Point &point, const Span &steps, const Span &columns) {
    int64_t taps = layout.countTaps();
    if (isReadDownColumns(emitter, body, row, columns.variable, whole.width))
      return emitMatrixCopy(emitter, body, point,
                            {row, steps.first * taps, steps.count * taps, steps.multiple * taps},
                            columns, given, whole.width);
    auto load = body.back().getOperand(0).getDefiningOp<LoadOp>();
    bool hasChannelsLast =
        load && emitter.getStride(load.getPosition().substitute(row, steps.variable * taps),
                                  steps.variable, whole.width) == SymInt(1);
    emitter.loop(taps, [&](SymInt tap) {
      auto read = [&](Point &at) {
        Point own = at.with(row, at.coordinates.at(steps.variable) * taps + tap);
        return emitter.run(body, own);
      };
      Matrix ofTap = getSubmatrix(emitter, given, tap);
      ofTap.rowStride = taps * layout.width;
      emitMatrixCopy(emitter, read, hasChannelsLast, point, steps, columns, ofTap, whole.width);
    });
  }

  /// Returns the weights as they were given.
  Values transformVector(Value panel, const Span &steps, SymInt vector) {
    SymInt step = emitter.let(floorDiv(vector * whole.width, layout.width));
    SymInt column = emitter.let(vector * whole.width - step * layout.width) + whole.getLane();
    Values taps;
    for (int64_t tap = 0; tap < layout.countTaps(); ++tap)
      taps.push_back(emitter.load(given.pointer, DType::F32,
                                  (step * layout.countTaps() + tap) * layout.width + column,
                                  whole));
    auto apply = [&](MapKind kind, Value lhs, Value rhs) {
      return emitMap(emitter, kind, DType::F32, {lhs, rhs});
    };
    Value half = emitter.constant(emitter.getF32Type(), 0.5);
    Values factors = transformAxes(taps, WinogradLayout::axisTaps, [&](const Values &g) {
      Value ends = apply(MapKind::Add, g[0], g[2]);
      return Values{g[0], apply(MapKind::Mul, apply(MapKind::Add, ends, g[1]), half),
                    apply(MapKind::Mul, apply(MapKind::Sub, ends, g[1]), half), g[2]};
    });
    for (auto [number, factor] : llvm::enumerate(factors))
      emitter.store(factor, panel, DType::F32,
                    (number * depth + steps.first + step) * layout.width + column, whole);
    return taps;
  }

  KernelEmitter &emitter;
  WinogradLayout layout;
  mlir::Block &body;
  SymInt row, depth;
  Lanes whole;
  /// The weights of as many steps as a vector has lanes, with a row for each step and tap.
  Matrix given;
};
} // namespace

Workload codegen::emitWinogradWeights(KernelEmitter &emitter, const WinogradLayout &layout) {
  return WeightTransform(emitter, layout).emit();
}
