/// Recurrent layers.
#include "Recurrent.h"

#include <utility>

using namespace rushlight;
using namespace rushlight::ops;

Tensors ops::runSequence(SymInt count, Tensors &states, size_t recorded, bool isReversed,
                         const LoopStep &step) {
  constexpr int64_t maxUnrolledSteps = 128;
  auto getTime = [&](SymInt done) { return isReversed ? count - 1 - done : done; };
  Tensors histories;
  if (count.isConstant() && (count > 0 && count <= maxUnrolledSteps).isTrue()) {
    std::vector<Tensors> rows(recorded, Tensors(count.getConstantTerm()));
    for (int64_t done = 0; done < count.getConstantTerm(); ++done) {
      states = step(getTime(done), states);
      for (size_t kind = 0; kind < recorded; ++kind)
        rows[kind][getTime(done).getConstantTerm()] = unsqueeze(states[kind], 0);
    }
    for (const Tensors &each : rows)
      histories.push_back(concatenate(each, 0));
    return histories;
  }
  ptrdiff_t kinds = std::ssize(states);
  for (size_t kind = 0; kind < recorded; ++kind)
    states.push_back(full(concat({count}, states[kind].getSizes()), 0, states[kind].getDType()));
  states = runLoop(count, states, [&](SymInt done, const Tensors &carried) {
    Tensors next = step(getTime(done), {carried.begin(), carried.begin() + kinds});
    for (size_t kind = 0; kind < recorded; ++kind)
      next.push_back(withRow(carried[kinds + kind], getTime(done), next[kind]));
    return next;
  });
  histories.assign(states.begin() + kinds, states.end());
  states.resize(kinds);
  return histories;
}

/// `x @ weight.T + bias`, in the compute type.
static Tensor project(const Tensor &x, const Tensor &weight, const OptionalTensor &bias) {
  requireRank(x, 2, "each input and state");
  requireRank(weight, 2, "each weight");
  requireFloat(x);
  requireSameDType(x, weight);
  Tensor result = multiplyMatrices(x, transpose(weight, 0, 1));
  return bias ? result + matchSizes(*bias, {result.getSize(1)}, "each bias").to(result.getDType())
              : result;
}

/// Cuts a projection into `count` gates with the sizes of `state`.
static Tensors splitGates(const Tensor &projected, int count, const Tensor &state) {
  requireRank(state, 2, "each state");
  SymInt width = state.getSize(1);
  Tensor matched = matchSizes(projected, {state.getSize(0), count * width}, "the gates");
  Tensors gates;
  for (int gate = 0; gate < count; ++gate)
    gates.push_back(slice(matched, 1, gate * width, width));
  return gates;
}

/// Gives the next states from the projections of the input and of the first state.
using Cell = Tensors (*)(const Tensor &input, const Tensor &hidden, const Tensors &states);

template <bool IsRelu>
static Tensors plainCell(const Tensor &input, const Tensor &hidden, const Tensors &states) {
  Tensor total = splitGates(input, 1, states[0])[0] + splitGates(hidden, 1, states[0])[0];
  return {IsRelu ? maximum(total, 0) : tanh(total)};
}

static Tensors gruCell(const Tensor &input, const Tensor &hidden, const Tensors &states) {
  Tensors x = splitGates(input, 3, states[0]), h = splitGates(hidden, 3, states[0]);
  Tensor candidate = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
  return {(widen(states[0]) - candidate) * sigmoid(x[1] + h[1]) + candidate};
}

static Tensors lstmCell(const Tensor &input, const Tensor &hidden, const Tensors &states) {
  Tensors x = splitGates(input, 4, states[1]), h = splitGates(hidden, 4, states[1]);
  Tensor memory =
      sigmoid(x[1] + h[1]) * widen(states[1]) + sigmoid(x[0] + h[0]) * tanh(x[2] + h[2]);
  return {sigmoid(x[3] + h[3]) * tanh(memory), memory};
}

namespace {
/// One direction of one layer.
struct RecurrentLayer {
  Tensors step(const Tensor &projected, const Tensors &states) const {
    Tensors next = cell(projected, project(states[0], hiddenWeight, hiddenBias), states);
    DType dtype = hiddenWeight.getDType();
    if (projection)
      next[0] = project(next[0].to(dtype), *projection, std::nullopt);
    for (Tensor &state : next)
      state = state.to(dtype);
    return next;
  }

  /// Takes [steps, batch, features] to the first state after each step, and advances `states`.
  Tensor run(const Tensor &sequence, Tensors &states, bool isReversed) const {
    SymInt count = sequence.getSize(0), batch = sequence.getSize(1);
    require(count > 0, "expected at least one step, got {}", count);
    // One product serves the inputs of all steps.
    Tensor projected =
        project(reshape(sequence, {count * batch, sequence.getSize(2)}), inputWeight, inputBias);
    return runSequence(count, states, 1, isReversed, [&](SymInt time, const Tensors &before) {
      Tensors next = step(slice(projected, 0, time * batch, batch), before);
      for (size_t kind = 0; isLive && kind < next.size(); ++kind)
        next[kind] = where(unsqueeze(getRow(*isLive, time), 1), next[kind], before[kind]);
      return next;
    })[0];
  }

  Cell cell;
  Tensor inputWeight, hiddenWeight;
  OptionalTensor inputBias, hiddenBias, projection;
  /// [steps, batch], if the sequences differ in length.
  OptionalTensor isLive;
};
} // namespace

/// The output, and then each kind of state for all layers.
static Tensors runLayers(Cell cell, const Tensor &input, const Tensors &initial,
                         const Tensors &parameters, bool hasBiases, int64_t depth, double dropout,
                         bool train, bool isBidirectional, bool isBatchFirst,
                         const OptionalTensor &isLive = {}) {
  requireRank(input, 3, "the input");
  Tensor x = isBatchFirst ? transpose(input, 0, 1) : input;
  int64_t directions = isBidirectional ? 2 : 1, plain = hasBiases ? 4 : 2,
          given = parameters.size();
  require(depth > 0 && depth <= given, "{} parameters do not fit {} layers", given, depth);
  int64_t count = depth * directions;
  bool projects = cell == lstmCell && given == count * (plain + 1);
  require(projects || given == count * plain, "{} parameters do not fit {} layers", given, depth);

  std::vector<Tensors> finals(initial.size());
  Tensors outputs;
  for (int64_t index = 0; index < count; ++index) {
    const Tensor *own = &parameters[index * (plain + projects)];
    auto pick = [&](bool exists, int64_t place) {
      return exists ? OptionalTensor(own[place]) : std::nullopt;
    };
    RecurrentLayer layer{
        cell,  own[0], own[1], pick(hasBiases, 2), pick(hasBiases, 3), pick(projects, plain),
        isLive};
    Tensors states;
    for (const Tensor &all : initial)
      states.push_back(
          select(matchSizes(all, {count, x.getSize(1), all.getSize(-1)}, "each state"), 0, index));
    outputs.push_back(layer.run(x, states, index % directions));
    for (size_t kind = 0; kind < states.size(); ++kind)
      finals[kind].push_back(unsqueeze(states[kind], 0));
    if (outputs.size() < directions)
      continue;
    x = concatenate(std::exchange(outputs, {}), 2);
    if (train && dropout != 0 && index + 1 < count)
      x = std::get<0>(dropElements(x, dropout, x.getSizes()));
  }
  Tensors results{isBatchFirst ? transpose(x, 0, 1) : x};
  for (const Tensors &states : finals)
    results.push_back(concatenate(states, 0));
  return results;
}

template <Cell How>
static TensorPair layers(const Tensor &input, const Tensor &state, const Tensors &parameters,
                         bool hasBiases, int64_t depth, double dropout, bool train,
                         bool isBidirectional, bool isBatchFirst) {
  Tensors results = runLayers(How, input, {state}, parameters, hasBiases, depth, dropout, train,
                              isBidirectional, isBatchFirst);
  return {results[0], results[1]};
}

static TensorTriple lstm(const Tensor &input, const Tensors &states, const Tensors &parameters,
                         bool hasBiases, int64_t depth, double dropout, bool train,
                         bool isBidirectional, bool isBatchFirst) {
  require(states.size() == 2, "expected two states");
  Tensors results = runLayers(lstmCell, input, states, parameters, hasBiases, depth, dropout, train,
                              isBidirectional, isBatchFirst);
  return {results[0], results[1], results[2]};
}

/// For packed sequences: `data` has a row for each sequence that still goes on, step after step.
static Tensors runPacked(Cell cell, const Tensor &data, const Tensor &batchSizes,
                         const Tensors &initial, const Tensors &parameters, bool hasBiases,
                         int64_t depth, double dropout, bool train, bool isBidirectional) {
  requireRank(data, 2, "the data");
  requireRank(batchSizes, 1, "the batch sizes");
  SymInt batch = initial[0].getSize(1), total = data.getSize(0);
  Tensor counts = checkIndices(batchSizes, batch + 1, 0);
  SymInt given = readInteger(sum(counts, {0}));
  require(total > 0 && eq(given, total), "the batch sizes add up to {}, not {}", given, total);
  Tensor isLive = iota(batch) < unsqueeze(counts, 1);
  Tensor rows = unsqueeze(scan(Combiner::Sum, counts, 0) - counts, 1) + iota(batch);
  Tensors results = runLayers(cell, gather(data, {minimum(rows, total - 1)}), initial, parameters,
                              hasBiases, depth, dropout, train, isBidirectional, false, isLive);
  // The steps after the end of a sequence go to a spare row.
  Tensor zeros = full({total + 1, results[0].getSize(2)}, 0, data.getDType());
  results[0] = slice(scatter(Combiner::Replace, zeros, results[0], {where(isLive, rows, total)}), 0,
                     0, total);
  return results;
}

template <Cell How>
static TensorPair packedLayers(const Tensor &data, const Tensor &batchSizes, const Tensor &state,
                               const Tensors &parameters, bool hasBiases, int64_t depth,
                               double dropout, bool train, bool isBidirectional) {
  Tensors results = runPacked(How, data, batchSizes, {state}, parameters, hasBiases, depth, dropout,
                              train, isBidirectional);
  return {results[0], results[1]};
}

static TensorTriple packedLstm(const Tensor &data, const Tensor &batchSizes, const Tensors &states,
                               const Tensors &parameters, bool hasBiases, int64_t depth,
                               double dropout, bool train, bool isBidirectional) {
  require(states.size() == 2, "expected two states");
  Tensors results = runPacked(lstmCell, data, batchSizes, states, parameters, hasBiases, depth,
                              dropout, train, isBidirectional);
  return {results[0], results[1], results[2]};
}

/// PyTorch decomposes an LSTM on the CPU to these. The last result serves only oneDNN's gradient.
static auto lstmLayer(const Tensor &input, const Tensor &inputWeight, const Tensor &hiddenWeight,
                      const Tensor &inputBias, const Tensor &hiddenBias, const Tensor &hidden,
                      const Tensor &memory, bool isReversed, const Axes &batchSizes, int64_t mode,
                      SymInt width, int64_t /*depth*/, bool hasBiases, bool /*isBidirectional*/,
                      bool /*isBatchFirst*/, bool train) {
  constexpr int64_t lstmMode = 2;
  require(mode == lstmMode && batchSizes.empty(), "expected an LSTM whose input is not packed");
  require(!train, "the workspace for training is not supported");
  requireRank(input, 3, "the input");
  RecurrentLayer layer{lstmCell, inputWeight, hiddenWeight};
  if (hasBiases)
    layer = {lstmCell, inputWeight, hiddenWeight, inputBias, hiddenBias};
  Tensors states;
  for (const Tensor &state : {hidden, memory}) {
    Shape sizes{input.getSize(1), width};
    require(eq(state.getElementCount(), product(sizes)), "expected each state to hold {}, got {}",
            sizes, state);
    states.push_back(reshape(state, sizes));
  }
  Tensor output = layer.run(input, states, isReversed);
  return std::tuple(output, reshape(states[0], hidden.getSizes()),
                    reshape(states[1], memory.getSizes()), full({0}, 0, DType::U8));
}

template <Cell How>
static Tensor oneStep(const Tensor &input, const Tensor &state, const Tensor &inputWeight,
                      const Tensor &hiddenWeight, const OptionalTensor &inputBias,
                      const OptionalTensor &hiddenBias) {
  RecurrentLayer layer{How, inputWeight, hiddenWeight, inputBias, hiddenBias};
  return layer.step(project(input, inputWeight, inputBias), {state})[0];
}

static TensorPair lstmStep(const Tensor &input, const Tensors &states, const Tensor &inputWeight,
                           const Tensor &hiddenWeight, const OptionalTensor &inputBias,
                           const OptionalTensor &hiddenBias) {
  require(states.size() == 2, "expected two states");
  RecurrentLayer layer{lstmCell, inputWeight, hiddenWeight, inputBias, hiddenBias};
  Tensors next = layer.step(project(input, inputWeight, inputBias), states);
  return {next[0], next[1]};
}

template <>
void ops::registerFamily<"Recurrent">(OpRegistry &ops) {
  ops.add("aten::lstm.input(Tensor input, Tensor[] hx, Tensor[] params, bool has_biases, int "
          "num_layers, float dropout, bool train, bool bidirectional, bool batch_first) -> "
          "(Tensor, Tensor, Tensor)",
          lstm);
  ops.add(
      "aten::gru.input(Tensor input, Tensor hx, Tensor[] params, bool has_biases, int num_layers, "
      "float dropout, bool train, bool bidirectional, bool batch_first) -> (Tensor, Tensor)",
      layers<gruCell>);
  ops.add("aten::rnn_tanh.input(Tensor input, Tensor hx, Tensor[] params, bool has_biases, int "
          "num_layers, float dropout, bool train, bool bidirectional, bool batch_first) -> "
          "(Tensor, Tensor)",
          layers<plainCell<false>>);
  ops.add("aten::rnn_relu.input(Tensor input, Tensor hx, Tensor[] params, bool has_biases, int "
          "num_layers, float dropout, bool train, bool bidirectional, bool batch_first) -> "
          "(Tensor, Tensor)",
          layers<plainCell<true>>);
  ops.add(
      "aten::mkldnn_rnn_layer(Tensor input, Tensor weight0, Tensor weight1, Tensor weight2, "
      "Tensor weight3, Tensor hx_, Tensor cx_, bool reverse, int[] batch_sizes, int mode, int "
      "hidden_size, int num_layers, bool has_biases, bool bidirectional, bool batch_first, bool "
      "train) -> (Tensor, Tensor, Tensor, Tensor)",
      lstmLayer);
  ops.add("aten::lstm_cell(Tensor input, Tensor[] hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, "
          "Tensor? b_hh=None) -> (Tensor, Tensor)",
          lstmStep);
  ops.add("aten::gru_cell(Tensor input, Tensor hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, "
          "Tensor? b_hh=None) -> Tensor",
          oneStep<gruCell>);
  ops.add("aten::rnn_tanh_cell(Tensor input, Tensor hx, Tensor w_ih, Tensor w_hh, Tensor? "
          "b_ih=None, Tensor? b_hh=None) -> Tensor",
          oneStep<plainCell<false>>);
  ops.add("aten::rnn_relu_cell(Tensor input, Tensor hx, Tensor w_ih, Tensor w_hh, Tensor? "
          "b_ih=None, Tensor? b_hh=None) -> Tensor",
          oneStep<plainCell<true>>);
  ops.add("aten::lstm.data(Tensor data, Tensor batch_sizes, Tensor[] hx, Tensor[] params, bool "
          "has_biases, int num_layers, float dropout, bool train, bool bidirectional) -> (Tensor, "
          "Tensor, Tensor)",
          packedLstm);
  ops.add("aten::gru.data(Tensor data, Tensor batch_sizes, Tensor hx, Tensor[] params, bool "
          "has_biases, int num_layers, float dropout, bool train, bool bidirectional) -> (Tensor, "
          "Tensor)",
          packedLayers<gruCell>);
  ops.add("aten::rnn_tanh.data(Tensor data, Tensor batch_sizes, Tensor hx, Tensor[] params, bool "
          "has_biases, int num_layers, float dropout, bool train, bool bidirectional) -> (Tensor, "
          "Tensor)",
          packedLayers<plainCell<false>>);
  ops.add("aten::rnn_relu.data(Tensor data, Tensor batch_sizes, Tensor hx, Tensor[] params, bool "
          "has_biases, int num_layers, float dropout, bool train, bool bidirectional) -> (Tensor, "
          "Tensor)",
          packedLayers<plainCell<true>>);
}
