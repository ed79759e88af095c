#include "Descriptions.h"

#include "Tensors.h"

#include <set>

using namespace rushlight;
using namespace rushlight::capi;

RushlightValue Descriptions::describe(const InputSpec &spec, std::string name, std::string scope) {
  std::vector<int64_t> &sizes = sizeLists.emplace_back();
  for (SymInt size : spec.sizes)
    sizes.push_back(size.getConstant().value_or(-1));
  return {.name = keep(std::move(name)),
          .scope = keep(std::move(scope)),
          .kind = spec.kind == ValueKind::Tensor   ? RushlightTensor
                  : spec.kind == ValueKind::Scalar ? RushlightScalar
                                                   : RushlightNone,
          .dtype = toDLPack(spec.dtype),
          .rank = int32_t(sizes.size()),
          .sizes = sizes.data(),
          .type =
              keep(spec.kind == ValueKind::None ? "None" : format("{}{}", spec.dtype, spec.sizes)),
          .isWritten = spec.isWritten};
}

Descriptions::Descriptions(const ProgramFile &file) {
  const Plan &plan = file.compiled->plan;
  for (const Function &function : plan.functions) {
    const Signature &signature = function.signature;
    const std::vector<std::string> &names = file.inputNames.at(signature.name);
    std::vector<RushlightValue> &inputs = valueLists.emplace_back(),
                                &results = valueLists.emplace_back();
    for (const InputSpec &input : signature.inputs)
      inputs.push_back(describe(input, names.at(inputs.size())));
    for (const InputSpec &result : describeResults(function))
      results.push_back(describe(result));
    functions.push_back(
        {keep(signature.name), inputs.size(), results.size(), inputs.data(), results.data()});
  }
  std::set<std::pair<std::string, std::string>> listed;
  for (const WeightSpec &weight : plan.weights)
    if (const auto &[dtype, sizes] = weight.type; listed.emplace(weight.scope, weight.key).second)
      weights.push_back(describe({.dtype = dtype, .sizes = {sizes.begin(), sizes.end()}},
                                 weight.key, weight.scope));
}
