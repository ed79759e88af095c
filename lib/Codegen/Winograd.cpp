/// Along one axis, four inputs d and three weights g give two results y by way of four products m:
///
///     m0 = (d0 - d2) g0                  y0 = m0 + m1 + m2
///     m1 = (d1 + d2) (g0 + g1 + g2) / 2  y1 = m1 - m2 + m3
///     m2 = (d2 - d1) (g0 - g1 + g2) / 2
///     m3 = (d3 - d1) g2
///
/// Larger tiles would save more, but lose digits and let a NaN reach results outside its windows.
#include "Winograd.h"

#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Indexing.h"

#include "mlir/IR/Builders.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;

/// With fewer channels the transforms cost what the products save, and with fewer tiles the larger
/// weights do.
static constexpr int64_t minChannels = 128, minTiles = 16;

/// The image [batch, height, width, channels] whose 3x3 windows are the rows of `patches`, or null.
static Value findImage(Value patches) {
  llvm::ArrayRef<SymInt> sizes = getTensorType(patches).getSizes();
  Value image = patches;
  while (isView(image.getDefiningOp()) && !image.getDefiningOp<StridedOp>())
    image = image.getDefiningOp()->getOperand(0);
  auto windows = image.getDefiningOp<StridedOp>();
  if (!windows || windows.getInput().getType().getRank() != 4)
    return {};
  image = windows.getInput();
  llvm::ArrayRef<SymInt> own = getTensorType(image).getSizes();
  if (!llvm::all_of(own.drop_front(), [](SymInt size) { return size.isConstant(); }))
    return {};
  Shape split = {own[0], own[1] - 2, own[2] - 2, 3, 3, own[3]};
  if (product(split) != product(sizes.vec()) || sizes.back() != 9 * own[3] ||
      product(sizes.drop_back(2).vec()) != 1)
    return {};
  Indices at = getVariables("i", split);
  return findElement(patches, reshapeIndices(at, split, sizes)) ==
                 findElement(image, {at[0], at[1] + at[3], at[2] + at[4], at[5]})
             ? image
             : Value();
}

namespace {
class Winograd {
public:
  Winograd(MatmulOp direct, Value image)
      : builder(direct.getLoc(), direct), direct(direct), image(image),
        sizes(getTensorType(image).getShape()), batch(sizes[0]), channels(sizes[3]),
        filters(direct.getType().getSizes().back()), tileRows(floorDiv(sizes[1] - 1, 2)),
        tileColumns(floorDiv(sizes[2] - 1, 2)) {}

  bool gains() const {
    return (channels >= minChannels && filters >= minChannels &&
            tileRows * tileColumns >= minTiles && eq(floorMod(channels, 16), 0))
        .isTrue();
  }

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
    Value inputs = reshape(transformImage(tiles), withColumns(channels));
    Value weights = broadcast(transformWeights(), {matrices[0], 16, channels, filters});
    auto products =
        MatmulOp::create(builder, getType(withColumns(filters)), inputs, weights, false);

    Value whole = reshape(transformProducts(products, tiles),
                          {batch, 2 * tileRows, 2 * tileColumns, filters});
    if (isOdd(1) || isOdd(2))
      whole = SliceOp::create(builder, getType({batch, sizes[1] - 2, sizes[2] - 2, filters}), whole,
                              Shape(4, 0), Shape(4, 1));
    direct.replaceAllUsesWith(reshape(whole, direct.getType().getShape()));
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

  /// Product 2a + b takes input 2a + b and input 2 - a. The matmul computes these as it copies its
  /// left operand, so they never reach memory.
  Value transformImage(const Shape &tiles) {
    Value even = getEvenImage();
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
                                   reshape(direct.getRhs(), {9, channels * filters}), false);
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
  MatmulOp direct;
  Value image;
  Shape sizes;
  SymInt batch, channels, filters, tileRows, tileColumns;
};
} // namespace

MatmulOp codegen::rewriteAsWinograd(MatmulOp matmul, const Target &target) {
  bool isSingle = matmul.getLhs().getType().getDType() == DType::F32 &&
                  matmul.getRhs().getType().getDType() == DType::F32;
  Value image = isSingle ? findImage(matmul.getLhs()) : Value();
  if (!image)
    return {};
  Winograd winograd(matmul, image);
  return winograd.gains() ? winograd.rewrite(target) : MatmulOp();
}
