/// Products of matrices of minifloats, with a scale for each tensor, row or block. They are plain
/// matmuls of decoded operands, so a weight stays as small as it is stored.
#include "BlockDecoding.h"
#include "rushlight/Ops/Define.h"
#include "rushlight/Support/Minifloats.h"

#include <utility>

using namespace rushlight;
using namespace rushlight::ops;

/// PyTorch's `ScalingType`.
enum class Recipe : uint8_t { Tensor, Row, Block1x16, Block1x32, Block1x128, Block128x128 };

namespace {
/// An operand as [rows, depth], and so transposed if it is the right one.
class StoredFactor {
public:
  explicit StoredFactor(const Tensor &stored) {
    DType dtype = stored.getDType();
    require(isMinifloat(dtype) && dtype != DType::F8E8M0FNU,
            "expected a matrix of 8-bit or 4-bit floats, got {}", stored);
    isDoubled = !isFloat8(dtype);
    values = (isDoubled ? unpackDoubled(stored) : stored).to(DType::F32);
  }

  SymInt getRows() const { return values.getSize(0); }
  SymInt countBlocks(SymInt size) const { return ceilDiv(values.getSize(1), size); }

  /// Applies a scale of one element, or of [rows, 1].
  void scaleRows(const Tensor &scales) {
    rowScales = rowScales ? *rowScales * scales.to(DType::F32) : scales.to(DType::F32);
  }

  /// Applies one scale to each block of `height` rows and `size` columns.
  void scaleBlocks(const Tensor &given, SymInt height, SymInt size) {
    SymInt rows = ceilDiv(getRows(), height), blocks = countBlocks(size);
    Tensor scales = matchSizes(given, {rows, blocks}, "the scales").to(DType::F32);
    scales = reshape(std::exchange(isDoubled, false) ? scales * 0.5 : scales, {rows, 1, blocks, 1});
    scales =
        reshape(broadcastTo(scales, {rows, height, blocks, size}), {rows * height, blocks * size});
    values = values * slice(slice(scales, 0, 0, getRows()), 1, 0, values.getSize(1));
  }

  /// The product with the transpose of `other`. Scales that do not change along the depth come
  /// last.
  Tensor multiply(const StoredFactor &other) const {
    require(!isDoubled && !other.isDoubled, "4-bit floats need a scale for each block");
    Tensor sums = multiplyMatrices(values, transpose(other.values, 0, 1));
    if (rowScales)
      sums = sums * *rowScales;
    return other.rowScales ? sums * transpose(*other.rowScales, 0, -1) : sums;
  }

private:
  /// Twice the numbers that the low and the high half of each byte hold, which are whole.
  static Tensor unpackDoubled(const Tensor &pairs) {
    Tensor bytes = bitcast(pairs, DType::U8, pairs.getSizes(), pairs.getLayout());
    Tensor codes =
        apply(MapKind::ShiftRight, {unsqueeze(bytes, 2), (iota(2) * 4).to(DType::U8)}) & 15;
    return lookUp({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12},
                  reshape(codes, {pairs.getSize(0), 2 * pairs.getSize(1)}));
  }

  Tensor values;
  OptionalTensor rowScales;
  bool isDoubled;
};
} // namespace

/// Undoes NVIDIA's order of scales: tiles of 128 rows by 4, in which rows that are 32 apart adjoin.
static Tensor unswizzle(const Tensor &scales, SymInt rows, SymInt blocks) {
  SymInt down = ceilDiv(rows, 128), across = ceilDiv(blocks, 4);
  Tensor tiles = reshape(matchSizes(flatten(scales), {down * across * 512}, "the swizzled scales"),
                         {down, across, 32, 4, 4});
  return slice(slice(reshape(transpose(tiles, 1, 3), {down * 128, across * 4}), 0, 0, rows), 1, 0,
               blocks);
}

static void applyScales(StoredFactor &factor, const Tensor &scales, Recipe recipe,
                        bool isSwizzled) {
  require(scales.getDType() == DType::F32 || (recipe > Recipe::Row && isFloat8(scales.getDType())),
          "expected scales of dtype f32, or 8-bit floats for blocks, got {}", scales);
  SymInt rows = factor.getRows();
  if (recipe == Recipe::Tensor)
    return factor.scaleRows(reshape(matchSizes(flatten(scales), {1}, "the scale"), {}));
  if (recipe == Recipe::Row)
    return factor.scaleRows(unsqueeze(matchSizes(flatten(scales), {rows}, "the scales"), 1));
  SymInt size = recipe == Recipe::Block1x16 ? 16 : recipe == Recipe::Block1x32 ? 32 : 128;
  factor.scaleBlocks(isSwizzled ? unswizzle(scales, rows, factor.countBlocks(size)) : scales,
                     recipe == Recipe::Block128x128 ? 128 : 1, size);
}

static std::pair<StoredFactor, StoredFactor> makeFactors(const Tensor &lhs, const Tensor &rhs) {
  requireRank(lhs, 2, "the left operand");
  requireRank(rhs, 2, "the right operand");
  return {StoredFactor(lhs), StoredFactor(transpose(rhs, 0, 1))};
}

static Tensor addBias(const Tensor &sums, const OptionalTensor &bias) {
  return bias ? sums + matchSizes(flatten(*bias), {sums.getSize(1)}, "the bias").to(DType::F32)
              : sums;
}

/// The first form of the op leaves the recipe to the dtype and the sizes of the scales.
static void applyImpliedScales(StoredFactor &factor, const Tensor &scales) {
  if (isFloat8(scales.getDType()))
    return applyScales(
        factor, scales,
        scales.getDType() == DType::F8E8M0FNU ? Recipe::Block1x32 : Recipe::Block1x16, true);
  if (scales.getElementCount() == 1 || scales.getRank() != 2)
    return applyScales(factor, scales, Recipe::Tensor, false);
  SymBool isByRow = eq(scales.getSize(0), factor.getRows());
  Recipe recipe = isByRow.isFalse()                    ? Recipe::Block128x128
                  : eq(scales.getSize(1), 1).isFalse() ? Recipe::Block1x128
                                                       : Recipe::Row;
  applyScales(factor, scales, recipe, false);
}

static Tensor scaledProduct(const Tensor &lhs, const Tensor &rhs, const Tensor &leftScales,
                            const Tensor &rightScales, const OptionalTensor &bias,
                            const OptionalTensor &resultScale, OptionalDType dtype,
                            bool /*isFast*/) {
  auto [left, right] = makeFactors(lhs, rhs);
  applyImpliedScales(left, leftScales);
  applyImpliedScales(right, rightScales.getDType() == DType::F32 ? transpose(rightScales, 0, -1)
                                                                 : rightScales);
  Tensor result = addBias(left.multiply(right), bias);
  if (resultScale && (dtype == DType::F8E4M3FN || dtype == DType::F8E5M2))
    result =
        result * (1 / matchSizes(flatten(*resultScale), {1}, "the result's scale").to(DType::F32));
  return result.to(dtype.value_or(lhs.getDType()));
}

static void applyListedScales(StoredFactor &factor, const std::vector<Tensor> &scales,
                              const Axes &recipes, const Axes &swizzles) {
  require(!scales.empty() && scales.size() == recipes.size(), "expected one recipe for each scale");
  for (size_t level = 0; level < scales.size(); ++level) {
    int64_t code = recipes[level], swizzle = level < swizzles.size() ? swizzles[level] : 0;
    require(code >= 0 && code <= int64_t(Recipe::Block128x128), "there is no recipe with code {}",
            code);
    require(swizzle == 0 || swizzle == 1, "the swizzle with code {} is not supported", swizzle);
    Tensor own = scales[level];
    // These come as [blocks of the depth, blocks of rows], with the former padded.
    if (Recipe(code) == Recipe::Block128x128)
      own = transpose(sliceRange(own, 0, 0, factor.countBlocks(128), 1), 0, 1);
    applyScales(factor, own, Recipe(code), swizzle == 1);
  }
}

static Tensor scaledProductByRecipes(const Tensor &lhs, const Tensor &rhs,
                                     const std::vector<Tensor> &leftScales, const Axes &leftRecipes,
                                     const Axes &leftSwizzles,
                                     const std::vector<Tensor> &rightScales,
                                     const Axes &rightRecipes, const Axes &rightSwizzles,
                                     const OptionalTensor &bias, OptionalDType dtype,
                                     const Axes &summed, bool /*isFast*/) {
  auto [left, right] = makeFactors(lhs, rhs);
  require(summed.empty() ||
              (summed.size() == 2 && lhs.getAxis(summed[0]) == 1 && rhs.getAxis(summed[1]) == 0),
          "only the dimensions 1 and 0 can be contracted");
  applyListedScales(left, leftScales, leftRecipes, leftSwizzles);
  applyListedScales(right, rightScales, rightRecipes, rightSwizzles);
  return addBias(left.multiply(right), bias).to(dtype.value_or(lhs.getDType()));
}

template <>
void ops::registerFamily<"ScaledMatmul">(OpRegistry &ops) {
  ops.add("aten::_scaled_mm(Tensor self, Tensor mat2, Tensor scale_a, Tensor scale_b, Tensor? "
          "bias=None, Tensor? scale_result=None, ScalarType? out_dtype=None, bool "
          "use_fast_accum=False) -> Tensor",
          scaledProduct);
  ops.add("aten::_scaled_mm_v2(Tensor self, Tensor mat2, Tensor[] scale_a, int[] recipe_a, int[] "
          "swizzle_a, Tensor[] scale_b, int[] recipe_b, int[] swizzle_b, Tensor? bias, ScalarType? "
          "out_dtype, int[] contraction_dim=[], bool use_fast_accum=False) -> Tensor",
          scaledProductByRecipes);
}
