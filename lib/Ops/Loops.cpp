#include "rushlight/Ops/Loops.h"

#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

static std::vector<Node> readAll(const Tensors &tensors) {
  std::vector<Node> nodes(tensors.size());
  std::ranges::transform(tensors, nodes.begin(), std::mem_fn(&Tensor::read));
  return nodes;
}

static Tensors fromNodes(const std::vector<Node> &nodes) {
  Tensors tensors(nodes.size());
  std::ranges::transform(nodes, tensors.begin(), Tensor::fromNode);
  return tensors;
}

static Tensors recordLoop(SymInt limit, const Tensors &initial,
                          const std::function<SymBool(const Tensors &)> &goesOn,
                          const LoopStep &step) {
  if ((limit <= 0).isTrue())
    return initial;
  auto traceStep = [&](SymInt index, const std::vector<Node> &carried) -> Trip {
    Tensors next = step(index, fromNodes(carried));
    RUSHLIGHT_ASSERT(next.size() == initial.size());
    for (size_t place = 0; place < next.size(); ++place) {
      requireSameDType(next[place], initial[place]);
      next[place] = matchSizes(next[place], initial[place].getSizes(), "a carried tensor");
    }
    return {readAll(next), goesOn(next)};
  };
  return fromNodes(getGraph().repeat(limit, {readAll(initial), goesOn(initial)}, traceStep));
}

Tensors ops::runLoop(SymInt count, const Tensors &initial, const LoopStep &step) {
  return recordLoop(count, initial, [](const Tensors &) { return SymBool(true); }, step);
}

Tensors ops::runWhile(SymInt limit, const Tensors &initial,
                      const std::function<Tensor(const Tensors &)> &goesOn, const LoopStep &step) {
  auto decide = [&](const Tensors &carried) {
    return SymBool::fromBit(readInteger(goesOn(carried).to(DType::Bool)));
  };
  return recordLoop(limit, initial, decide, step);
}

Tensor ops::getRow(const Tensor &tensor, SymInt index, int64_t dim) {
  return squeeze(slice(tensor, dim, index, 1), {tensor.getAxis(dim)});
}

Tensor ops::withRow(const Tensor &tensor, SymInt index, const Tensor &row, int64_t dim) {
  Tensor result = tensor.copy(), place = getRow(result, index, dim);
  place.write(broadcastTo(row.to(tensor.getDType()), place.getSizes()));
  return result;
}
