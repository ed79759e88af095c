/// Along one axis, four inputs d and three weights g give two results y by way of four products m:
///
///     m0 = (d0 - d2) g0                  y0 = m0 + m1 + m2
///     m1 = (d1 + d2) (g0 + g1 + g2) / 2  y1 = m1 - m2 + m3
///     m2 = (d2 - d1) (g0 - g1 + g2) / 2
///     m3 = (d3 - d1) g2
///
/// Larger tiles would save more, but lose digits and let a NaN reach results outside its windows.
///
/// The differences turn an infinity into NaN, overflow near one, and leave the rounding of a huge
/// input in results that give it no weight. So each call looks at the image, and if that or the
/// weights hold anything extreme, a branch computes the convolution directly.
#include "Winograd.h"

#include "Convolutions.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Control.h"
#include "rushlight/Support/Format.h"

#include "mlir/IR/Builders.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;
using mlir::func::FuncOp;

/// With fewer channels the transforms cost what the products save, and with fewer tiles the larger
/// weights do.
static constexpr int64_t minChannels = 128, minTiles = 16;

/// No sum of products of lesser numbers comes near overflowing.
static constexpr float leastExtreme = 1e12;

bool codegen::suitsWinograd(ConvolutionOp op) {
  auto areOnes = [](llvm::ArrayRef<SymInt> values) { return values.vec() == Shape{1, 1}; };
  auto isSingle = [](Value operand) { return getTensorType(operand).getDType() == DType::F32; };
  if (op.getKind() != ConvolutionKind::Forward || op.getKernelSizes() != Shape{3, 3} ||
      !areOnes(op.getStrides()) || !areOnes(op.getDilations()) || op.getGroups() != 1 ||
      !llvm::all_of(op->getOperands(), isSingle))
    return false;
  llvm::ArrayRef<SymInt> output = op.getType().getSizes();
  SymInt channels = getTensorType(op.getImage()).getSizes().back();
  return llvm::all_of(output.drop_front(), [](SymInt size) { return size.isConstant(); }) &&
         channels.isConstant() && output[0] != 0 &&
         (channels >= minChannels && output[3] >= minChannels && eq(floorMod(channels, 16), 0) &&
          ceilDiv(output[1], 2) * ceilDiv(output[2], 2) >= minTiles)
             .isTrue();
}

namespace {
class Winograd {
public:
  /// `image` is padded, and `kernels` is [1, 9 * channels, filters].
  Winograd(ConvolutionOp direct, Value image, Value kernels, size_t number)
      : builder(direct.getLoc(), direct), direct(direct), image(image), kernels(kernels),
        number(number), sizes(getTensorType(image).getShape()), batch(sizes[0]), channels(sizes[3]),
        filters(direct.getType().getSizes().back()), tileRows(floorDiv(sizes[1] - 1, 2)),
        tileColumns(floorDiv(sizes[2] - 1, 2)) {}

  MatmulOp rewrite(const Target &target) {
    // All sixteen products read a band of the image, so it should stay in the cache.
    int64_t rows = *tileRows.getConstant(), bandRows = rows;
    int64_t rowBytes = *(2 * sizes[2] * channels * 4).getConstant();
    for (int64_t fewer = rows - 1; fewer > 0 && bandRows * rowBytes > target.cacheBytes / 4;
         --fewer)
      if (rows % fewer == 0 && (fewer * tileColumns >= 6 * minTiles).isTrue())
        bandRows = fewer;
    Shape tiles = {batch, rows / bandRows, bandRows, tileColumns};
    Shape matrices = {batch * tiles[1], 16, bandRows * tileColumns};
    auto withColumns = [&](SymInt columns) { return Shape{matrices[0], 16, matrices[2], columns}; };
    Value even = getEvenImage();
    SymInt isModerate = readIsModerate(even);
    Value inputs = reshape(transformImage(even, tiles), withColumns(channels));
    Value weights = broadcast(transformWeights(), {matrices[0], 16, channels, filters});
    auto products = MatmulOp::create(builder, getType(withColumns(filters)), inputs, weights);

    Value whole =
        reshape(transformProducts(keepIfModerate(isModerate, products, even, tiles), tiles),
                {batch, 2 * tileRows, 2 * tileColumns, filters});
    if (isOdd(1) || isOdd(2))
      whole = SliceOp::create(builder, getType({batch, sizes[1] - 2, sizes[2] - 2, filters}), whole,
                              Shape(4, 0), Shape(4, 1));
    direct.replaceAllUsesWith(reshape(whole, direct.getType().getShape()));
    direct.erase();
    return products;
  }

private:
  bool isOdd(size_t axis) const { return floorMod(sizes[axis], 2) != 0; }
  TensorType getType(const Shape &shape) { return direct.getType().with(shape); }
  Value reshape(Value value, const Shape &shape) {
    return ReshapeOp::create(builder, getType(shape), value);
  }
  Value broadcast(Value value, const Shape &shape) {
    return BroadcastOp::create(builder, getType(shape), value);
  }
  Value makeTable(llvm::ArrayRef<float> values, const Shape &shape) {
    return LiteralOp::create(builder, getType(shape),
                             llvm::ArrayRef(reinterpret_cast<const char *>(values.data()),
                                            values.size() * sizeof(float)));
  }

  /// The signs, laid along the two axes from `axis` on, of a tensor like `like`.
  Value makeSigns(llvm::ArrayRef<float> signs, size_t axis, const Shape &like) {
    Shape shape(like.size(), 1);
    shape[axis] = 2;
    shape[axis + 1] = signs.size() / 2;
    return broadcast(makeTable(signs, shape), like);
  }

  /// The last tile of an odd axis reads one pixel further, for a result that is dropped.
  Value getEvenImage() {
    if (!isOdd(1) && !isOdd(2))
      return image;
    TensorType type = getType({batch, 2 * tileRows + 2, 2 * tileColumns + 2, channels});
    auto padding = image.getDefiningOp<InsertOp>();
    if (Value fill = padding ? findPaddingValue(padding) : Value())
      return InsertOp::create(builder, type, broadcast(fill, type.getShape()), padding.getUpdate(),
                              padding.getStarts(), padding.getSteps());
    Value zeros = broadcast(makeTable(0.F, Shape(4, 1)), type.getShape());
    return InsertOp::create(builder, type, zeros, image, Shape(4, 0), Shape(4, 1));
  }

  /// In two steps, so that threads share the first. A NaN is kept.
  Value findGreatestMagnitude(Value tensor, SymInt rows, SymInt columns) {
    Value magnitudes = MapOp::create(builder, MapKind::Abs, reshape(tensor, {rows, columns}));
    Value byRow = ReduceOp::create(builder, getType({rows}), Combiner::Max, magnitudes, 1);
    return ReduceOp::create(builder, getType({}), Combiner::Max, byRow, 0);
  }

  /// A symbol that is 1 if neither the image nor the weights are extreme.
  SymInt readIsModerate(Value even) {
    Shape own = getTensorType(even).getShape();
    Value ofImage = findGreatestMagnitude(even, batch * own[1], own[2] * channels);
    Value ofWeights = findGreatestMagnitude(kernels, 9 * channels, filters);
    Value greatest = MapOp::create(builder, MapKind::Max, {ofImage, ofWeights});
    Value isModerate =
        MapOp::create(builder, MapKind::Less, {greatest, makeTable(leastExtreme, {})});
    SymInt symbol = SymInt::symbol(format("moderate{}", number), 0, 1);
    ReadOp::create(builder, symbol,
                   CastOp::create(builder, getType({}).with(DType::I64), isModerate));
    return symbol;
  }

  /// Adds a function for a branch, with what `fill` makes of the inputs as its result.
  FuncOp addBody(llvm::StringRef role, mlir::ValueRange inputs,
                 llvm::function_ref<Value(mlir::ValueRange)> fill) {
    auto caller = direct->getParentOfType<FuncOp>();
    mlir::OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointAfter(caller);
    auto body =
        FuncOp::create(builder, format("<{} {} {}>", caller.getName().str(), role.str(), number),
                       builder.getFunctionType(inputs.getTypes(), inputs[0].getType()));
    body.setPrivate();
    builder.setInsertionPointToStart(body.addEntryBlock());
    mlir::func::ReturnOp::create(builder, fill(body.getArguments()));
    return body;
  }

  /// The products, or else ones that give the results of the direct convolution.
  Value keepIfModerate(SymInt isModerate, Value products, Value even, const Shape &tiles) {
    // The weights are read as they were given, which takes no more memory than their mapping.
    llvm::SmallVector<mlir::Operation *> views;
    Value source = kernels;
    for (; isView(source.getDefiningOp()); source = views.back()->getOperand(0))
      views.push_back(source.getDefiningOp());
    std::array inputs = {products, even, source};
    FuncOp keep = addBody("winograd", inputs, [](mlir::ValueRange own) { return own[0]; });
    FuncOp replace = addBody("direct", inputs, [&](mlir::ValueRange own) {
      Value weights = own[2];
      for (mlir::Operation *view : llvm::reverse(views)) {
        mlir::Operation *copy = builder.clone(*view);
        copy->setOperand(0, std::exchange(weights, copy->getResult(0)));
      }
      return reshape(convolveIntoCorners(own[1], weights, tiles),
                     getTensorType(products).getShape());
    });
    return BranchOp::create(builder, products.getType(), isModerate, keep.getName(),
                            replace.getName(), inputs, Shape())
        .getResult(0);
  }

  /// Each corner of the 4x4 products is added to one result of its tile, and to no other.
  Value convolveIntoCorners(Value even, Value weights, const Shape &tiles) {
    Shape own = getRowMajorStrides(getTensorType(even).getShape());
    SymInt down = own[1], across = own[2], count = product(tiles), bands = tiles[0] * tiles[1];
    Value windows = StridedOp::create(
        builder, getType({tiles[0], tiles[1], 2, 2, tiles[2], tiles[3], 3, 3 * channels}), even,
        SymInt(0), Shape{own[0], 2 * tiles[2] * down, down, across, 2 * down, 2 * across, down, 1});
    Value results = MatmulOp::create(builder, getType({4 * count, filters}),
                                     reshape(windows, {4 * count, 9 * channels}),
                                     reshape(weights, {9 * channels, filters}));
    SymInt length = tiles[2] * tiles[3] * filters;
    Value zeros = broadcast(reshape(ConstantOp::create(builder, getType({}), 0), Shape(4, 1)),
                            {bands, 4, 4, length});
    return InsertOp::create(builder, zeros.getType(), zeros,
                            reshape(results, {bands, 2, 2, length}), Shape(4, 0),
                            Shape{1, 3, 3, 1});
  }

  /// Product 2a + b takes input 2a + b and input 2 - a. The matmul computes these as it copies its
  /// left operand, so they never reach memory.
  Value transformImage(Value even, const Shape &tiles) {
    Shape own = getRowMajorStrides(getTensorType(even).getShape());
    SymInt down = own[1], across = own[2];
    Shape shape = {tiles[0], tiles[1], 2, 2, 2, 2, tiles[2], tiles[3], channels};
    auto read = [&](bool isOtherRow, bool isOtherColumn) -> Value {
      return StridedOp::create(builder, getType(shape), even,
                               2 * (down * isOtherRow + across * isOtherColumn),
                               Shape{own[0], 2 * tiles[2] * down, isOtherRow ? -down : 2 * down,
                                     isOtherRow ? 0 : down, isOtherColumn ? -across : 2 * across,
                                     isOtherColumn ? 0 : across, 2 * down, 2 * across, 1});
    };
    auto map = [&](MapKind kind, Value lhs, Value rhs) -> Value {
      auto op = MapOp::create(builder, kind, {lhs, rhs});
      op->setDiscardableAttr(recomputedAttrName, builder.getUnitAttr());
      return op;
    };
    auto combine = [&](Value first, Value other, Value signs) {
      return map(MapKind::Add, first, map(MapKind::Mul, other, signs));
    };
    Value rowSigns = makeSigns({-1, 1, -1, -1}, 2, shape);
    Value columnSigns = makeSigns({-1, 1, -1, -1}, 4, shape);
    std::array<Value, 2> rows;
    for (bool isOtherRow : {false, true}) {
      Value first = read(isOtherRow, false);
      rows[isOtherRow] = combine(first, read(isOtherRow, true), columnSigns);
    }
    return combine(rows[0], rows[1], rowSigns);
  }

  Value transformWeights() {
    constexpr std::array<std::array<float, 3>, 4> along = {
        {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}};
    llvm::SmallVector<float> factors;
    for (int product = 0; product < 16; ++product)
      for (int tap = 0; tap < 9; ++tap)
        factors.push_back(along[product / 4][tap / 3] * along[product % 4][tap % 3]);
    Value table = makeTable(factors, {16, 9});
    Value mixed = MatmulOp::create(builder, getType({16, channels * filters}), table,
                                   reshape(kernels, {9, channels * filters}));
    return reshape(mixed, {1, 16, channels, filters});
  }

  /// Result a takes products a, a + 1 and a + 2, and subtracts the second if a is 1.
  Value transformProducts(Value products, const Shape &tiles) {
    SymInt across = tiles[2] * tiles[3] * filters, down = 4 * across;
    Shape shape = {tiles[0] * tiles[1], tiles[2], 2, 1, tiles[3], 2, 1, filters};
    Shape strides = {4 * down, tiles[3] * filters, down, 0, filters, across, 0, 1};
    auto sumThree = [&](size_t axis, llvm::function_ref<Value(int)> getTerm) -> Value {
      Value first = getTerm(0), second = getTerm(1), third = getTerm(2);
      second = MapOp::create(builder, MapKind::Mul, {second, makeSigns({1, -1}, axis, shape)});
      Value sum = MapOp::create(builder, MapKind::Add, {first, second});
      return MapOp::create(builder, MapKind::Add, {sum, third});
    };
    return sumThree(2, [&](int row) {
      return sumThree(5, [&](int column) -> Value {
        return StridedOp::create(builder, getType(shape), products, row * down + column * across,
                                 strides);
      });
    });
  }

  mlir::ImplicitLocOpBuilder builder;
  ConvolutionOp direct;
  Value image, kernels;
  size_t number;
  Shape sizes;
  SymInt batch, channels, filters, tileRows, tileColumns;
};
} // namespace

MatmulOp codegen::rewriteAsWinograd(ConvolutionOp op, size_t number, const Target &target) {
  ConvolutionExpander expander(op, chooseCopies(op));
  Value image = expander.getPaddedImage();
  mlir::ImplicitLocOpBuilder builder(op.getLoc(), op);
  Value kernels = PermuteOp::create(builder, expander.getWeightMatrices(), {0, 2, 1});
  return Winograd(op, image, kernels, number).rewrite(target);
}
