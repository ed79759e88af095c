/// Spells out Fourier transforms as products with tables of roots of unity.
#include "ExpandFourier.h"

#include "PrimitiveBuilder.h"

#include <numbers>

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using mlir::Value;
using enum MapKind;

/// The factor of a long axis to transform first, or 1 to take the axis whole.
static int64_t chooseFactor(SymInt length) {
  constexpr int64_t longest = 64;
  int64_t known = length.getConstant().value_or(1);
  for (int64_t factor = std::min(longest, known / 8); known > longest && factor > 1; --factor)
    if (known % factor == 0)
      return factor;
  return 1;
}

namespace {
struct Parts {
  Parts apply(llvm::function_ref<Value(Value)> function) const {
    return {function(real), function(imag)};
  }

  Value real, imag;
};

class FourierExpander {
public:
  explicit FourierExpander(FourierOp op)
      : b(op), op(op), dtype(getComponentType(op.getType().getDType())) {}

  Value expand() {
    Value input = op.getInput();
    Shape sizes = op.getType().getShape();
    Shape padded = {sizes[0], op.getLength(), sizes[2]};
    Parts x = isComplex(getTensorType(input).getDType())
                  ? Parts{b.map(Real, input), b.map(Imag, input)}
                  : Parts{input, b.fill(getTensorType(input), 0)};
    x = x.apply(
        [&](Value part) { return b.insert(b.fill(b.getTensor(dtype, padded), 0), part, 1, 0); });
    x = transpose(transformRows(transpose(x)));
    x = x.apply([&](Value part) { return b.slice(part, 1, 0, sizes[1]); });
    return isComplex(op.getType().getDType()) ? b.map(Complex, {x.real, x.imag}) : x.real;
  }

private:
  Parts reshape(const Parts &x, const Shape &sizes) {
    return x.apply([&](Value part) { return b.reshape(part, sizes); });
  }

  Parts transpose(const Parts &x) {
    return x.apply(
        [&](Value part) { return b.make<PermuteOp>(part, std::array<int64_t, 3>{0, 2, 1}); });
  }

  /// The root of unity for the product of each row and each column.
  Parts getRoots(SymInt rows, SymInt columns, SymInt period) {
    Shape sizes = {rows, columns};
    Value turns = b.map(Rem, b.map(Mul, {b.iota(sizes, 0), b.iota(sizes, 1)}), period);
    double turn = (op.getInverse() ? 2 : -2) * std::numbers::pi;
    Value angle = b.cast(turns, DType::F64);
    angle = b.map(Mul, {angle, b.fill(getTensorType(angle), encodeFloat(turn, DType::F64))});
    angle = b.map(Div, {angle, b.cast(b.fillLike(turns, period), DType::F64)});
    return {b.cast(b.map(Cos, angle), dtype), b.cast(b.map(Sin, angle), dtype)};
  }

  Parts multiply(const Parts &x, const Parts &y, llvm::function_ref<Value(Value, Value)> times) {
    return {b.map(Sub, {times(x.real, y.real), times(x.imag, y.imag)}),
            b.map(Add, {times(x.real, y.imag), times(x.imag, y.real)})};
  }

  /// Transforms the last of three axes, by the steps of Cooley and Tukey if it is long.
  Parts transformRows(const Parts &x) {
    Shape sizes = getTensorType(x.real).getShape();
    SymInt count = sizes[0] * sizes[1], length = sizes[2];
    int64_t factor = chooseFactor(length);
    if (factor == 1) {
      Parts rows = reshape(x, {count, length});
      auto times = [&](Value lhs, Value rhs) {
        return b.make<MatmulOp>(getTensorType(lhs), lhs, rhs);
      };
      return reshape(multiply(rows, getRoots(length, length, length), times), sizes);
    }
    SymInt rest = floorDiv(length, factor);
    Parts partial = transformRows(transpose(reshape(x, {count, factor, rest})));
    Parts twiddles = reshape(getRoots(rest, factor, length), {1, rest, factor});
    partial = multiply(partial, twiddles, [&](Value lhs, Value rhs) {
      return b.map(Mul, {lhs, b.broadcast(rhs, {count, rest, factor})});
    });
    return reshape(transpose(transformRows(transpose(partial))), sizes);
  }

  PrimitiveBuilder b;
  FourierOp op;
  DType dtype;
};
} // namespace

Value exporter::expandFourier(FourierOp op) { return FourierExpander(op).expand(); }
