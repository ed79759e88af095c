#include "rushlight/Torch/Names.h"

std::string rushlight::torch::getCurrentName(llvm::StringRef name) {
  for (llvm::StringRef prefix : {"torch.", "valsem.", "pseudo."})
    name.consume_front(prefix);
  for (llvm::StringRef suffix : {".default", ".functional"})
    name.consume_back(suffix);
  if (name == "aten.index_put_impl")
    return "aten._index_put_impl";
  // PyTorch has this one only in place.
  return name == "aten.bernoulli.float" ? "valsem." + name.str() : name.str();
}
