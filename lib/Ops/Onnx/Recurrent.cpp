/// Recurrent layers and linear attention. Their states stay in the compute type between steps.
#include "../ATen/Recurrent.h"
#include "Layers.h"

#include <cctype>
#include <span>
#include <utility>

namespace rushlight::ops::onnx {

using Numbers = std::vector<double>;
using Names = std::vector<std::string>;
using Activation = std::function<Tensor(const Tensor &)>;

/// A function takes the parameters that it has from the front of the lists.
static Activation parseActivation(std::string name, std::span<const double> &alphas,
                                  std::span<const double> &betas) {
  auto take = [](std::span<const double> &values, double fallback) {
    return values.empty() ? fallback : std::exchange(values, values.subspan(1)).front();
  };
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name == "relu" || name == "tanh" || name == "sigmoid" || name == "softplus")
    return [name](const Tensor &x) { return aten(name, x); };
  if (name == "softsign")
    return [](const Tensor &x) { return x / (1 + abs(x)); };
  if (name == "leakyrelu")
    return [alpha = take(alphas, 0.01)](const Tensor &x) { return aten("leaky_relu", x, alpha); };
  if (name == "thresholdedrelu")
    return [alpha = take(alphas, 1)](const Tensor &x) { return where(x > alpha, x, 0); };
  if (name == "elu")
    return [alpha = take(alphas, 1)](const Tensor &x) { return aten("elu", x, alpha); };
  bool isHard = name == "hardsigmoid";
  require(isHard ||
              ((name == "affine" || name == "scaledtanh") && !alphas.empty() && !betas.empty()),
          "there is no activation '{}', or it lacks its alpha and beta", name);
  double alpha = take(alphas, 0.2), beta = take(betas, 0.5);
  if (name == "scaledtanh")
    return [=](const Tensor &x) { return alpha * tanh(beta * x); };
  return [=](const Tensor &x) { return isHard ? clamp(alpha * x + beta, 0, 1) : alpha * x + beta; };
}

/// `x @ weight.T`, in the compute type.
static Tensor project(const Tensor &x, const Tensor &weight) {
  return multiplyMatrices(x.to(weight.getDType()), transpose(weight, 0, 1));
}

namespace {
/// What a step needs of one direction of a layer.
struct Cell {
  /// The part of the last axis that belongs to `count` gates.
  Tensor getGates(const Tensor &all, int64_t first, int64_t count = 1) const {
    return slice(all, -1, first * width, count * width);
  }
  /// The state's share in those gates.
  Tensor recur(const Tensor &state, int64_t first, int64_t count) const {
    Tensor sums = project(state, slice(weight, 0, first * width, count * width));
    return bias ? sums + getGates(*bias, first, count) : sums;
  }
  Tensor activate(size_t index, const Tensor &x) const {
    return activations[index](clip ? clamp(x, -*clip, *clip) : x);
  }

  int64_t direction;
  SymInt width;
  Tensor weight;
  OptionalTensor bias;
  std::span<const Activation> activations;
  std::optional<double> clip;
};

/// Gives the next states from the input's share in all gates.
using Step = std::function<Tensors(const Cell &cell, const Tensor &input, const Tensors &states)>;

/// The operands that RNN, GRU and LSTM have in common.
struct Layer {
  /// Y, and then the last value of each state. `defaults` has the activations of one direction.
  Tensors run(int64_t gates, const Names &defaults, const std::vector<OptionalTensor> &initial,
              const Step &step) const {
    requireRank(x, 3, "X");
    requireRank(r, 3, "R");
    requireFloat(x);
    size_t way = parseMode("direction", direction, {"forward", "reverse", "bidirectional"});
    int64_t directions = way == 2 ? 2 : 1;
    Tensor sequence = toTimeFirst(x);
    SymInt count = sequence.getSize(0), batch = sequence.getSize(1), features = w.getSize(-1);
    SymInt width = givenWidth.value_or(r.getSize(2));
    Tensor rows =
        reshape(matchSizes(sequence, {count, batch, features}, "X"), {count * batch, features});
    std::vector<Activation> activations = parseActivations(defaults, directions);
    OptionalTensor ends = getEnds(count, batch);

    std::vector<Tensors> parts(1 + initial.size());
    for (int64_t index = 0; index < directions; ++index) {
      auto pick = [&](const Tensor &all, const Shape &sizes, std::string_view name) {
        requireSameDType(x, all);
        return select(matchSizes(all, concat({directions}, sizes), name), 0, index);
      };
      // One product serves the inputs of all steps.
      Tensor inputs = project(rows, pick(w, {gates * width, features}, "W"));
      Cell cell{index,
                width,
                pick(r, {gates * width, width}, "R"),
                std::nullopt,
                std::span(activations).subspan(index * defaults.size()),
                clip};
      if (b) {
        Tensor biases = widen(pick(*b, {2 * gates * width}, "B"));
        inputs = inputs + cell.getGates(biases, 0, gates);
        cell.bias = cell.getGates(biases, gates, gates);
      }
      Tensors states;
      for (const OptionalTensor &all : initial)
        states.push_back(all ? widen(pick(toTimeFirst(*all), {batch, width}, "each state"))
                             : full({batch, width}, 0, inputs.getDType()));
      auto advance = [&](SymInt time, const Tensors &before) {
        Tensors next = step(cell, slice(inputs, 0, time * batch, batch), before);
        for (size_t kind = 0; ends && kind < next.size(); ++kind)
          next[kind] = where(*ends > time, next[kind], before[kind]);
        return next;
      };
      Tensor outputs = runSequence(count, states, 1, way == 1 || index == 1, advance)[0];
      if (ends)
        outputs = where(getIndexAlong(outputs.getSizes(), 0) < *ends, outputs, 0);
      parts[0].push_back(unsqueeze(outputs, 1));
      for (size_t kind = 0; kind < states.size(); ++kind)
        parts[1 + kind].push_back(
            unsqueeze(ends ? where(*ends > 0, states[kind], 0) : states[kind], 0));
    }
    Tensor outputs = concatenate(parts[0], 1).to(x.getDType());
    Tensors results{isBatchFirst ? moveAxis(outputs, 2, 0) : outputs};
    for (size_t kind = 1; kind < parts.size(); ++kind)
      results.push_back(toTimeFirst(concatenate(parts[kind], 0).to(x.getDType())));
    return results;
  }

  /// It is its own inverse.
  Tensor toTimeFirst(const Tensor &tensor) const {
    return isBatchFirst ? transpose(tensor, 0, 1) : tensor;
  }

  /// The checked lengths of the sequences, as a column.
  OptionalTensor getEnds(SymInt count, SymInt batch) const {
    if (!lengths)
      return std::nullopt;
    Tensor ends = unsqueeze(matchSizes(*lengths, {batch}, "'sequence_lens'"), 1).to(DType::I64);
    return guard(ends, (ends >= 0) & (ends <= count),
                 makeMessage("there are {} steps, so no sequence has the length {}", count));
  }

  std::vector<Activation> parseActivations(const Names &defaults, int64_t directions) const {
    size_t count = defaults.size() * directions;
    // RNN's schema lists two even for one direction.
    require(names.empty() || names.size() == count || names.size() == 2 * defaults.size(),
            "expected {} activations, got {}", int64_t(count), std::ssize(names));
    std::span<const double> alphasLeft = alphas, betasLeft = betas;
    std::vector<Activation> activations(count);
    for (size_t index = 0; index < count; ++index)
      activations[index] = parseActivation(
          names.empty() ? defaults[index % defaults.size()] : names[index], alphasLeft, betasLeft);
    return activations;
  }

  Tensor x, w, r;
  OptionalTensor b, lengths;
  Numbers alphas, betas;
  Names names;
  std::optional<double> clip;
  std::string direction;
  std::optional<SymInt> givenWidth;
  bool isBatchFirst;
};
} // namespace

static TensorPair runRnn(const Tensor &x, const Tensor &w, const Tensor &r, const OptionalTensor &b,
                         const OptionalTensor &lengths, const OptionalTensor &hidden,
                         const Numbers &alphas, const Numbers &betas, const Names &activations,
                         std::optional<double> clip, const std::string &direction,
                         std::optional<SymInt> width, bool isBatchFirst) {
  auto step = [](const Cell &cell, const Tensor &input, const Tensors &states) -> Tensors {
    return {cell.activate(0, input + cell.recur(states[0], 0, 1))};
  };
  Layer layer{x,     w,           r,    b,         lengths, alphas,
              betas, activations, clip, direction, width,   isBatchFirst};
  Tensors results = layer.run(1, {"Tanh"}, {hidden}, step);
  return {results[0], results[1]};
}

static TensorPair runGru(const Tensor &x, const Tensor &w, const Tensor &r, const OptionalTensor &b,
                         const OptionalTensor &lengths, const OptionalTensor &hidden,
                         const Numbers &alphas, const Numbers &betas, const Names &activations,
                         std::optional<double> clip, const std::string &direction,
                         std::optional<SymInt> width, bool isBatchFirst, bool resetsLast) {
  auto step = [&](const Cell &cell, const Tensor &input, const Tensors &states) -> Tensors {
    Tensor own = cell.recur(states[0], 0, resetsLast ? 3 : 2);
    auto getGate = [&](int64_t gate) {
      return cell.activate(0, cell.getGates(input, gate) + cell.getGates(own, gate));
    };
    Tensor update = getGate(0), reset = getGate(1);
    Tensor recalled =
        resetsLast ? reset * cell.getGates(own, 2) : cell.recur(reset * states[0], 2, 1);
    return {(1 - update) * cell.activate(1, cell.getGates(input, 2) + recalled) +
            update * states[0]};
  };
  Layer layer{x,     w,           r,    b,         lengths, alphas,
              betas, activations, clip, direction, width,   isBatchFirst};
  Tensors results = layer.run(3, {"Sigmoid", "Tanh"}, {hidden}, step);
  return {results[0], results[1]};
}

TensorTriple runLstm(const Tensor &x, const Tensor &w, const Tensor &r, const OptionalTensor &b,
                     const OptionalTensor &lengths, const OptionalTensor &hidden,
                     const OptionalTensor &memory, const OptionalTensor &peepholes,
                     const Numbers &alphas, const Numbers &betas, const Names &activations,
                     std::optional<double> clip, const std::string &direction,
                     std::optional<SymInt> width, bool isBatchFirst, bool couplesGates) {
  enum Gate : uint8_t { Input, Output, Forget, Candidate };
  auto step = [&](const Cell &cell, const Tensor &input, const Tensors &states) -> Tensors {
    Tensor sums = input + cell.recur(states[0], 0, 4);
    auto getGate = [&](Gate gate, const Tensor &seen) {
      Tensor total = cell.getGates(sums, gate);
      if (peepholes) {
        Tensor all = matchSizes(*peepholes, {w.getSize(0), 3 * cell.width}, "P");
        total = total + widen(cell.getGates(select(all, 0, cell.direction), gate)) * seen;
      }
      return cell.activate(0, total);
    };
    Tensor admitted = getGate(Input, states[1]);
    Tensor kept = couplesGates ? 1 - admitted : getGate(Forget, states[1]);
    Tensor next = kept * states[1] + admitted * cell.activate(1, cell.getGates(sums, Candidate));
    return {getGate(Output, next) * cell.activations[2](next), next};
  };
  Layer layer{x,     w,           r,    b,         lengths, alphas,
              betas, activations, clip, direction, width,   isBatchFirst};
  Tensors results = layer.run(4, {"Sigmoid", "Tanh", "Tanh"}, {hidden, memory}, step);
  return {results[0], results[1], results[2]};
}

/// From [batch, time, heads * width] to f32 [time, batch, wanted, width], in which neighbours share
/// a head.
static Tensor shareHeads(const Tensor &packed, const Shape &rows, SymInt heads, SymInt wanted,
                         std::string_view name) {
  requireRank(packed, 3, name);
  SymInt width = floorDiv(packed.getSize(2), heads), copies = floorDiv(wanted, heads);
  require(heads > 0 && eq(heads * copies, wanted), "{} heads cannot serve {}", heads, wanted);
  Tensor x = widenFloat(matchSizes(packed, concat(rows, {heads * width}), name));
  x = broadcastTo(reshape(x, concat(rows, {heads, 1, width})),
                  concat(rows, {heads, copies, width}));
  return transpose(reshape(x, concat(rows, {wanted, width})), 0, 1);
}

/// Each head's state is a matrix [key width, value width], which decays and gains a term of rank 1.
static std::tuple<Tensor, Tensor, OptionalTensor>
attendLinearly(const Tensor &query, const Tensor &key, const Tensor &value,
               const OptionalTensor &past, const OptionalTensor &decay, const OptionalTensor &beta,
               int64_t /*chunkSize*/, int64_t keyHeads, int64_t queryHeads, double factor,
               const std::string &rule, int64_t valueHeads) {
  size_t kind = parseMode("update_rule", rule, {"linear", "gated", "delta", "gated_delta"});
  require(decay.has_value() == (kind % 2 == 1) && beta.has_value() == (kind >= 2),
          "the inputs 'decay' and 'beta' do not fit the rule '{}'", rule);
  requireRank(query, 3, "the query");
  Shape rows = getSizeRange(query, 0, 2);
  SymInt heads = valueHeads ? valueHeads : keyHeads, readers = valueHeads ? valueHeads : queryHeads;
  Tensor q = shareHeads(query, rows, queryHeads, readers, "the query");
  Tensor k = shareHeads(key, rows, keyHeads, heads, "the key");
  Tensor v = shareHeads(value, rows, heads, heads, "the value");
  SymInt depth = k.getSize(3), width = v.getSize(3), group = floorDiv(readers, heads);
  q = reshape(matchSizes(q, {rows[1], rows[0], heads * group, depth}, "the heads of the query"),
              {rows[1], rows[0], heads, group, depth});
  OptionalTensor shares, rates;
  if (decay)
    shares = exp(broadcastTo(shareHeads(*decay, rows, heads, heads, "the decay"), k.getSizes()));
  if (beta)
    rates = broadcastTo(transpose(shareHeads(*beta, rows, 1, 1, "beta"), 2, 3),
                        withSize(k.getSizes(), 3, 1));

  Shape sizes{rows[0], heads, depth, width};
  Tensors states{full({rows[0], heads, group, width}, 0, q.getDType()),
                 past ? matchSizes(*past, sizes, "the state").to(q.getDType())
                      : full(sizes, 0, q.getDType())};
  auto step = [&](SymInt time, const Tensors &before) -> Tensors {
    Tensor state = shares ? before[1] * unsqueeze(getRow(*shares, time), 3) : before[1];
    Tensor keys = unsqueeze(getRow(k, time), 3), update = getRow(v, time);
    if (rates)
      update = (update - sum(state * keys, {2})) * getRow(*rates, time);
    state = state + keys * unsqueeze(update, 2);
    return {multiplyMatrices(getRow(q, time), state), state};
  };
  bool keepsAll = getOutputCount() > 2;
  Tensors histories = runSequence(rows[1], states, keepsAll ? 2 : 1, false, step);
  Tensor output = histories[0] * (factor != 0 ? Tensor::fromFloat(factor, DType::F32)
                                              : rsqrt(Tensor::fromInteger(depth, DType::F32)));
  DType stateType = past.value_or(query).getDType();
  return {reshape(transpose(output, 0, 1), concat(rows, {readers * width})).to(query.getDType()),
          states[1].to(stateType),
          keepsAll ? OptionalTensor(transpose(histories[1], 0, 1).to(stateType)) : std::nullopt};
}

template <>
void registerFamily<"Recurrent">(Registry &ops) {
  std::string inputs = "Tensor X, Tensor W, Tensor R, Tensor? B, Tensor? sequence_lens, Tensor? "
                       "initial_h";
  std::string attributes = "float[] activation_alpha=[], float[] activation_beta=[], str[] "
                           "activations=[], float? clip, str direction=\"forward\", int? "
                           "hidden_size, bool layout=0";
  ops.add(7, format("RNN({}, *, {})", inputs, attributes), runRnn);
  ops.add(7, format("GRU({}, *, {}, bool linear_before_reset=0)", inputs, attributes), runGru);
  ops.add(7,
          format("LSTM({}, Tensor? initial_c, Tensor? P, *, {}, bool input_forget=0)", inputs,
                 attributes),
          runLstm);
  ops.add(27,
          "LinearAttention(Tensor query, Tensor key, Tensor value, Tensor? past_state, Tensor? "
          "decay, Tensor? beta, *, int chunk_size=64, int kv_num_heads, int q_num_heads, float "
          "scale=0.0, str update_rule=\"gated_delta\", int v_num_heads=0)",
          attendLinearly);
}

} // namespace rushlight::ops::onnx
