/// Values, index arithmetic and control flow.
#include "CodeBuilder.h"

#include "rushlight/Support/Error.h"
#include "rushlight/Support/Polynomial.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace rushlight;
using namespace rushlight::codegen;
namespace arith = mlir::arith;
namespace scf = mlir::scf;
using mlir::Type;
using mlir::Value;

Type CodeBuilder::getElementType(DType dtype) {
  if (dtype == DType::F32 || dtype == DType::F64)
    return dtype == DType::F32 ? getF32Type() : getF64Type();
  return getIntegerType(dtype == DType::Bool ? 1 : getByteSize(dtype) * 8);
}

Type CodeBuilder::getTypeLike(Value like, Type element) {
  auto vector = mlir::dyn_cast<mlir::VectorType>(like.getType());
  return vector ? vector.clone(element) : element;
}

/// A function has each of its constants once, at its start. They would be a third of its ops.
static Value makeConstant(CodeBuilder &builder, Type type, mlir::TypedAttr element) {
  if (auto vector = mlir::dyn_cast<mlir::VectorType>(type))
    element = mlir::DenseElementsAttr::get(vector, mlir::Attribute(element));
  mlir::Operation *function = builder.getInsertionBlock()->getParentOp();
  while (!function->hasTrait<mlir::OpTrait::IsIsolatedFromAbove>())
    function = function->getParentOp();
  mlir::Block &entry = function->getRegion(0).front();
  for (mlir::Operation &op : entry) {
    auto known = mlir::dyn_cast<arith::ConstantOp>(op);
    if (!known)
      break;
    if (known.getProperties().value == element)
      return known;
  }
  CodeBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(&entry);
  return builder.make<arith::ConstantOp>(element);
}

Value CodeBuilder::constant(Type type, double value) {
  Type element = mlir::getElementTypeOrSelf(type);
  if (element.isInteger())
    return integer(type, int64_t(value));
  return makeConstant(*this, type, getFloatAttr(element, value));
}

Value CodeBuilder::integer(Type type, int64_t value) {
  Type element = mlir::getElementTypeOrSelf(type);
  llvm::APInt bits = llvm::APInt(64, value).sextOrTrunc(element.getIntOrFloatBitWidth());
  return makeConstant(*this, type, getIntegerAttr(element, bits));
}

Value CodeBuilder::splat(Value value, int64_t width) {
  if (width == 1 || mlir::isa<mlir::VectorType>(value.getType()))
    return value;
  return make<mlir::vector::BroadcastOp>(mlir::VectorType::get(width, value.getType()), value);
}

void CodeBuilder::unify(llvm::MutableArrayRef<Value> values) {
  int64_t width = 1;
  for (Value value : values)
    if (auto vector = mlir::dyn_cast<mlir::VectorType>(value.getType()))
      width = vector.getNumElements();
  for (Value &value : values)
    value = splat(value, width);
}

Value CodeBuilder::select(Value condition, Value ifTrue, Value ifFalse) {
  Values all = {condition, ifTrue, ifFalse};
  unify(all);
  return make<arith::SelectOp>(all[0], all[1], all[2]);
}

static Value makeLaneNumbers(CodeBuilder &builder, int64_t width, unsigned bits) {
  llvm::SmallVector<llvm::APInt> numbers;
  for (int64_t lane = 0; lane < width; ++lane)
    numbers.emplace_back(bits, lane);
  auto type = mlir::VectorType::get(width, builder.getIntegerType(bits));
  return builder.make<arith::ConstantOp>(mlir::DenseElementsAttr::get(type, numbers));
}

Value CodeBuilder::getMask(const Lanes &lanes) {
  if (lanes.isFull())
    return integer(mlir::VectorType::get(lanes.width, getI1Type()), 1);
  Value count = make<arith::TruncIOp>(getI32Type(), evaluate(min(lanes.count, lanes.width)));
  return make<arith::CmpIOp>(arith::CmpIPredicate::slt, makeLaneNumbers(*this, lanes.width, 32),
                             splat(count, lanes.width));
}

SymInt CodeBuilder::name(Value value, SymInt max) {
  SymInt symbol = SymInt::symbol(format("v{}", nameCount++), 0, max);
  bind(symbol, value);
  return symbol;
}

SymInt CodeBuilder::let(SymInt value, SymInt max) {
  return value.isConstant() ? value : name(evaluate(value), max);
}

/// Computes in integers of one width. Sums and products may wrap, as only the result has to fit.
struct CodeBuilder::IndexAlgebra {
  /// The narrowest that holds all of `values`.
  static IndexAlgebra fitting(CodeBuilder &builder, std::initializer_list<SymInt> values) {
    auto isNarrow = [](SymInt value) {
      constexpr int64_t most = std::numeric_limits<int32_t>::max();
      Range range = value.getRange();
      return range.min >= -most && range.max <= most;
    };
    return {builder, builder.narrowsIndices && llvm::all_of(values, isNarrow) ? 32U : 64U};
  }

  Value compute(SymInt value) { return sym::fold(value, *this); }

  /// Brings a value that lies in `range` to this width.
  Value resize(Value value, Range range) {
    Type type = getTypeLike(value, builder.getIntegerType(bits));
    if (type == value.getType())
      return value;
    if (bits == 32)
      return builder.make<arith::TruncIOp>(type, value);
    return range.min >= 0 ? builder.make<arith::ExtUIOp>(type, value)
                          : builder.make<arith::ExtSIOp>(type, value);
  }

  template <typename Op, typename... Attributes>
  Value apply(Value lhs, Value rhs, Attributes... attributes) {
    Values both = {lhs, rhs};
    builder.unify(both);
    return builder.make<Op>(attributes..., both[0], both[1]);
  }

  Value constant(int64_t value) { return builder.integer(builder.getIntegerType(bits), value); }
  Value add(Value lhs, Value rhs) { return apply<arith::AddIOp>(lhs, rhs); }
  Value multiply(Value lhs, Value rhs) { return apply<arith::MulIOp>(lhs, rhs); }

  Value compare(arith::CmpIPredicate predicate, Value value, int64_t other) {
    Value bit = apply<arith::CmpIOp>(value, constant(other), predicate);
    return builder.make<arith::ExtUIOp>(value.getType(), bit);
  }

  Value divide(SymInt dividend, SymInt divisor) {
    Value lhs = compute(dividend);
    std::optional<int64_t> known = divisor.getConstant();
    if (known && *known > 0 && llvm::isPowerOf2_64(*known))
      return apply<arith::ShRSIOp>(lhs, constant(llvm::Log2_64(*known)));
    SymInt isZero = eq(divisor, 0).asInt();
    Value rhs = compute(divisor + isZero);
    bool isUnsigned = dividend.getRange().min >= 0 && divisor.getRange().min >= 0;
    Value quotient =
        isUnsigned ? apply<arith::DivUIOp>(lhs, rhs) : apply<arith::FloorDivSIOp>(lhs, rhs);
    return isZero == 0 ? quotient : multiply(quotient, compute(1 - isZero));
  }

  /// Its operands must fit this width.
  Value operate(const sym::Atom *atom) {
    switch (atom->kind) {
    case sym::Atom::FloorDiv:
      return divide(atom->lhs, atom->rhs);
    case sym::Atom::IsNonNegative:
      return compare(arith::CmpIPredicate::sge, compute(atom->lhs), 0);
    case sym::Atom::IsZero:
      return compare(arith::CmpIPredicate::eq, compute(atom->lhs), 0);
    default:
      Value lhs = compute(atom->lhs), rhs = compute(atom->rhs);
      return atom->kind == sym::Atom::Min ? apply<arith::MinSIOp>(lhs, rhs)
                                          : apply<arith::MaxSIOp>(lhs, rhs);
    }
  }

  Value atom(const sym::Atom *atom) {
    if (atom->kind != sym::Atom::Symbol)
      return resize(fitting(builder, {atom->lhs, atom->rhs}).operate(atom), atom->range);
    if (atom->name == "lane")
      return makeLaneNumbers(builder, atom->range.max + 1, bits);
    RUSHLIGHT_ASSERT(builder.symbols.contains(sym::fromAtom(atom)));
    return resize(builder.symbols[sym::fromAtom(atom)], atom->range);
  }

  CodeBuilder &builder;
  unsigned bits = 64;
};

Value CodeBuilder::evaluate(SymInt expression) {
  IndexAlgebra wide{*this};
  if (expression.isConstant() || expression.isSymbol())
    return wide.compute(expression);
  return wide.resize(IndexAlgebra::fitting(*this, {expression}).compute(expression),
                     expression.getRange());
}

bool CodeBuilder::isVector(SymInt expression) {
  return llvm::any_of(expression.getSymbols(), [&](SymInt symbol) {
    auto bound = symbols.find(symbol);
    return bound == symbols.end() ? symbol.getName() == "lane"
                                  : mlir::isa<mlir::VectorType>(bound->second.getType());
  });
}

Values CodeBuilder::loop(SymInt count, const Values &initial,
                         llvm::function_ref<Values(SymInt, const Values &)> body) {
  if ((count <= 0).isTrue())
    return initial;
  if (count == 1)
    return body(0, initial);
  IndexAlgebra counter = IndexAlgebra::fitting(*this, {count});
  Value zero = counter.compute(0), end = counter.compute(count), one = counter.compute(1);
  // The body runs here and not in a callback, so that no exception crosses MLIR.
  auto op = scf::ForOp::create(*this, zero, end, one, initial,
                               [](OpBuilder &, mlir::Location, Value, mlir::ValueRange) {});
  InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  Value index = IndexAlgebra{*this}.resize(op.getInductionVar(), {0, maxSize});
  Values next = body(name(index, count - 1),
                     Values(op.getRegionIterArgs().begin(), op.getRegionIterArgs().end()));
  scf::YieldOp::create(*this, next);
  return op.getResults();
}

void CodeBuilder::loop(SymInt count, llvm::function_ref<void(SymInt)> body) {
  loop(count, {}, [&](SymInt index, const Values &) {
    body(index);
    return Values();
  });
}

Values CodeBuilder::vectorLoop(SymInt count, int64_t width, const Values &initial,
                               llvm::function_ref<Values(SymInt, Lanes, const Values &)> body) {
  SymInt whole = floorDiv(count, width), rest = count - whole * width;
  whole = let(whole, whole.getRange().max);
  Values carried = loop(whole, initial, [&](SymInt vector, const Values &values) {
    return body(vector * width, {width}, values);
  });
  rest = let(rest, width - 1);
  return loop(min(rest, 1), carried, [&](SymInt, const Values &values) {
    return body(whole * width, {width, rest}, values);
  });
}

void CodeBuilder::vectorLoop(SymInt count, int64_t width,
                             llvm::function_ref<void(SymInt, Lanes)> body) {
  vectorLoop(count, width, {}, [&](SymInt first, Lanes lanes, const Values &) {
    body(first, lanes);
    return Values();
  });
}

static void emitIf(CodeBuilder &builder, Value condition, llvm::function_ref<void()> then,
                   llvm::function_ref<void()> otherwise) {
  auto op = scf::IfOp::create(builder, condition, /*withElseRegion=*/bool(otherwise));
  CodeBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(op.thenBlock());
  then();
  if (otherwise) {
    builder.setInsertionPointToStart(op.elseBlock());
    otherwise();
  }
}

void CodeBuilder::when(Value condition, llvm::function_ref<void()> then) {
  emitIf(*this, condition, then, {});
}

void CodeBuilder::when(SymBool condition, llvm::function_ref<void()> then,
                       llvm::function_ref<void()> otherwise) {
  if (condition.isTrue())
    then();
  else if (!condition.isFalse())
    emitIf(*this, make<arith::TruncIOp>(getI1Type(), evaluate(condition.asInt())), then, otherwise);
  else if (otherwise)
    otherwise();
}
