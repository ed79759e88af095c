/// What TorchScript may ask about where it runs: on the CPU, with dense tensors and no autograd.
#include "Rules.h"

namespace rushlight::trace {

void addEnvironmentRules(Rules &rules) {
  auto answer = [&](const char *name, bool truth) {
    rules.addVariadic(name, [truth](const Values &) { return Values{SymBool(truth)}; });
  };
  for (const char *name :
       {"aten.is_grad_enabled", "aten.is_autocast_enabled", "aten.is_autocast_cpu_enabled",
        "aten.has_torch_function", "prim.requires_grad", "prim.is_cuda", "prim.is_mps",
        "prim.is_xpu", "prim.is_meta", "prim.is_mkldnn", "prim.is_nested", "prim.is_quantized",
        "prim.is_sparse", "aten.ne.device"})
    answer(name, false);
  for (const char *name : {"aten.is_scripting", "prim.is_cpu", "aten.eq.device"})
    answer(name, true);
  for (const char *name : {"aten.set_grad_enabled", "aten.warn"})
    rules.addVariadic(name, [](const Values &) { return Values(); });

  rules.addFunction("aten.device", [](const std::string &) { return ops::Device(); });
  rules.addFunction("aten.device.with_index",
                    [](const std::string &, SymInt) { return ops::Device(); });
  rules.addFunction("prim.type", [](const Value &) { return std::string("cpu"); });
  rules.addFunction("prim.data", [](const Tensor &tensor) { return tensor; });
}

} // namespace rushlight::trace
