#include "KeySurvey.h"

#include "Common/Arithmetic.h"
#include "Common/Elementary/Term.h"

#include <limits>

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// So many warps share the operands of one set of keys.
static constexpr int64_t chunkCount = 256;
static constexpr int64_t maxKeys = std::numeric_limits<int32_t>::max();

static bool dependsOn(Operation *op, SymInt variable) {
  return !variable.isConstant() && BodyEvaluator::getExpression(op).dependsOn(variable);
}

static bool dependsOn(const OpSet &ops, SymInt variable) {
  return llvm::any_of(ops, [&](Operation *op) { return ::dependsOn(op, variable); });
}

static OpSet findSources(Value value) {
  OpSet sources = {value.getDefiningOp()};
  for (Operation &op : llvm::reverse(*value.getParentBlock()))
    if (sources.contains(&op))
      for (Value operand : op.getOperands())
        sources.insert(operand.getDefiningOp());
  return sources;
}

std::optional<KeySurvey> KeySurvey::addStepsIfUseful(CudaEmitter &emitter,
                                                     const AttentionProblem &problem,
                                                     const AttentionSchedule &schedule) {
  OpSet ofScore = findSources(problem.softmax->score);
  // A bias for each head would cost as much to read as the survey could save.
  bool readsBias = !problem.batchVariables.empty() && llvm::any_of(ofScore, [&](Operation *op) {
    return mlir::isa<LoadOp>(op) && ::dependsOn(op, problem.batchVariables.back()) &&
           ::dependsOn(op, problem.queryVariable) && ::dependsOn(op, problem.keyVariable);
  });
  if (schedule.countRowBlocks(problem).getRange().max < 2 || schedule.keyWarps > 1 || readsBias ||
      !::dependsOn(ofScore, problem.queryVariable) ||
      !hasMaskedScores(emitter.kernel, problem.keyVariable))
    return std::nullopt;
  KeySurvey survey(emitter, problem, schedule, ofScore);
  emitter.onlyIf(survey.runs, [&] { survey.addStep(); });
  return survey;
}

KeySurvey::KeySurvey(CudaEmitter &emitter, const AttentionProblem &problem,
                     const AttentionSchedule &schedule, const OpSet &ofScore)
    : emitter(emitter), problem(problem), schedule(schedule),
      runs(problem.keys >= (isHalf(problem.valueType) ? 1024 : 256) && problem.keys <= maxKeys) {
  for (auto [variable, extent] : llvm::zip(problem.batchVariables, problem.batchExtents))
    if (::dependsOn(ofScore, variable)) {
      maskRows.variables.push_back(variable);
      maskRows.extents.push_back(extent);
    }
  maskRows.variables.push_back(problem.queryVariable);
  maskRows.extents.push_back(problem.queries);
}

void KeySurvey::addStep() {
  SymInt rows = maskRows.getSize(), chunks = problem.keySets * chunkCount;
  rangesOffset = emitter.reserveWorkspace(rows * 2 * getByteSize(DType::I32));
  magnitudesOffset = emitter.reserveWorkspace(chunks * getByteSize(DType::F32));
  emitter.addStep({ceilDiv(chunks + rows, attentionWarps), attentionThreads, "survey-keys"}, [&] {
    SymInt number = emitter.block * attentionWarps + emitter.warp;
    emitter.when(
        number < chunks, [&] { surveyOperands(number); },
        [&] {
          emitter.when(number < chunks + rows,
                       [&] { surveyMask(emitter.let(number - chunks, rows - 1)); });
        });
  });
}

/// It keeps two ranges, as a row that sees no key weighs alike all that -infinity does not hide.
void KeySurvey::surveyMask(SymInt number) {
  Point row = emitter.locate(number, maskRows.variables, maskRows.extents);
  row.values[problem.softmax->product] = emitter.constant(emitter.getF32Type(), 0);
  auto toI32 = [&](SymInt key) {
    return emitter.convert(emitter.evaluate(key), DType::I64, DType::I32);
  };
  Value all = toI32(problem.keys), none = toI32(0);
  constexpr std::array<double, 2> bounds = {mostHidden, std::numeric_limits<float>::lowest()};
  Values found = emitter.loop(
      ceilDiv(problem.keys, warpSize), {all, none, all, none, none}, [&](SymInt pass, Values next) {
        // The last lanes repeat the last key.
        SymInt key = min(pass * warpSize + emitter.laneInWarp, problem.keys - 1);
        Point point = row.with(problem.keyVariable, emitter.let(key, problem.keys - 1));
        Term score{&emitter, emitter.compute(problem.softmax->score, point)};
        for (auto [which, bound] : llvm::enumerate(bounds)) {
          Value isHidden = (score < bound).value, &first = next[2 * which];
          Value &end = next[2 * which + 1];
          first = emitter.select(isHidden, first,
                                 emitter.combine(Combiner::Min, DType::I32, first, toI32(key)));
          end = emitter.select(isHidden, end, toI32(key + 1));
        }
        next.back() = emitter.select((score > leastVisible).value, toI32(1), next.back());
        return next;
      });
  Value sees = emitter.convert(emitter.combineInWarp(Combiner::Max, DType::I32, found.back()),
                               DType::I32, DType::Bool);
  for (auto [side, combiner] : llvm::enumerate(std::array{Combiner::Min, Combiner::Max})) {
    Value own = emitter.select(sees, found[side], found[2 + side]);
    emitter.store(emitter.combineInWarp(combiner, DType::I32, own),
                  emitter.getWorkspace(rangesOffset), DType::I32, number * 2 + side,
                  {1, eq(emitter.laneInWarp, 0).asInt()});
  }
}

Value KeySurvey::addMagnitudes(const BodyMatrix &matrix, const Point &heads, SymInt chunk,
                               Value total) {
  constexpr int64_t stride = chunkCount * warpSize;
  int64_t width = maxAccessBytes / getByteSize(problem.keyType);
  SymInt across = ceilDiv(matrix.columns.getSize(), width);
  SymInt first = chunk * warpSize, items = matrix.rows.getSize() * across;
  return emitter.loop(
      emitter.let(ceilDiv(max(items - first, 0), stride)), {total},
      [&](SymInt pass, const Values &before) -> Values {
        SymInt item = pass * stride + first + emitter.laneInWarp;
        SymInt row = emitter.let(floorDiv(item, across));
        Point point = matrix.locate(emitter, heads, row,
                                    emitter.let(item - row * across, across - 1) * width, width);
        Term elements{&emitter, computeOperand(emitter, *matrix.body, point, DType::F32)};
        Value sum = emitCombineLanes(emitter, Combiner::Sum, DType::F32, abs(elements).value);
        return {emitter.combine(Combiner::Sum, DType::F32, before[0], sum)};
      })[0];
}

void KeySurvey::surveyOperands(SymInt number) {
  Point heads = problem.locateKeys(emitter, floorDiv(number, chunkCount));
  Value total = emitter.constant(emitter.getF32Type(), 0);
  for (const BodyMatrix *matrix : {&problem.queryMatrix, &problem.keyMatrix, &problem.valueMatrix})
    total = addMagnitudes(*matrix, heads, floorMod(number, chunkCount), total);
  emitter.store(emitter.combineInWarp(Combiner::Sum, DType::F32, total),
                emitter.getWorkspace(magnitudesOffset), DType::F32, number,
                {1, eq(emitter.laneInWarp, 0).asInt()});
}

/// The first and the end, as i64. Each warp reads all that the block needs, and so all agree.
Values KeySurvey::readNeededKeys(AttentionBlock &block) {
  Value all = emitter.evaluate(problem.keys), none = emitter.evaluate(0);
  Values range = {all, none};
  constexpr std::array combiners = {Combiner::Min, Combiner::Max};
  for (int64_t first = 0; first < schedule.getBlockRows(); first += warpSize) {
    SymInt row = min(block.getFirstRow() + first + emitter.laneInWarp, problem.rows - 1);
    Point point = problem.locateRow(emitter, block.heads, emitter.let(row, problem.rows - 1));
    for (auto [side, combiner] : llvm::enumerate(combiners)) {
      Value key = emitter.load(emitter.getWorkspace(rangesOffset), DType::I32,
                               maskRows.getIndex(emitter, point) * 2 + side);
      range[side] = emitter.combine(combiner, DType::I64, range[side],
                                    emitter.convert(key, DType::I32, DType::I64));
    }
  }
  Lanes chunks{chunkCount / warpSize};
  Value magnitudes = emitter.load(
      emitter.getWorkspace(magnitudesOffset), DType::F32,
      block.keySet * chunkCount + emitter.laneInWarp * chunks.width + chunks.getLane(), chunks);
  Term magnitude{&emitter, emitCombineLanes(emitter, Combiner::Sum, DType::F32, magnitudes)};
  Value isModerate = (magnitude < mostModerate).value;
  range = {emitter.select(isModerate, range[0], none), emitter.select(isModerate, range[1], all)};
  for (auto [key, combiner] : llvm::zip(range, combiners))
    key = emitter.combineInWarp(combiner, DType::I64, key);
  return range;
}

TileRange KeySurvey::findNeededTiles(AttentionBlock &block) {
  Values range = emitter.choose(runs, [&] { return readNeededKeys(block); },
                                {emitter.evaluate(0), emitter.evaluate(problem.keys)});
  SymInt tiles = schedule.countTiles(problem);
  SymInt start = floorDiv(emitter.name(range[0], problem.keys), schedule.getTileKeys());
  SymInt end = ceilDiv(emitter.name(range[1], problem.keys), schedule.getTileKeys());
  // A tile stays with its part, so that leaving some out changes no bits.
  SymInt first =
      emitter.let(start + floorMod(block.part - start, schedule.parts), tiles + schedule.parts);
  return {first, emitter.let(ceilDiv(max(end - first, 0), schedule.parts), tiles), schedule.parts};
}
