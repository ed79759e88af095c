#include "Dequantized.h"

#include "KnownValues.h"
#include "rushlight/Core/Indexing.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Value;

/// No program scales its codes more often, and the search must end.
static constexpr size_t maxScales = 3;

/// Whether a cast changes at most the last bit of an f32.
static bool keepsValues(CastOp cast) {
  DType from = getDType(cast.getInput()), to = getDType(cast);
  if (isHalf(to))
    return isByte(from);
  return isFloat(to) || (isInteger(from) && getBounds(to).contains(getBounds(from)));
}

static Viewed skipViewsAndCasts(Viewed term) {
  while (true) {
    term.skipViews();
    auto cast = term.source.getDefiningOp<CastOp>();
    if (!cast || !keepsValues(cast))
      return term;
    term.source = cast.getInput();
  }
}

std::optional<Dequantized> Dequantized::match(Value operand, llvm::ArrayRef<int64_t> fixedAxes) {
  Dequantized found;
  found.sizes = getTensorType(operand).getShape();
  found.variables = getVariables(".i", found.sizes);
  found.fixedAxes.assign(fixedAxes);
  return found.matchFrom({operand}, /*maySeeScale=*/true) ? std::optional(found) : std::nullopt;
}

bool Dequantized::matchFrom(Viewed term, bool maySeeScale) {
  using enum MapKind;
  codes = term = skipViewsAndCasts(std::move(term));
  DType dtype = getDType(term.source);
  if (isByte(dtype))
    return true;
  auto map = term.source.getDefiningOp<MapOp>();
  if (!map || zeroPoint)
    return false;
  MapKind kind = map.getKind();
  bool scalesCodes = (kind == Mul || kind == Div) && isFloat(dtype);
  if (scalesCodes ? !maySeeScale || scales.size() == maxScales : kind != Add && kind != Sub)
    return false;

  for (size_t side = 0; side < (kind == Mul || kind == Add ? 2 : 1); ++side) {
    Viewed other{map.getInputs()[1 - side], term.views};
    other.skipViews();
    if (!isFixed(other))
      continue;
    Dequantized attempt = *this;
    if (scalesCodes) {
      attempt.scales.push_back({other, kind == Div});
    } else {
      // The dtype behind a cast tells that the zero point is whole, and how large it can be.
      Parameter zero{skipViewsAndCasts(other), kind == Add};
      bool mayWrap =
          dtype == DType::I16 && !Bounds{-255, 255}.contains(findBounds(zero.viewed.source));
      if (mayWrap)
        continue;
      attempt.zeroPoint = zero;
    }
    if (!attempt.matchFrom({map.getInputs()[side], term.views}, scalesCodes))
      continue;
    *this = std::move(attempt);
    if (!scalesCodes && findConstant(zeroPoint->viewed.source) == 0)
      zeroPoint.reset();
    return true;
  }
  return false;
}

/// Where in its source the term has the operand's element at `variables`. Where that is too
/// intricate to follow, it is the operand's own position, which depends on all of them.
SymInt Dequantized::findPosition(const Viewed &term) const {
  Indices indices = variables;
  for (mlir::Operation *view : term.views) {
    if (isTangled(indices, getTensorType(view->getResult(0)).getSizes()))
      return linearize(variables, sizes);
    indices = getViewedIndices(view, indices);
  }
  return linearize(indices, getTensorType(term.source).getSizes());
}

bool Dequantized::isFixed(const Viewed &term) const {
  SymInt position = findPosition(term);
  return llvm::none_of(fixedAxes, [&](int64_t axis) {
    return !variables[axis].isConstant() && position.dependsOn(variables[axis]);
  });
}

Value Dequantized::build(TensorBuilder &builder, const Parameter &parameter) const {
  const Viewed &term = parameter.viewed;
  SymInt position = findPosition(term);
  SymInt offset =
      position.substitute([](SymInt symbol) { return isLoopVariable(symbol) ? 0 : symbol; });
  Shape own = sizes, strides;
  SymInt linear = offset;
  for (auto [size, variable] : llvm::zip(own, variables)) {
    bool varies = !variable.isConstant() && position.dependsOn(variable);
    SymInt next = position.substitute(
        [&](SymInt symbol) { return isLoopVariable(symbol) ? symbol == variable : symbol; });
    size = varies ? size : 1;
    strides.push_back(varies ? next - offset : 0);
    linear = linear + strides.back() * variable;
  }

  TensorType type = getTensorType(term.source);
  Indices indices = getVariables(".i", own);
  if (type.getElementCount() == product(own) && position == linearize(indices, own))
    return builder.reshape(term.source, own);
  if (position == linear)
    return StridedOp::create(builder, type.with(own), term.source, offset, strides);
  own = sizes;
  for (int64_t axis : fixedAxes)
    own[axis] = 1;
  return SliceOp::create(builder, type.with(own), builder.applyViews(term), Shape(own.size(), 0),
                         Shape(own.size(), 1));
}
