/// Spells out the primitives, and the corners of primitives, that a dialect has no op for.
#include "ExpandFourier.h"
#include "Passes.h"
#include "PrimitiveBuilder.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Support/Format.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using mlir::Operation;
using mlir::Value;
using enum MapKind;

static bool arePositive(llvm::ArrayRef<SymInt> steps) {
  return llvm::all_of(steps, [](SymInt step) { return (step > 0).isTrue(); });
}

static DType getIntegerOfSize(int64_t bytes) {
  return bytes == 1 ? DType::I8 : bytes == 2 ? DType::I16 : bytes == 4 ? DType::I32 : DType::I64;
}

static std::optional<int64_t> getRepeatedInteger(Value value) {
  ConstantOp constant = findRepeatedConstant(value);
  if (!constant)
    return std::nullopt;
  DType dtype = constant.getType().getDType();
  return dtype == DType::U8 ? constant.getBits()
                            : llvm::SignExtend64(constant.getBits(), getByteSize(dtype) * 8);
}

namespace {
/// Each `expand` gives what replaces the op, or null if it stays.
class Expander {
public:
  Expander(Operation *op, Dialect dialect, int64_t &guardCount)
      : b(op), isTorch(dialect == Dialect::Torch), checksData(!isPure(dialect)),
        guardCount(guardCount) {}

  Value expand(GuardOp op) {
    if (checksData)
      check(op);
    return b.map(Select, {op.getValid(), op.getInput(), b.fillLike(op.getInput(), 0)});
  }

  Value expand(StridedOp op) {
    return take(op.getInput(),
                b.getPositions(op.getType().getShape(), op.getOffset(), op.getStrides()));
  }

  Value expand(BroadcastOp op) {
    if (isTorch || !isDecidedAtRunTime(op))
      return {};
    Shape from = op.getInput().getType().getShape(), strides = getRowMajorStrides(from);
    for (auto [stride, size] : llvm::zip(strides, from))
      stride = where(eq(size, 1), 0, stride);
    return take(op.getInput(), b.getPositions(op.getType().getShape(), 0, strides));
  }

  Value expand(SliceOp op) {
    if (arePositive(op.getSteps()))
      return {};
    return take(op.getInput(), locate(op, op.getInput().getType(), op.getType()));
  }

  Value expand(InsertOp op) {
    if (arePositive(op.getSteps()))
      return {};
    Value target = b.flatten(op.getTarget());
    Value places = b.flatten(locate(op, op.getType(), op.getUpdate().getType()));
    return b.reshape(b.make<ScatterOp>(target.getType(), Combiner::Replace, target,
                                       b.flatten(op.getUpdate()), mlir::ValueRange(places)),
                     op.getType().getShape());
  }

  Value expand(GatherOp op) {
    if (getTensorType(op.getIndices().front()).getRank() > 0)
      return {};
    Shape sizes = op.getType().getShape();
    sizes.insert(sizes.begin(), 1);
    auto indices = llvm::map_to_vector(op.getIndices(), [&](Value one) { return b.flatten(one); });
    return b.reshape(b.make<GatherOp>(op.getType().with(sizes), op.getInput(), indices),
                     op.getType().getShape());
  }

  Value expand(ScatterOp op) {
    Shape whole = op.getType().getShape();
    Shape rows(whole.begin() + op.getIndices().size() - 1, whole.end());
    rows[0] = whole[0];
    Value index = op.getIndices().front();
    for (size_t axis = 1; axis < op.getIndices().size(); ++axis) {
      index = b.map(Add, {b.map(Mul, index, whole[axis]), op.getIndices()[axis]});
      rows[0] = rows[0] * whole[axis];
    }
    Value target = b.reshape(op.getTarget(), rows);
    rows[0] = getTensorType(index).getElementCount();
    Value update = b.reshape(op.getUpdate(), rows);
    index = b.flatten(index);
    return b.reshape(b.make<ScatterOp>(target.getType(), op.getCombiner(), target, update,
                                       mlir::ValueRange(index)),
                     whole);
  }

  /// `aten.max.dim` refuses an empty axis, so one that may be so gets a further, neutral element.
  Value expand(ReduceOp op) {
    DType dtype = op.getType().getDType();
    if (!isTorch || op.getCombiner() < Combiner::Min || dtype == DType::Bool)
      return {};
    Shape sizes = op.getInput().getType().getShape();
    for (int64_t axis : op.getAxes())
      sizes[axis] = sizes[axis] + !(sizes[axis] > 0).isTrue();
    if (sizes == op.getInput().getType().getShape())
      return {};
    Value neutral = b.fill(b.getTensor(dtype, sizes), getIdentity(op.getCombiner(), dtype));
    return b.make<ReduceOp>(op.getType(), op.getCombiner(), b.insert(neutral, op.getInput(), 0, 0),
                            op.getAxes());
  }

  /// Each step doubles the number of elements that every result covers.
  Value expand(ScanOp op) {
    DType dtype = op.getType().getDType();
    bool isArithmetic = op.getCombiner() < Combiner::Min;
    TensorType wide = op.getType().with(isArithmetic && dtype == DType::F32 ? DType::F64 : dtype);
    Value result = b.cast(op.getInput(), wide.getDType());
    if (isTorch && isArithmetic)
      return b.cast(b.make<ScanOp>(wide, op.getCombiner(), result, op.getAxis()), dtype);
    SymInt length = wide.getSizes()[op.getAxis()];
    Value neutral = b.fill(wide, getIdentity(op.getCombiner(), wide.getDType()));
    for (int64_t reach = 1; reach < std::min(length.getRange().max, maxSize); reach *= 2) {
      SymInt shift = min(reach, length);
      Value earlier = b.slice(result, op.getAxis(), 0, length - shift);
      result = b.map(getMapKind(op.getCombiner()),
                     {b.insert(neutral, earlier, op.getAxis(), shift), result});
    }
    return b.cast(result, dtype);
  }

  Value expand(SortOp op) { return b.make<SortOp>(op.getType(), b.cast(op.getKeys(), DType::I64)); }

  Value expand(MapOp op) {
    MapKind kind = op.getKind();
    Value x = op.getInputs().front(), y = op.getInputs().back();
    if (kind == ShiftLeft || kind == ShiftRight)
      return shift(kind, x, y);
    if ((kind == Div || kind == Rem) && isInteger(op.getType().getDType()))
      return divide(kind, x, y);
    if (!isTorch || (kind != Trunc && kind != Rem))
      return {};
    // The contract has neither `aten.trunc` nor `aten.fmod`. There Rem is `aten.remainder`.
    Value isNegative = b.map(Less, x, 0);
    if (kind == Trunc)
      return b.map(Select, {isNegative, b.map(Ceil, x), b.map(Floor, x)});
    Value rest = b.map(Rem, {b.map(Abs, x), b.map(Abs, y)});
    return b.map(Select, {isNegative, b.map(Neg, rest), rest});
  }

  /// MLIR does not say what overflows f8E4M3FN, nor how f8E8M0FNU rounds and what its 0 means.
  Value expand(CastOp op) {
    DType from = op.getInput().getType().getDType(), to = op.getType().getDType();
    if (isTorch || (from != DType::F8E8M0FNU && to != DType::F8E8M0FNU && to != DType::F8E4M3FN))
      return {};
    Value wide = from == DType::F8E8M0FNU ? widenExponents(op.getInput())
                                          : b.cast(op.getInput(), DType::F32);
    if (to == DType::F8E8M0FNU)
      return roundToExponents(wide);
    constexpr int64_t greatestE4M3 = 448;
    return b.cast(to == DType::F8E4M3FN ? b.map(Min, b.map(Max, wide, -greatestE4M3), greatestE4M3)
                                        : wide,
                  to);
  }

  Value expand(BitcastOp op) {
    DType dtype = op.getType().getDType(), part = getComponentType(dtype);
    Value input = op.getInput();
    if (isComplex(getTensorType(input).getDType()))
      input = splitComplex(input);
    SymInt count = op.getType().getElementCount();
    Value parts = reinterpret(input, part, isComplex(dtype) ? 2 * count : count);
    if (isComplex(dtype)) {
      parts = b.reshape(parts, {count, 2});
      parts = b.map(Complex, {b.slice(parts, 1, 0, 1), b.slice(parts, 1, 1, 1)});
    }
    return b.reshape(parts, op.getType().getShape());
  }

  /// Versions of MLIR disagree on whether the data of bools has a bit or a byte for each.
  Value expand(LiteralOp op) {
    if (op.getType().getDType() != DType::Bool)
      return {};
    return b.cast(b.make<LiteralOp>(op.getType().with(DType::U8), op.getData()), DType::Bool);
  }

  /// A first value that takes work is used until a further state says that a call has ended.
  Value expand(StateOp op) {
    Value initial = op.getInitial();
    if (findRepeatedConstant(initial) ||
        mlir::isa_and_present<WeightOp, LiteralOp>(initial.getDefiningOp()))
      return {};
    TensorType bit = b.getTensor(DType::Bool, {});
    Value isSet = b.make<StateOp>(bit, op.getName().str() + " is set", b.fill(bit, 0));
    DType dtype = op.getType().getDType();
    Value zeros = b.fill(op.getType().with(getComponentType(dtype)), 0);
    Value state = b.make<StateOp>(op.getType(), op.getName(),
                                  isComplex(dtype) ? b.map(Complex, {zeros, zeros}) : zeros);
    Shape sizes = op.getType().getShape();
    Value current = b.map(
        Select, {b.broadcast(b.reshape(isSet, Shape(sizes.size(), 1)), sizes), state, initial});
    for (Operation *user : llvm::to_vector(op->getUsers()))
      if (auto overwrite = mlir::dyn_cast<OverwriteOp>(user);
          user->getOperand(0) == op && overwrite) {
        overwrite.getTargetMutable().assign(state);
        b.setInsertionPoint(overwrite);
        b.make<OverwriteOp>(isSet, b.fill(bit, 1));
      }
    return current;
  }

private:
  void check(GuardOp op) {
    auto axes = llvm::to_vector(llvm::seq<int64_t>(op.getType().getRank()));
    Value all = b.make<ReduceOp>(b.getTensor(DType::Bool, {}), Combiner::Min, op.getValid(), axes);
    SymInt isValid = SymInt::symbol(format("valid{}", guardCount++), 0, 1);
    b.make<ReadOp>(isValid, b.cast(all, DType::I64));
    b.make<CheckOp>(isValid, op.getMessageAttr());
  }

  /// The elements at these row-major positions.
  Value take(Value input, Value positions) {
    Shape sizes = getTensorType(positions).getShape();
    if (sizes.empty())
      positions = b.flatten(positions);
    TensorType type = getTensorType(positions).with(getTensorType(input).getDType());
    return b.reshape(b.make<GatherOp>(type, b.flatten(input), mlir::ValueRange(positions)), sizes);
  }

  /// The row-major positions in `whole` of the slice that `op` reads or writes.
  template <typename Op>
  Value locate(Op op, TensorType whole, TensorType part) {
    Shape strides = getRowMajorStrides(whole.getShape());
    SymInt offset = 0;
    for (auto [stride, start, step] : llvm::zip(strides, op.getStarts(), op.getSteps())) {
      offset = offset + start * stride;
      stride = stride * step;
    }
    return b.getPositions(part.getShape(), offset, strides);
  }

  Value divide(MapKind kind, Value x, Value y) {
    Value quotient, isZero;
    if (std::optional<int64_t> known = getRepeatedInteger(y); known && *known > 0) {
      quotient = b.map(Div, {x, y});
    } else {
      isZero = b.map(Equal, y, 0);
      bool isSigned = getTensorType(y).getDType() != DType::U8;
      Value traps = isSigned ? b.map(Or, {isZero, b.map(Equal, y, -1)}) : isZero;
      Value safe = b.map(Div, {x, b.map(Select, {traps, b.fillLike(y, 1), y})});
      // For these divisors the product is the quotient.
      quotient = b.map(Select, {traps, b.map(Mul, {x, y}), safe});
    }
    if (kind == Div)
      return quotient;
    Value rest = b.map(Sub, {x, b.map(Mul, {quotient, y})});
    return isZero ? b.map(Select, {isZero, y, rest}) : rest;
  }

  Value shift(MapKind kind, Value x, Value count) {
    DType dtype = getTensorType(x).getDType();
    int64_t last = getByteSize(dtype) * 8 - 1;
    if (std::optional<int64_t> known = getRepeatedInteger(count); known >= 0 && known <= last)
      return {};
    Value fits = b.map(And, {b.map(Not, b.map(Less, count, 0)), b.map(LessEqual, count, last)});
    Value shifted = b.map(kind, {x, b.map(Select, {fits, count, b.fillLike(count, last)})});
    bool keepsSign = kind == ShiftRight && dtype != DType::U8;
    return keepsSign ? shifted : b.map(Select, {fits, shifted, b.fillLike(x, 0)});
  }

  /// The bit of an f32 at which its exponent starts.
  static constexpr int64_t exponentUnit = 1 << 23;

  Value widenExponents(Value input) {
    Value codes = b.cast(retype(input, DType::U8), DType::I32),
          bits = b.map(Mul, codes, exponentUnit);
    Value isEnd = b.map(Or, {b.map(Equal, codes, 0), b.map(Equal, codes, 255)});
    return retype(b.map(Select, {isEnd, b.map(Add, bits, exponentUnit / 2), bits}), DType::F32);
  }

  Value roundToExponents(Value input) {
    Value bits = b.map(Min, b.map(And, retype(input, DType::I32), INT32_MAX), 255 * exponentUnit);
    Value rounded =
        b.map(Select, {b.map(Less, bits, exponentUnit), b.map(Add, bits, exponentUnit / 4),
                       b.map(Add, bits, exponentUnit / 2)});
    return retype(b.cast(b.map(Div, rounded, exponentUnit), DType::U8), DType::F8E8M0FNU);
  }

  /// [count, 2].
  Value splitComplex(Value input) {
    SymInt count = getTensorType(input).getElementCount();
    auto spread = [&](MapKind part) {
      return b.broadcast(b.reshape(b.map(part, input), {count, 1}), {count, 2});
    };
    return b.map(Select, {b.map(Equal, b.iota({count, 2}, 1), 0), spread(Real), spread(Imag)});
  }

  /// Between real dtypes of one size.
  Value retype(Value input, DType dtype) {
    TensorType type = getTensorType(input);
    if (type.getDType() == dtype || (isIntegerOrBool(type.getDType()) && isIntegerOrBool(dtype)))
      return b.cast(input, dtype);
    return b.make<BitcastOp>(type.with(dtype), input);
  }

  /// The bytes of a real tensor as `count` elements, in any shape. The lowest byte comes first.
  Value reinterpret(Value input, DType dtype, SymInt count) {
    int64_t from = getByteSize(getTensorType(input).getDType()), to = getByteSize(dtype);
    if (from == to)
      return retype(input, dtype);
    Value bits = b.cast(retype(input, getIntegerOfSize(from)), DType::I64);
    SymInt wideCount = from > to ? getTensorType(input).getElementCount() : count;
    Shape pieces{wideCount, std::max(from, to) / std::min(from, to)};
    Value shifts = b.map(Mul, b.iota(pieces, 1), 8 * std::min(from, to));
    if (from > to) {
      bits = b.map(ShiftRight, {b.broadcast(b.reshape(bits, {wideCount, 1}), pieces), shifts});
    } else {
      bits = b.map(And, b.reshape(bits, pieces), int64_t(llvm::maxUIntN(8 * from)));
      bits = b.make<ReduceOp>(b.getTensor(DType::I64, {count}), Combiner::Sum,
                              b.map(ShiftLeft, {bits, shifts}), llvm::ArrayRef<int64_t>(1));
    }
    return retype(b.cast(bits, getIntegerOfSize(to)), dtype);
  }

  PrimitiveBuilder b;
  bool isTorch, checksData;
  int64_t &guardCount;
};
} // namespace

static void expandAll(mlir::ModuleOp module, Dialect dialect, NativeTest isNative) {
  auto stays = [&](Operation *op) { return isNative && isNative(op); };
  // These come first, as their steps may need spelling out in turn.
  module.walk([&](FourierOp op) {
    if (stays(op))
      return;
    op.replaceAllUsesWith(expandFourier(op));
    op.erase();
  });
  int64_t guardCount = 0;
  for (auto function : module.getOps<mlir::func::FuncOp>())
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(function.front()))) {
      if (stays(op))
        continue;
      Value result =
          llvm::TypeSwitch<Operation *, Value>(op)
              .Case<GuardOp, StridedOp, BroadcastOp, SliceOp, InsertOp, GatherOp, ScatterOp,
                    ReduceOp, ScanOp, SortOp, MapOp, CastOp, BitcastOp, LiteralOp, StateOp>(
                  [&](auto typed) { return Expander(op, dialect, guardCount).expand(typed); })
              .Default(Value());
      if (result) {
        op->getResult(0).replaceAllUsesWith(result);
        op->erase();
      }
    }
}

std::unique_ptr<mlir::Pass> exporter::createExpandPass(Dialect dialect, NativeTest isNative) {
  return makePass("rushlight-expand", "Spell out the primitives that an export has no op for",
                  [=](mlir::ModuleOp module) { expandAll(module, dialect, isNative); });
}
