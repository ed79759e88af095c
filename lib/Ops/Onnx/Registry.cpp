/// Reads the signatures of ONNX's ops, and keeps their definitions.
#include "Definition.h"

#include "rushlight/Ops/Catalog.h"

namespace rushlight::ops::onnx {

using FamilyAdder = void (*)(Registry &);

// clang-format off
static constexpr FamilyAdder families[] = {
    registerFamily<"Activation">,
    registerFamily<"Arithmetic">,
    registerFamily<"Attention">,
    registerFamily<"BlockQuantized">,
    registerFamily<"Casts">,
    registerFamily<"Control">,
    registerFamily<"Detection">,
    registerFamily<"Features">,
    registerFamily<"FusedAttention">,
    registerFamily<"FusedLayers">,
    registerFamily<"Indexing">,
    registerFamily<"Normalization">,
    registerFamily<"Pooling">,
    registerFamily<"Products">,
    registerFamily<"Quantization">,
    registerFamily<"QuantizedLayers">,
    registerFamily<"Random">,
    registerFamily<"Rearrangement">,
    registerFamily<"Recurrent">,
    registerFamily<"Reduction">,
    registerFamily<"Resampling">,
    registerFamily<"Shapes">,
    registerFamily<"Signal">,
    registerFamily<"Training">,
};
// clang-format on

Registry::Registry() = default;
Registry::~Registry() = default;

std::pair<std::string_view, std::string_view> splitDomain(std::string_view name) {
  size_t colons = name.find("::");
  if (colons == std::string_view::npos)
    return {"", name};
  return {name.substr(0, colons), name.substr(colons + 2)};
}

static std::vector<Schema::Parameter> parseParameters(std::string_view text) {
  return Schema::parse(format("onnx::op({}) -> Tensor", text)).parameters;
}

static Definition parseSignature(int64_t opset, std::string_view signature) {
  size_t open = signature.find('('), close = signature.rfind(')');
  RUSHLIGHT_ASSERT(open < close && close != std::string_view::npos);
  auto [domain, name] = splitDomain(signature.substr(0, open));
  Definition definition{std::string(domain), std::string(name), opset};
  definition.hasVariadicOutput = signature.ends_with("...");

  std::string text(signature.substr(open + 1, close - open - 1));
  constexpr std::string_view dots = "...";
  if (size_t place = text.find(dots); place != std::string::npos) {
    text.replace(place, dots.size(), "[]");
    definition.hasVariadicInput = true;
  }
  definition.parameters = parseParameters(text);
  definition.inputCount = parseParameters(text.substr(0, text.find('*'))).size();
  return definition;
}

/// The type in PyTorch's schemas that becomes the same C++ type.
static std::string_view getPlainBase(std::string_view base) {
  return base == "Axis" ? "int" : base;
}

void Registry::addFunction(int64_t opset, std::string_view signature,
                           const binding::Function &function) {
  Definition definition = parseSignature(opset, signature);
  auto fits = [](const Schema::Parameter &parameter, const binding::Accepted &accepted) {
    return accepted.suffix == parameter.suffix &&
           isAmongWords(getPlainBase(parameter.base), accepted.bases);
  };
  if (!std::ranges::equal(definition.parameters, function.parameters, fits))
    fail(ErrorKind::Internal, "the definition of {} does not take what its signature lists",
         signature);
  definition.function = function;
  definitions.push_back(std::make_unique<Definition>(std::move(definition)));
}

void Registry::addAten(int64_t opset, std::string_view signature, std::string_view name) {
  definitions.push_back(std::make_unique<Definition>(parseSignature(opset, signature)));
  definitions.back()->atenName = name;
}

namespace {
struct AllOps {
  AllOps() {
    for (FamilyAdder addOps : families)
      addOps(registry);
    for (const auto &definition : registry.getDefinitions())
      versions[{definition->domain, definition->name}].push_back(definition.get());
    for (auto &[key, list] : versions) {
      std::ranges::sort(list, {}, &Definition::opset);
      if (std::ranges::adjacent_find(list, {}, &Definition::opset) != list.end())
        fail(ErrorKind::Internal, "{} is defined twice for one opset", key.second);
    }
  }

  Registry registry;
  /// By domain and name.
  std::map<std::pair<std::string_view, std::string_view>, std::vector<const Definition *>> versions;
};
} // namespace

static const AllOps &getAllOps() {
  static const AllOps all;
  return all;
}

std::span<const Definition *const> findVersions(std::string_view domain, std::string_view name) {
  const auto &versions = getAllOps().versions;
  auto found = versions.find({domain, name});
  if (found == versions.end())
    return {};
  return found->second;
}

bool isDefined(std::string_view domain, std::string_view name) {
  return !findVersions(domain, name).empty();
}

} // namespace rushlight::ops::onnx

std::vector<rushlight::ops::OnnxListing> rushlight::ops::listOnnxOps() {
  std::vector<OnnxListing> listings;
  for (const auto &[key, versions] : onnx::getAllOps().versions) {
    listings.push_back({std::string(key.first), std::string(key.second)});
    for (const onnx::Definition *definition : versions)
      listings.back().opsets.push_back(definition->opset);
  }
  return listings;
}
