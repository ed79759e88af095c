#include "ForeignFiles.h"

#include "rushlight/Formats/FileKind.h"
#include "rushlight/Support/Format.h"
#include "rushlight/Support/Wording.h"
#include "rushlight/Torch/Reader.h"

using llvm::StringRef;

namespace rushlight::torch {

static constexpr std::string_view howToExport =
    "write the program with rushlight.export(model, args), in Python";

static std::string explainWeights(std::string_view kind) {
  return format("this is {}, which holds tensors and no program; give it with {}, and name "
                "the .mlir file as the program",
                kind, spellOption("--parameters or --input", "parameters="));
}

static std::string explainPickle(std::string_view kind) {
  return format("this is {}, which Rushlight never loads, as that can run any code. Load the model "
                "in PyTorch and {}; save weights as safetensors",
                kind, howToExport);
}

/// The names of the members stand in the directory at the end, or at the start if that is cut off.
static std::string explainZip(StringRef bytes) {
  constexpr size_t window = 1 << 20;
  auto has = [&](StringRef name) {
    return bytes.take_back(window).contains(name) || bytes.take_front(window).contains(name);
  };
  if (has("archive_format") || has("serialized_exported_program"))
    return "this is a .pt2 archive of torch.export, which is read only from a file whose name ends "
           "in .pt2";
  if (has("constants.pkl"))
    return "this is a TorchScript archive of torch.jit.save. Export the model that it was made "
           "from: " +
           std::string(howToExport);
  if (has("data.pkl"))
    return explainPickle("a checkpoint of torch.save, a pickle");
  if (has("module.fb"))
    return "this is a .vmfb file that IREE has compiled; give the .mlir file that it was made from";
  if (has(".npy"))
    return explainWeights("a NumPy archive");
  return "this is a zip archive; unpack it, and give the .mlir file inside";
}

std::string explainForeignFile(StringRef bytes) {
  switch (identifyContents(bytes)) {
  case FileKind::LfsPointer:
    return "this is a Git LFS pointer, not the file that it stands for; fetch that with 'git lfs "
           "pull'";
  case FileKind::Zip:
    return explainZip(bytes);
  case FileKind::Safetensors:
    return explainWeights("a safetensors file");
  case FileKind::Npy:
    return explainWeights("a NumPy array");
  case FileKind::Gguf:
    return explainWeights("a GGUF file");
  case FileKind::Irpa:
    return explainWeights("an IREE parameter archive");
  case FileKind::Pickle:
    return explainPickle("a Python pickle");
  case FileKind::Gzip:
    return "this file is compressed with gzip; unpack it, or pipe it from zcat and give - as the "
           "program";
  default:
    return {};
  }
}

std::string explainLoweredText(StringRef text) {
  static constexpr std::pair<StringRef, StringRef> dialects[] = {
      {"= stablehlo.", "StableHLO"}, {"\"stablehlo.", "StableHLO"}, {"= tosa.", "TOSA"},
      {"\"tosa.", "TOSA"},           {"= linalg.", "Linalg"},       {"\"linalg.", "Linalg"}};
  if (text.contains("!torch.") || text.contains("= torch."))
    return {};
  for (auto [mark, name] : dialects)
    if (text.contains(mark))
      return format("this program is in {}, not in the Torch dialect. {} the model with "
                    "output_type=\"raw\" or \"torch\", or give this file to iree-compile",
                    name.str(),
                    name == "Linalg" ? "Rushlight runs the Linalg that it writes. If this came "
                                       "from elsewhere and does not run, export"
                                     : "Export");
  return {};
}

} // namespace rushlight::torch
