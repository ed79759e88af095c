/// Loops that stay in the program, for definitions whose steps depend on those before.
///
/// A step is traced once. It takes the carried tensors and gives their next values, with the same
/// dtypes and sizes. It may read any other tensor, but must neither write to one nor draw random
/// numbers, and nothing that it makes may be used afterwards but through what it returns. A trip
/// costs at least one launch, so it should do a whole row's work.
#pragma once

#include "rushlight/Ops/Tensor.h"

namespace rushlight::ops {

using Tensors = std::vector<Tensor>;
using LoopStep = std::function<Tensors(SymInt index, const Tensors &carried)>;

/// Runs `step` for each index from 0 up to `count`, and gives what is carried in the end.
Tensors runLoop(SymInt count, const Tensors &initial, const LoopStep &step);
/// The same, but it ends early once `goesOn`, a bool of one element, is false before a step.
Tensors runWhile(SymInt limit, const Tensors &initial,
                 const std::function<Tensor(const Tensors &carried)> &goesOn, const LoopStep &step);

/// The part at `index` along `dim`, without that axis. The caller has made sure that it exists.
Tensor getRow(const Tensor &tensor, SymInt index, int64_t dim = 0);
/// The tensor with that part replaced by `row`, which broadcasts and is converted. For a carried
/// tensor whose old value is not read afterwards, this happens in place and costs only the row.
Tensor withRow(const Tensor &tensor, SymInt index, const Tensor &row, int64_t dim = 0);

} // namespace rushlight::ops
