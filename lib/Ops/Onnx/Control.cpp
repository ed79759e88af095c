/// Branches, loops, sequences and optionals, as TorchScript's branches, loops, lists and None.
#include "Definition.h"
#include "Heads.h"

#include "rushlight/Ops/Loops.h"

namespace rushlight::ops::onnx {

static Value callScript(std::string_view name, const Values &operands) {
  return getTracer().callScriptOp(name, operands);
}

static const Tensor &asTensor(const Value &value) {
  const auto *tensor = std::get_if<Tensor>(&value);
  if (!tensor)
    fail("expected a tensor, got {}", value);
  return *tensor;
}

static SymBool readCondition(const Value &value) {
  const Tensor &tensor = asTensor(value);
  require(tensor.getDType() == DType::Bool && eq(tensor.getElementCount(), 1),
          "expected a condition of one bool, got {}", tensor);
  return SymBool::fromBit(readIntegers(reshape(tensor, {})).front());
}

static const Subgraph &asSubgraph(const Value &value) {
  const auto *object = std::get_if<std::shared_ptr<Object>>(&value);
  const auto *graph = object ? dynamic_cast<const Subgraph *>(object->get()) : nullptr;
  require(graph != nullptr, "a graph that the op needs is missing");
  return *graph;
}

static SymInt countItems(const Value &sequence) {
  return std::get<SymInt>(callScript("aten.len.t", {sequence}));
}

static Value getItem(const Value &sequence, SymInt position) {
  return callScript("aten.__getitem__.t", {sequence, position});
}

static Value append(const Value &sequence, const Value &tail) {
  return callScript("aten.add.t", {sequence, tail});
}

static std::vector<int64_t> getRanks(const Values &values) {
  std::vector<int64_t> ranks;
  for (const Value &value : values)
    if (const auto *tensor = std::get_if<Tensor>(&value))
      ranks.push_back(tensor->getRank());
  return ranks;
}

static Value ifOp(const Value &condition, const Value &thenBranch, const Value &elseBranch) {
  // A rank cannot wait until the program runs. Exporters squeeze an axis if its size turns out to
  // be 1, so where ranks differ, the branch for that rarer case is the one that fails.
  std::optional<std::vector<int64_t>> elseRanks;
  return makeList(getTracer().branch(!readCondition(condition), [&](bool isElse) {
    Values results = asSubgraph(isElse ? elseBranch : thenBranch).run({});
    std::vector<int64_t> ranks = getRanks(results);
    if (isElse)
      elseRanks = ranks;
    else if (elseRanks && elseRanks->size() == ranks.size() && *elseRanks != ranks)
      fail("the branches give tensors of the ranks {} and {}, so only else_branch can run", ranks,
           *elseRanks);
    return results;
  }));
}

namespace {
/// What a loop leaves: the values that it carried, and a list of what each trip gave besides.
struct LoopResults {
  Values carried, lists;
};
} // namespace

/// `step` takes the number of a trip and the carried values. It gives whether another trip follows,
/// the values for that, and an item for each of `listCount` lists.
static LoopResults collectTrips(SymInt limit, SymBool starts, const Values &initial,
                                size_t listCount,
                                const std::function<Values(SymInt, const Values &)> &step) {
  Values values = {starts};
  values.insert(values.end(), initial.begin(), initial.end());
  size_t firstList = values.size();
  for (size_t index = 0; index < listCount; ++index)
    values.emplace_back(makeList({}));
  values = getTracer().loop(limit, values, [&](const Values &old) {
    Values next = step(std::get<SymInt>(old.front()), {old.begin() + 1, old.begin() + firstList});
    for (size_t index = firstList; index < old.size(); ++index)
      next[index] = append(old[index], makeList({asTensor(next[index])}));
    return next;
  });
  auto middle = values.begin() + initial.size();
  return {{values.begin(), middle}, {middle, values.end()}};
}

static Tensor stackTrips(const Value &list, const Subgraph &body, size_t output) {
  return countItems(list) == 0 ? body.makeEmptyStack(output) : getTracer().stack(list);
}

static Value loop(std::optional<SymInt> count, const Value &condition, const Values &initial,
                  const Value &graph) {
  const Subgraph &body = asSubgraph(graph);
  size_t carriedCount = initial.size();
  require(body.inputCount == carriedCount + 2 && body.outputCount > carriedCount,
          "the body does not fit {} carried values", int64_t(carriedCount));
  bool hasCondition = !std::holds_alternative<None>(condition);
  SymBool starts = hasCondition ? readCondition(condition) : true;
  // Like a `while`, a loop with no count has the greatest int for its limit.
  SymInt limit = count.value_or(std::numeric_limits<int64_t>::max());
  auto [results, lists] = collectTrips(
      limit, starts, initial, body.outputCount - 1 - carriedCount, [&](SymInt trip, Values inputs) {
        inputs.insert(inputs.begin(),
                      {Tensor::fromInteger(trip), Tensor::fromInteger(1, DType::Bool)});
        Values outputs = body.run(inputs);
        // ONNX's text ignores the body's condition if the node has none, but its runtimes do not.
        outputs.front() = readCondition(outputs.front());
        return outputs;
      });
  for (size_t index = 0; index < lists.size(); ++index)
    results.emplace_back(stackTrips(lists[index], body, 1 + carriedCount + index));
  return makeList(results);
}

static Tensor reverseRows(const Tensor &tensor) { return aten("flip", tensor, Axes{0}); }

/// One number for each of `count` tensors, which is 0 if the attribute is left out.
static Axes orZeros(const std::optional<Axes> &values, size_t count, std::string_view name) {
  require(!values || values->size() == count, "expected {} items in '{}'", int64_t(count), name);
  return values.value_or(Axes(count, 0));
}

static Value scanOp(const Tensors &inputs, const Value &graph, int64_t scannedCount,
                    const std::optional<Axes> &inputAxes,
                    const std::optional<Axes> &inputDirections,
                    const std::optional<Axes> &outputAxes,
                    const std::optional<Axes> &outputDirections) {
  const Subgraph &body = asSubgraph(graph);
  require(scannedCount > 0 && scannedCount <= inputs.size(), "{} of {} inputs cannot be scanned",
          scannedCount, int64_t(inputs.size()));
  size_t stateCount = inputs.size() - scannedCount;
  require(body.inputCount == inputs.size() && body.outputCount >= stateCount,
          "the body does not fit {} states and {} scanned inputs", int64_t(stateCount),
          scannedCount);
  Axes axes = orZeros(inputAxes, scannedCount, "scan_input_axes");
  Axes directions = orZeros(inputDirections, scannedCount, "scan_input_directions");
  SymInt length = inputs[stateCount].getSize(axes[0]);
  for (int64_t index = 0; index < scannedCount; ++index)
    require(eq(inputs[stateCount + index].getSize(axes[index]), length),
            "the scanned inputs {} and {} differ in length", inputs[stateCount],
            inputs[stateCount + index]);

  size_t listCount = body.outputCount - stateCount;
  auto [results, lists] = collectTrips(
      length, true, {inputs.begin(), inputs.begin() + stateCount}, listCount,
      [&](SymInt trip, Values values) {
        for (int64_t index = 0; index < scannedCount; ++index)
          values.emplace_back(getRow(inputs[stateCount + index],
                                     directions[index] ? length - 1 - trip : trip, axes[index])
                                  .copy());
        values = body.run(values);
        values.insert(values.begin(), SymBool(true));
        return values;
      });
  axes = orZeros(outputAxes, listCount, "scan_output_axes");
  directions = orZeros(outputDirections, listCount, "scan_output_directions");
  for (size_t index = 0; index < listCount; ++index) {
    Tensor rows = slice(stackTrips(lists[index], body, stateCount + index), 0, 0, length);
    results.emplace_back(moveAxis(directions[index] ? reverseRows(rows) : rows, 0, axes[index]));
  }
  return makeList(results);
}

/// In opset 8 all tensors have a batch axis, and each member of the batch is scanned by itself.
static Value scanBatch(const OptionalTensor &lengths, const Tensors &inputs, const Value &graph,
                       int64_t scannedCount, const std::optional<Axes> &directions) {
  if (lengths)
    fail(ErrorKind::Unsupported, "'sequence_lens' is not supported");
  require(!inputs.empty(), "expected at least one input");
  SymInt batch = inputs.front().getSize(0);
  require(batch > 0, "the batch must not be empty");
  for (const Tensor &input : inputs)
    require(eq(input.getSize(0), batch), "the batches of {} and {} differ", inputs.front(), input);
  auto scanMember = [&](SymInt trip, const Values &) {
    Tensors member;
    for (const Tensor &input : inputs)
      member.push_back(getRow(input, trip).copy());
    Values values = *std::get<List>(scanOp(member, graph, scannedCount, {}, directions, {}, {}));
    values.insert(values.begin(), SymBool(true));
    return values;
  };
  Values results = collectTrips(batch, true, {}, asSubgraph(graph).outputCount, scanMember).lists;
  for (Value &result : results)
    result = slice(getTracer().stack(result), 0, 0, batch);
  return makeList(results);
}

static Value sequenceMap(const Values &inputs, const Value &graph) {
  require(!inputs.empty(), "expected at least one input");
  const Subgraph &body = asSubgraph(graph);
  SymInt length = countItems(inputs.front());
  for (const Value &input : inputs)
    if (!std::holds_alternative<Tensor>(input))
      require(eq(countItems(input), length), "the sequences differ in length");
  auto mapItem = [&](SymInt trip, const Values &) {
    Values values;
    for (const Value &input : inputs)
      values.push_back(std::holds_alternative<Tensor>(input) ? input : getItem(input, trip));
    values = body.run(values);
    values.insert(values.begin(), SymBool(true));
    return values;
  };
  return makeList(collectTrips(length, true, {}, body.outputCount, mapItem).lists);
}

/// Attention whose scores and probabilities each pass through a graph, if there is one.
static Tensor attendThroughGraphs(const Tensor &query, const Tensor &key, const Tensor &value,
                                  std::optional<double> scale, OptionalDType precision,
                                  const Value &scoreGraph, const Value &probabilityGraph) {
  Attending attending(query, key, scale);
  DType compute = attending.scores.getDType(), dtype = precision.value_or(compute);
  auto modify = [&](const Value &graph, const Tensor &tensor) {
    if (std::holds_alternative<None>(graph))
      return tensor;
    Values outputs = asSubgraph(graph).run({tensor.to(dtype).copy()});
    require(outputs.size() == 1, "expected a graph with one output");
    return matchSizes(asTensor(outputs[0]), tensor.getSizes(), "a graph's output").to(compute);
  };
  attending.scores = modify(scoreGraph, attending.scores);
  Tensor probabilities = Softmax(attending.scores, {3}).getProbabilities();
  return attending.weigh(modify(probabilityGraph, probabilities), value);
}

/// The sequence with `items` in place of those from `start` up to `end`.
static Value splice(const Value &sequence, SymInt start, SymInt end, const Values &items) {
  auto part = [&](const Value &from, const Value &to) {
    return callScript("aten.slice.t", {sequence, from, to, SymInt(1)});
  };
  return append(append(part(None(), start), makeList(items)), part(end, None()));
}

/// A position that may count from the end, as one that counts from the start.
static SymInt wrapPosition(SymInt position, SymInt length, SymInt last) {
  require(-length <= position && position <= last, "position {} is out of range for {} items",
          position, length);
  return where(position < 0, position + length, position);
}

static Value sequenceInsert(const Value &sequence, const Tensor &tensor,
                            std::optional<SymInt> position) {
  SymInt length = countItems(sequence);
  if (!position || length == 0) {
    wrapPosition(position.value_or(0), length, length);
    return append(sequence, makeList({tensor}));
  }
  SymInt place = wrapPosition(*position, length, length);
  return splice(sequence, place, place, {tensor});
}

static Value sequenceErase(const Value &sequence, SymInt position) {
  SymInt length = countItems(sequence), place = wrapPosition(position, length, length - 1);
  return splice(sequence, place, place + 1, {});
}

static Value splitToSequence(const Tensor &input, const OptionalTensor &split, int64_t dim,
                             bool keepsDims) {
  if (!split && !keepsDims)
    return callScript("aten.unbind.int", {input, SymInt(dim)});
  Shape lengths = split ? readIntegers(*split, {0, maxSize}) : Shape{1};
  if (split && split->getRank() > 0)
    return callScript("aten.split_with_sizes", {input, toList(lengths), SymInt(dim)});
  return callScript("aten.split.Tensor", {input, lengths.front(), SymInt(dim)});
}

static Value concatFromSequence(const Value &sequence, int64_t dim, bool addsAxis) {
  return callScript(addsAxis ? "aten.stack" : "aten.cat", {sequence, SymInt(dim)});
}

static Tensor optionalHasElement(const Value &input) {
  auto isPresent = std::get<SymBool>(callScript("aten.__isnot__", {input, None()}));
  return Tensor::fromInteger(isPresent.asInt(), DType::Bool);
}

static Value optionalGetElement(const Value &input) {
  require(!std::holds_alternative<None>(input), "the optional has no element");
  return callScript("prim.unchecked_cast", {input});
}

template <>
void registerFamily<"Control">(Registry &ops) {
  ops.add(1, "If(t cond, *, t then_branch, t else_branch) -> Tensor...", ifOp);
  ops.add(1, "Loop(SymInt? M, t cond, t... v_initial, *, t body) -> Tensor...", loop);
  ops.add(8,
          "Scan(Tensor? sequence_lens, Tensor... inputs, *, t body, int num_scan_inputs, int[]? "
          "directions) -> Tensor...",
          scanBatch);
  ops.add(9,
          "Scan(Tensor... inputs, *, t body, int num_scan_inputs, int[]? scan_input_axes, int[]? "
          "scan_input_directions, int[]? scan_output_axes, int[]? scan_output_directions) -> "
          "Tensor...",
          scanOp);
  ops.add(17, "SequenceMap(t... inputs, *, t body) -> Tensor...", sequenceMap);
  ops.add(1,
          "ai.onnx.preview::FlexAttention(Tensor Q, Tensor K, Tensor V, *, float? scale, "
          "ScalarType? softmax_precision, t score_mod, t prob_mod)",
          attendThroughGraphs);

  ops.add(11, "SequenceEmpty(*, int? dtype)",
          [](std::optional<int64_t>) { return Value(makeList({})); });
  ops.add(11, "SequenceConstruct(Tensor... inputs)", [](const Tensors &inputs) { return inputs; });
  ops.add(11, "SequenceLength(t input_sequence)",
          [](const Value &sequence) { return Tensor::fromInteger(countItems(sequence)); });
  ops.add(11, "SequenceAt(t input_sequence, SymInt position)", getItem);
  ops.add(11, "SequenceInsert(t input_sequence, Tensor tensor, SymInt? position)", sequenceInsert);
  ops.add(11, "SequenceErase(t input_sequence, SymInt position=-1)", sequenceErase);
  ops.add(11, "SplitToSequence(Tensor input, Tensor? split, *, int axis=0, bool keepdims=1)",
          splitToSequence);
  ops.add(11, "ConcatFromSequence(t input_sequence, *, int axis, bool new_axis=0)",
          concatFromSequence);

  ops.add(15, "Optional(t input, *, t type)",
          [](const Value &input, const Value &) { return input; });
  ops.add(15, "OptionalHasElement(t input)", optionalHasElement);
  ops.add(15, "OptionalGetElement(t input)", optionalGetElement);
}

} // namespace rushlight::ops::onnx
