/// Each primitive as Linalg on tensors: a named op where there is one, else a generic or a loop.
#include "Common/PrimitiveBuilder.h"
#include "LinalgBuilder.h"
#include "Passes.h"
#include "Scalars.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Torch/TorchDialect.h"
#include "rushlight/Trace/WholeOps.h"

#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
namespace arith = mlir::arith;
namespace linalg = mlir::linalg;
namespace tensor = mlir::tensor;

/// Operand `number` of an op that stays whole, which is a list of constants.
static llvm::SmallVector<int64_t> getList(torch::OperatorOp op, size_t number) {
  auto items = op->getAttrOfType<mlir::ArrayAttr>(trace::operandsAttrName);
  return llvm::map_to_vector(mlir::cast<mlir::ArrayAttr>(items[number]), [](mlir::Attribute item) {
    return mlir::cast<mlir::IntegerAttr>(item).getInt();
  });
}

namespace {
class LinalgLowering : public LinalgBuilder {
public:
  using LinalgBuilder::LinalgBuilder;

private:
  Values lowerPrimitive(Operation *op) override {
    if (TensorType type = getTensorType(op->getResult(0)); type.getElementCount() == 0)
      return {makeEmpty(type)};
    return {llvm::TypeSwitch<Operation *, Value>(op)
                .Case<SizeOp, IotaOp, UndefinedOp, MapOp, CastOp, ReshapeOp, BroadcastOp, PermuteOp,
                      SliceOp, BitcastOp, InsertOp, GatherOp, ScatterOp, ReduceOp, SortOp, MatmulOp,
                      torch::OperatorOp>([&](auto typed) { return lower(typed); })
                .Default([&](Operation *) -> Value {
                  fail("{} cannot be exported", op->getName().getStringRef().str());
                })};
  }

  Value map(MapKind kind, DType dtype, ValueRange operands) {
    return mapScalars(builder, location, kind, dtype, operands);
  }

  Value toI64(Value index) { return make<arith::IndexCastOp>(builder.getI64Type(), index); }

  Value cast(Value input, DType from, TensorType type) {
    return makeElementwise(type, input, [&](ValueRange elements) {
      return castScalar(builder, location, elements[0], from, type.getDType(),
                        getElementType(type.getDType()));
    });
  }

  Value view(Value source, const Shape &sizes) {
    TensorType type = getTensorType(source);
    return reshape(get(source), type, type.with(sizes));
  }

  Value lower(SizeOp op) { return toTensor(toI64(evaluate(op.getValue())), op.getType()); }
  Value lower(IotaOp op) {
    return makeElementwise(op.getType(), {},
                           [&](ValueRange) { return toI64(make<linalg::IndexOp>(0)); });
  }
  Value lower(UndefinedOp op) { return makeEmpty(op.getType()); }

  Value lower(MapOp op) {
    Values sources = skipBroadcasts(op), inputs;
    for (Value source : sources)
      if (!findRepeatedConstant(source))
        inputs.push_back(get(source));
    return makeElementwise(op.getType(), inputs, [&](ValueRange elements) {
      Values operands;
      for (auto next = elements.begin(); Value source : sources) {
        ConstantOp constant = findRepeatedConstant(source);
        operands.push_back(constant ? makeScalar(constant.getType().getDType(), constant.getBits())
                                    : *next++);
      }
      return map(op.getKind(), getTensorType(sources.back()).getDType(), operands);
    });
  }

  Value lower(CastOp op) {
    return cast(get(op.getInput()), op.getInput().getType().getDType(), op.getType());
  }

  Value lower(ReshapeOp op) { return view(op.getInput(), op.getType().getShape()); }

  Value lower(BroadcastOp op) {
    if (ConstantOp constant = findRepeatedConstant(op))
      return makeFilled(op.getType(), makeScalar(op.getType().getDType(), constant.getBits()));
    return makeElementwise(op.getType(), get(op.getInput()),
                           [](ValueRange elements) { return elements[0]; });
  }

  Value lower(PermuteOp op) {
    return make<linalg::TransposeOp>(get(op.getInput()), makeEmpty(op.getType()), op.getOrder())
        ->getResult(0);
  }

  Value lower(BitcastOp op) {
    TensorType type = op.getInput().getType().with(op.getType().getDType());
    Value result = makeElementwise(type, get(op.getInput()), [&](ValueRange elements) {
      return make<arith::BitcastOp>(getElementType(type.getDType()), elements[0]);
    });
    return reshape(result, type, op.getType());
  }

  Value lower(SliceOp op) {
    auto starts = evaluateAll(op.getStarts()), sizes = evaluateAll(op.getType().getSizes());
    return make<tensor::ExtractSliceOp>(get(op.getInput()), starts, sizes,
                                        evaluateAll(op.getSteps()));
  }

  Value lower(InsertOp op) {
    auto starts = evaluateAll(op.getStarts());
    auto sizes = evaluateAll(op.getUpdate().getType().getSizes());
    return make<tensor::InsertSliceOp>(get(op.getUpdate()), get(op.getTarget()), starts, sizes,
                                       evaluateAll(op.getSteps()));
  }

  Value lower(GatherOp op) {
    int64_t rank = op.getType().getRank(), leading = getTensorType(op.getIndices()[0]).getRank();
    Values indices = llvm::map_to_vector(op.getIndices(), [&](Value index) { return get(index); });
    mlir::AffineMap all = builder.getMultiDimIdentityMap(rank);
    llvm::SmallVector<mlir::AffineMap> maps(indices.size(), all.getMajorSubMap(leading));
    maps.push_back(all);
    return makeGeneric(indices, makeEmpty(op.getType()), maps, [&](ValueRange elements) {
      Values place =
          llvm::map_to_vector(elements.drop_back(), [&](Value index) { return toInteger(index); });
      place.append(getIndices(leading, rank));
      return make<tensor::ExtractOp>(get(op.getInput()), place);
    });
  }

  /// One row at a time, which is the order in which repeated indices must resolve.
  Value lower(ScatterOp op) {
    Shape shape = op.getUpdate().getType().getShape();
    if (shape[0] == 0)
      return get(op.getTarget());
    Value zero = evaluate(0), one = evaluate(1), rows = evaluate(std::exchange(shape[0], 1));
    auto sizes = evaluateAll(shape), steps = evaluateAll(Shape(shape.size(), 1));
    auto at = [&, origin = evaluateAll(Shape(shape.size(), 0))](Value row) {
      auto starts = origin;
      starts[0] = row;
      return starts;
    };
    mlir::AffineMap all = builder.getMultiDimIdentityMap(shape.size());
    auto body = [&](mlir::OpBuilder &, mlir::Location, Value number, ValueRange carried) {
      Value row = toInteger(make<tensor::ExtractOp>(get(op.getIndices()[0]), number));
      Value part = make<tensor::ExtractSliceOp>(get(op.getUpdate()), at(number), sizes, steps);
      if (op.getCombiner() != Combiner::Replace)
        part = makeGeneric(part, make<tensor::ExtractSliceOp>(carried[0], at(row), sizes, steps),
                           {all, all}, [&](ValueRange elements) {
                             return map(getMapKind(op.getCombiner()), op.getType().getDType(),
                                        {elements[1], elements[0]});
                           });
      Value next = make<tensor::InsertSliceOp>(part, carried[0], at(row), sizes, steps);
      make<mlir::scf::YieldOp>(next);
    };
    return make<mlir::scf::ForOp>(zero, rows, one, get(op.getTarget()), body).getResult(0);
  }

  Value makeNeutral(TensorType type, Combiner combiner) {
    return makeFilled(type, makeScalar(type.getDType(), getIdentity(combiner, type.getDType())));
  }

  Value lower(ReduceOp op) {
    Value neutral = makeNeutral(op.getType(), op.getCombiner());
    if (op.getInput().getType().getElementCount() == 0)
      return neutral;
    mlir::AffineMap all = builder.getMultiDimIdentityMap(op.getInput().getType().getRank());
    return makeGeneric(get(op.getInput()), neutral, {all, all.dropResults(op.getAxes())},
                       [&](ValueRange elements) {
                         return map(getMapKind(op.getCombiner()), op.getType().getDType(),
                                    elements);
                       });
  }

  /// One stage of a sorting network: each index meets the one whose place differs by `mask`. The
  /// lesser always goes first, so places past the end can be left out. The first stage
  /// ignores `order`, and finds each index at its own place.
  Value exchange(SortOp op, Value order, Value mask, Value length, Value isStart) {
    using enum arith::CmpIPredicate;
    TensorType type = op.getKeys().getType();
    return makeElementwise(type, order, [&](ValueRange elements) -> Value {
      Values place = getIndices(0, type.getRank());
      Value here = place.back(), there = make<arith::XOrIOp>(here, mask);
      auto read = [&](Value source, Value index) {
        place.back() = index;
        return make<tensor::ExtractOp>(source, place).getResult();
      };
      Value isInside = make<arith::CmpIOp>(slt, there, length);
      Value partner = make<arith::SelectOp>(isInside, there, here);
      Value own = make<arith::SelectOp>(isStart, toI64(here), elements[0]);
      Value other = make<arith::SelectOp>(isStart, toI64(partner), read(order, partner));
      Value ownKey = read(get(op.getKeys()), toInteger(own));
      Value otherKey = read(get(op.getKeys()), toInteger(other));
      Value isTie = make<arith::CmpIOp>(eq, otherKey, ownKey);
      Value isEarlier = make<arith::CmpIOp>(slt, other, own);
      Value isLess = make<arith::CmpIOp>(slt, otherKey, ownKey);
      Value precedes = make<arith::SelectOp>(isTie, isEarlier, isLess);
      Value swaps = make<arith::CmpIOp>(eq, precedes, make<arith::CmpIOp>(slt, here, there));
      return make<arith::SelectOp>(swaps, other, own);
    });
  }

  /// A bitonic sort. It merges sorted runs of a length that doubles, over distances that halve.
  Value lower(SortOp op) {
    using enum arith::CmpIPredicate;
    TensorType type = op.getKeys().getType();
    Value one = evaluate(1), length = evaluate(type.getSizes().back());
    Value limit = evaluate(max(type.getSizes().back(), 2));
    auto goesOn = [&](ValueRange carried) -> Value {
      return make<arith::CmpIOp>(slt, carried[1], limit);
    };
    // IREE misreads a computed tensor of unknown size that enters a loop, so an empty one does.
    Value order = makeLoop({makeEmpty(type), one, one}, goesOn, [&](ValueRange carried) {
      Value run = carried[1], distance = carried[2], twice = make<arith::AddIOp>(run, run);
      Value isFirst = make<arith::CmpIOp>(eq, distance, run);
      Value mask = make<arith::SelectOp>(isFirst, make<arith::SubIOp>(twice, one), distance);
      Value isLast = make<arith::CmpIOp>(eq, distance, one);
      return Values{exchange(op, carried[0], mask, length, make<arith::CmpIOp>(eq, run, one)),
                    make<arith::SelectOp>(isLast, twice, run),
                    make<arith::SelectOp>(isLast, twice, make<arith::ShRUIOp>(distance, one))};
    })[0];
    Shape zeros(type.getRank(), 0), ones(type.getRank(), 1);
    return make<tensor::ExtractSliceOp>(order, evaluateAll(zeros),
                                        evaluateAll(op.getType().getSizes()), evaluateAll(ones));
  }

  Value lower(MatmulOp op) {
    if (op.getLhs().getType().getElementCount() == 0)
      return makeNeutral(op.getType(), Combiner::Sum);
    TensorType type = getMatrixType(op.getType());
    Values operands;
    for (Value operand : op->getOperands())
      operands.push_back(view(operand, getMatrixType(getTensorType(operand)).getShape()));
    Value zeros = makeNeutral(type, Combiner::Sum);
    Operation *product = type.getRank() == 2
                             ? make<linalg::MatmulOp>(operands, zeros).getOperation()
                             : make<linalg::BatchMatmulOp>(operands, zeros);
    return reshape(product->getResult(0), type, op.getType());
  }

  /// Pads the last axes of the op's input just enough for the windows of its result.
  Value pad(torch::OperatorOp op, llvm::ArrayRef<SymInt> kernel, size_t strides, size_t paddings,
            size_t dilations, uint64_t bits, TensorType &type) {
    type = getTensorType(op.getOperand(0));
    Shape sizes = type.getShape(), before(sizes.size(), 0), after = before;
    for (auto [number, size, stride, padding, dilation] : llvm::enumerate(
             kernel, getList(op, strides), getList(op, paddings), getList(op, dilations))) {
      size_t axis = number + 2;
      SymInt count = getTensorType(op.getResult(0)).getSizes()[axis];
      before[axis] = padding;
      after[axis] =
          max((count - 1) * stride + (size - 1) * dilation + 1 - sizes[axis] - padding, 0);
      sizes[axis] = sizes[axis] + before[axis] + after[axis];
    }
    if (sizes == type.getShape())
      return get(op.getOperand(0));
    type = type.with(sizes);
    Value filling = makeScalar(type.getDType(), bits);
    auto low = evaluateAll(before), high = evaluateAll(after);
    auto padded = make<tensor::PadOp>(Type(), get(op.getOperand(0)), low, high, filling);
    return recast(padded, convert(type));
  }

  template <typename Op>
  Value slide(torch::OperatorOp op, ValueRange inputs, Value output, size_t strides,
              size_t dilations) {
    return make<Op>(output.getType(), inputs, output,
                    builder.getI64VectorAttr(getList(op, strides)),
                    builder.getI64VectorAttr(getList(op, dilations)))
        ->getResult(0);
  }

  Value lowerMaxPool(torch::OperatorOp op) {
    TensorType type = getTensorType(op.getResult(0)), padded;
    Shape kernel;
    llvm::append_range(kernel, getList(op, 1));
    Value input = pad(op, kernel, 2, 3, 4, getIdentity(Combiner::Max, type.getDType()), padded);
    Value window = makeEmpty(type.with(kernel));
    return slide<linalg::PoolingNchwMaxOp>(op, {input, window}, makeNeutral(type, Combiner::Max), 2,
                                           4);
  }

  Value convolve(torch::OperatorOp op, Value sums, TensorType type) {
    constexpr size_t strides = 3, paddings = 4, dilations = 5;
    Value weight = op.getOperand(1);
    Shape filter = getTensorType(weight).getShape();
    TensorType padded;
    Value input =
        pad(op, llvm::ArrayRef(filter).drop_front(2), strides, paddings, dilations, 0, padded);
    SymInt groups = floorDiv(padded.getSizes()[1], filter[1]);
    if (groups == 1)
      return (filter.size() == 3   ? slide<linalg::Conv1DNcwFcwOp>(op, {input, get(weight)}, sums,
                                                                   strides, dilations)
              : filter.size() == 4 ? slide<linalg::Conv2DNchwFchwOp>(op, {input, get(weight)}, sums,
                                                                     strides, dilations)
                                   : slide<linalg::Conv3DNcdhwFcdhwOp>(op, {input, get(weight)},
                                                                       sums, strides, dilations));
    if (filter[0] == groups && filter[1] == 1)
      return slide<linalg::DepthwiseConv2DNchwChwOp>(
          op, {input, view(weight, {groups, filter[2], filter[3]})}, sums, strides, dilations);
    auto split = [&](TensorType whole, size_t axis) {
      Shape sizes = whole.getShape();
      sizes[axis] = floorDiv(sizes[axis], groups);
      sizes.insert(sizes.begin() + axis, groups);
      return whole.with(sizes);
    };
    Values operands{reshape(input, padded, split(padded, 1)),
                    view(weight, split(getTensorType(weight), 0).getShape())};
    Value result = slide<linalg::Conv2DNgchwGfchwOp>(
        op, operands, reshape(sums, type, split(type, 1)), strides, dilations);
    return reshape(result, split(type, 1), type);
  }

  Value lower(torch::OperatorOp op) {
    if (op.getName() == "aten.max_pool2d")
      return lowerMaxPool(op);
    RUSHLIGHT_ASSERT(op.getName() == "aten.convolution");
    TensorType type = getTensorType(op.getResult(0));
    TensorType wide = type.with(getComputeType(type.getDType()));
    Value sums;
    if (op.getNumOperands() == 3) {
      Shape column(type.getRank() - 1, 1);
      column[0] = type.getSizes()[1];
      sums = cast(view(op.getOperand(2), column), getTensorType(op.getOperand(2)).getDType(), wide);
    }
    Value result = convolve(op, sums ? sums : makeNeutral(wide, Combiner::Sum), wide);
    return wide == type ? result : cast(result, wide.getDType(), type);
  }
};
} // namespace

std::unique_ptr<mlir::Pass> exporter::createLowerToLinalgPass(bool appendsWeights) {
  return makePass(
      "rushlight-lower-to-linalg", "Write primitives as Linalg on tensors",
      [=](mlir::ModuleOp module) { LinalgLowering(module, appendsWeights).run(); },
      [](mlir::DialectRegistry &registry) {
        registry.insert<arith::ArithDialect, mlir::cf::ControlFlowDialect,
                        mlir::complex::ComplexDialect, linalg::LinalgDialect,
                        mlir::math::MathDialect, mlir::ml_program::MLProgramDialect,
                        mlir::scf::SCFDialect, tensor::TensorDialect>();
      });
}
