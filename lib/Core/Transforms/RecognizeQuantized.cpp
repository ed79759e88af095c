/// Programs spell a quantised weight in many ways: with PyTorch's quantisation ops, with bit
/// arithmetic on the bytes of a GGUF tensor, or in an inlined kernel. This pass goes by what the
/// indices show, and so needs no pattern for each.
#include "UniqueOps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Expansion.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Support/Polynomial.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::OpOperand;
using mlir::Value;

/// Fewer neighbours that share a byte are codes that are packed, and not a block.
static constexpr int64_t minBlockSize = 8;

static DType getDType(Value value) { return getTensorType(value).getDType(); }

static void markRecomputed(Operation *op) {
  op->setDiscardableAttr(recomputedAttrName, mlir::UnitAttr::get(op->getContext()));
}

namespace {
/// A value behind the right operand, with the views that lead from it to the operand, last first.
struct Term {
  OpOperand *use;
  Indices indices;
  llvm::SmallVector<Operation *> views;

  Term getOperand(size_t number) const {
    return {&use->get().getDefiningOp()->getOpOperand(number), indices, views};
  }
};

/// The operands of `codes * parameter` or `codes + parameter`.
struct Operands {
  Term codes, parameter;
};

class Recognizer {
public:
  Recognizer(MatmulOp matmul, const llvm::DenseSet<Value> &loadTimeValues)
      : matmul(matmul), loadTimeValues(loadTimeValues), builder(matmul.getLoc(), matmul),
        sizes(matmul.getRhs().getType().getShape()),
        operand{&matmul.getRhsMutable(), getVariables(".i", sizes)} {}

  void run() {
    std::optional<Expansion> whole = findExpansion(*operand.use, operand.indices, loadTimeValues);
    auto isKept = [&](Operation *step) { return loadTimeValues.contains(step->getResult(0)); };
    if (!whole || llvm::all_of(whole->steps, isKept))
      return;
    for (Operation *step : whole->steps)
      if (!isFree(step))
        markRecomputed(step);
    BlockFormat format{countBits(*whole), findSharedRun(*whole, isFloat)};
    DequantizeOp op = separateScales(format);
    if (!op)
      op = DequantizeOp::create(builder, matmul.getRhs().getType(), format, matmul.getRhs(),
                                Value(), Value());
    markRecomputed(op);
    matmul.getRhsMutable().set(op);
  }

private:
  SymInt getDepthVariable() const { return operand.indices.end()[-2]; }
  int64_t getDepth() const { return sizes.end()[-2].getConstant().value_or(1); }

  /// For how many neighbours along the depth `position` is the same.
  int64_t findSharedRun(SymInt position) const {
    SymInt variable = getDepthVariable();
    if (variable.isConstant())
      return 1;
    int64_t run = getDepth();
    for (const sym::Term &term : sym::toTerms(position))
      for (const sym::Atom *atom : term.factors)
        if (atom->kind == sym::Atom::FloorDiv && atom->lhs == variable)
          run = std::gcd(run, atom->rhs.getConstant().value_or(1));
    SymInt within = SymInt::symbol("within", 0, run - 1);
    SymInt anyStep = SymInt::symbol("block") * run + within;
    return position.substitute(variable, anyStep).dependsOn(within) ? 1 : run;
  }

  /// The same for all the reads whose dtype `counts`.
  int64_t findSharedRun(const Expansion &expansion, bool (*counts)(DType)) const {
    int64_t run = getDepth();
    for (auto [use, position] : expansion.reads)
      if (counts(getDType(use->get())))
        run = std::gcd(run, findSharedRun(position));
    return run;
  }

  int64_t findSharedRun(const Term &term, bool (*counts)(DType)) const {
    return findSharedRun(*findExpansion(*term.use, term.indices, loadTimeValues), counts);
  }

  static bool isAny(DType) { return true; }

  /// From the bytes of the weights that differ within a block.
  int64_t countBits(const Expansion &expansion) const {
    llvm::DenseSet<Value> planes;
    int64_t bytes = 0, widest = 1;
    for (auto [use, position] : expansion.reads) {
      Value plane = use->get();
      if (isFree(plane.getDefiningOp()) || findSharedRun(position) >= minBlockSize ||
          !planes.insert(plane).second)
        continue;
      bytes += *getTensorType(plane).getByteCount().getConstant();
      widest = std::max(widest, getByteSize(getDType(plane)));
    }
    int64_t elements = getDepth() * sizes.back().getConstant().value_or(1);
    return std::clamp<int64_t>(8 * bytes / elements, 1, 8 * widest);
  }

  bool changesNoValue(CastOp cast) {
    DType from = getDType(cast.getInput()), to = getDType(cast);
    return (isHalf(from) && to == DType::F32) ||
           (from == DType::F32 && isHalf(to) && matmul.getExcessPrecision());
  }

  Term skipViewsAndCasts(Term term) {
    while (true) {
      Operation *op = term.use->get().getDefiningOp();
      if (isView(op)) {
        term.indices = getViewedIndices(op, term.indices);
        term.views.push_back(op);
      } else if (auto cast = mlir::dyn_cast<CastOp>(op); !cast || !changesNoValue(cast)) {
        return term;
      }
      term = term.getOperand(0);
    }
  }

  /// If the term is that map, in the matmul's precision, of integer codes and a value of each
  /// block.
  std::optional<Operands> match(const Term &term, MapKind kind) {
    Term inner = skipViewsAndCasts(term);
    auto map = inner.use->get().getDefiningOp<MapOp>();
    if (!map || map.getKind() != kind || !map->hasAttr(recomputedAttrName) ||
        getDType(map) != getDType(matmul) || !isFloat(getDType(map)))
      return std::nullopt;
    for (size_t number = 0; number < (kind == MapKind::Sub ? 1 : 2); ++number) {
      Operands operands{inner.getOperand(number), inner.getOperand(1 - number)};
      if (findSharedRun(operands.parameter, isAny) >= minBlockSize &&
          findSharedRun(operands.codes, isInteger) < minBlockSize)
        return operands;
    }
    return std::nullopt;
  }

  /// Gives `value`, which has the sizes of `term`, those of the operand.
  Value applyViews(Value value, const Term &term) {
    for (Operation *view : llvm::reverse(term.views)) {
      Operation *copy = builder.clone(*view);
      copy->setOperand(0, value);
      copy->getResult(0).setType(getTensorType(view->getResult(0)).with(getDType(value)));
      value = copy->getResult(0);
    }
    return value;
  }

  /// The codes with the operand's sizes. With excess precision they are not rounded, neither as
  /// they become floats nor after a zero point is applied.
  Value rebuildCodes(const Term &codes) {
    if (!matmul.getExcessPrecision())
      return applyViews(codes.use->get(), codes);
    for (MapKind kind : {MapKind::Add, MapKind::Sub})
      if (std::optional<Operands> shifted = match(codes, kind)) {
        Value unshifted = rebuildCodes(shifted->codes);
        Value zeroPoints = applyViews(shifted->parameter.use->get(), shifted->parameter);
        auto map = MapOp::create(builder, kind, {unshifted, zeroPoints});
        markRecomputed(map);
        return map;
      }
    Term inner = skipViewsAndCasts(codes);
    auto cast = inner.use->get().getDefiningOp<CastOp>();
    if (!cast || !isHalf(getDType(cast)))
      return applyViews(codes.use->get(), codes);
    auto exact = CastOp::create(builder, cast.getType().with(DType::F32), cast.getInput());
    markRecomputed(exact);
    return applyViews(exact, inner);
  }

  Value takeFirstOfEachBlock(Value value, const Term &term, int64_t blockSize) {
    Shape blocks = sizes, steps(sizes.size(), 1);
    blocks.end()[-2] = getDepth() / blockSize;
    steps.end()[-2] = blockSize;
    return SliceOp::create(builder, getTensorType(value).with(blocks), applyViews(value, term),
                           Shape(sizes.size(), 0), steps);
  }

  /// Null unless the last steps are `codes * scale`, with or without an offset.
  DequantizeOp separateScales(BlockFormat format) {
    std::optional<Operands> added = match(operand, MapKind::Add);
    std::optional<Operands> shifted = added ? added : match(operand, MapKind::Sub);
    std::optional<Operands> scaled = match(shifted ? shifted->codes : operand, MapKind::Mul);
    if (!scaled)
      return {};
    format.size = findSharedRun(scaled->parameter, isAny);
    if (shifted)
      format.size = std::gcd(format.size, findSharedRun(shifted->parameter, isAny));
    format.hasOffset = shifted.has_value();

    Value codes = rebuildCodes(scaled->codes);
    Value scales =
        takeFirstOfEachBlock(scaled->parameter.use->get(), scaled->parameter, format.size);
    Value offsets;
    if (shifted) {
      offsets = shifted->parameter.use->get();
      if (!added) {
        offsets = MapOp::create(builder, MapKind::Neg, offsets);
        markRecomputed(offsets.getDefiningOp());
      }
      offsets = takeFirstOfEachBlock(offsets, shifted->parameter, format.size);
    }
    return DequantizeOp::create(builder, codes.getType(), format, codes, scales, offsets);
  }

  MatmulOp matmul;
  const llvm::DenseSet<Value> &loadTimeValues;
  mlir::ImplicitLocOpBuilder builder;
  Shape sizes;
  Term operand;
};
} // namespace

static void recognizeQuantized(mlir::Block &body) {
  llvm::DenseSet<Value> loadTimeValues = findLoadTimeValues(body);
  for (MatmulOp matmul : body.getOps<MatmulOp>())
    if (!matmul.isPacked() && !loadTimeValues.contains(matmul.getRhs()) &&
        matmul.getRhs().getType().getElementCount() != 0)
      Recognizer(matmul, loadTimeValues).run();
  dropDeadOps(body);
}

std::unique_ptr<mlir::Pass> core::createRecognizeQuantizedPass() {
  return makePass("rushlight-recognize-quantized", "Find the quantised operands of matmuls",
                  [](mlir::ModuleOp module) {
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      recognizeQuantized(function.front());
                  });
}
