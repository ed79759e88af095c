#include "Schema.h"

#include "rushlight/Ops/Call.h"
#include "rushlight/Ops/Catalog.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Support/Parse.h"

#include <array>

using namespace rushlight;
using namespace rushlight::ops;

OpRegistry::OpRegistry() = default;
OpRegistry::~OpRegistry() = default;

static void checkSignature(const Schema &schema, const binding::Function &function) {
  std::string name = schema.name + schema.overload;
  auto next = function.parameters.begin();
  for (const Schema::Parameter &parameter : schema.parameters) {
    if (parameter.isPlacement())
      continue;
    if (next == function.parameters.end() || next->suffix != parameter.suffix ||
        !isAmongWords(parameter.base, next->bases))
      fail("the definition of {} does not take '{}' as its schema does", name, parameter.name);
    ++next;
  }
  if (next != function.parameters.end() || function.resultCount != schema.resultCount)
    fail("the definition of {} differs from its schema in its count of operands or results", name);
}

/// `aten.add` gives `aten.add_`, and `aten.__and__` gives `aten.__iand__`.
static std::string getInPlaceName(std::string name) {
  return name.ends_with("__") ? name.insert(name.find("__") + 2, "i") : name + "_";
}

void OpRegistry::addFunction(std::string_view text, const binding::Function &function,
                             Trait trait) {
  Definition definition{Schema::parse(text), function, trait};
  const Schema &schema = definition.schema;
  checkSignature(schema, function);
  definition.isView = schema.returnsAlias;
  schemas.emplace_back(text);
  auto insert = [&](const std::string &name) {
    if (!definitions.emplace(name + schema.overload, std::make_unique<Definition>(definition))
             .second)
      fail("{}{} is defined twice", name, schema.overload);
  };
  insert(schema.name);
  if (schema.returnsTensor && schema.parameters[0].base + schema.parameters[0].suffix == "Tensor") {
    definition.isInPlace = true;
    insert(getInPlaceName(schema.name));
  } else if (schema.returnsAlias) {
    definition.schema.returnsAlias = false;
    insert(schema.name + "_copy");
  }
}

const Definition *OpRegistry::find(const std::string &name) const {
  auto found = definitions.find(name);
  return found == definitions.end() ? nullptr : found->second.get();
}

using NamedFamily = std::pair<std::string_view, void (*)(OpRegistry &)>;

template <FamilyName Name>
static constexpr NamedFamily family = {Name.text, registerFamily<Name>};

// clang-format off
static constexpr NamedFamily families[] = {
    family<"Activation">,
    family<"Alignment">,
    family<"Attention">,
    family<"Bag">,
    family<"BatchNorm">,
    family<"Bessel">,
    family<"Binary">,
    family<"Bits">,
    family<"Comparison">,
    family<"Conversion">,
    family<"Convolution">,
    family<"CudaAttention">,
    family<"CudaLayers">,
    family<"DeformableConvolution">,
    family<"Detection">,
    family<"Distance">,
    family<"Einsum">,
    family<"Elimination">,
    family<"Factory">,
    family<"FakeQuantization">,
    family<"Fourier">,
    family<"Gamma">,
    family<"GridSample">,
    family<"Histogram">,
    family<"Indexing">,
    family<"Interpolation">,
    family<"Loss">,
    family<"Matmul">,
    family<"MatrixFunctions">,
    family<"Normalization">,
    family<"Orthogonal">,
    family<"Padding">,
    family<"Polynomials">,
    family<"Pooling">,
    family<"Prims">,
    family<"Probability">,
    family<"Quantiles">,
    family<"Quantization">,
    family<"QuantizedTensor">,
    family<"Query">,
    family<"Random">,
    family<"Rearrangement">,
    family<"Recurrent">,
    family<"Reduction">,
    family<"ScaledMatmul">,
    family<"Search">,
    family<"Selection">,
    family<"Sequence">,
    family<"Sorting">,
    family<"Special">,
    family<"Spectrogram">,
    family<"Spectrum">,
    family<"TimeConvolution">,
    family<"Triangular">,
    family<"Unary">,
    family<"Unique">,
    family<"View">,
};
// clang-format on

static const OpRegistry &getRegistry() {
  static const struct AllOps : OpRegistry {
    AllOps() {
      for (auto [name, addOps] : families)
        addOps(*this);
    }
  } registry;
  return registry;
}

std::vector<Family> ops::listFamilies() {
  std::vector<Family> listed;
  for (auto [name, addOps] : families) {
    OpRegistry registry;
    addOps(registry);
    listed.push_back({name, registry.getSchemas()});
  }
  return listed;
}

/// Names that stand for another with the same operands, in every overload.
static constexpr auto synonyms = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"_conj_physical", "conj_physical"},
    {"_logcumsumexp", "logcumsumexp"},
    {"_unsafe_index", "index"},
    {"_unsafe_index_put", "index_put"},
    {"_weight_norm_differentiable_backward", "_weight_norm_interface_backward"},
    {"absolute", "abs"},
    {"arccos", "acos"},
    {"arccosh", "acosh"},
    {"arcsin", "asin"},
    {"arcsinh", "asinh"},
    {"arctan", "atan"},
    {"arctan2", "atan2"},
    {"arctanh", "atanh"},
    {"clip", "clamp"},
    {"concat", "cat"},
    {"concatenate", "cat"},
    {"det", "linalg_det"},
    {"divide", "div"},
    {"fix", "trunc"},
    {"ger", "outer"},
    {"greater", "gt"},
    {"greater_equal", "ge"},
    {"index_put_impl", "_index_put_impl"},
    {"inverse", "linalg_inv"},
    {"less", "lt"},
    {"less_equal", "le"},
    {"linalg_matmul", "matmul"},
    {"matrix_exp", "linalg_matrix_exp"},
    {"matrix_power", "linalg_matrix_power"},
    {"moveaxis", "movedim"},
    {"multiply", "mul"},
    {"negative", "neg"},
    {"not_equal", "ne"},
    {"orgqr", "linalg_householder_product"},
    {"row_stack", "vstack"},
    {"slogdet", "linalg_slogdet"},
    {"special_digamma", "digamma"},
    {"special_erf", "erf"},
    {"special_erfc", "erfc"},
    {"special_erfinv", "erfinv"},
    {"special_exp2", "exp2"},
    {"special_expit", "sigmoid"},
    {"special_expm1", "expm1"},
    {"special_gammainc", "igamma"},
    {"special_gammaincc", "igammac"},
    {"special_gammaln", "lgamma"},
    {"special_i0", "i0"},
    {"special_log1p", "log1p"},
    {"special_logit", "logit"},
    {"special_logsumexp", "logsumexp"},
    {"special_modified_bessel_i0", "i0"},
    {"special_modified_bessel_i1", "special_i1"},
    {"special_multigammaln", "mvlgamma"},
    {"special_polygamma", "polygamma"},
    {"special_psi", "digamma"},
    {"special_sinc", "sinc"},
    {"subtract", "sub"},
    {"true_divide", "div"},
    {"unsafe_chunk", "chunk"},
    {"unsafe_split", "split"},
    {"unsafe_split_with_sizes", "split_with_sizes"},
});

std::span<const std::pair<std::string_view, std::string_view>> ops::listSynonyms() {
  return synonyms;
}

static void dropSuffix(std::string_view &text, std::string_view suffix) {
  if (text.ends_with(suffix))
    text.remove_suffix(suffix.size());
}

static std::string replaceSynonym(std::string_view name) {
  if (std::string_view rest = name; consumePrefix(rest, "aten.")) {
    std::string_view stem = rest.substr(0, rest.find('.'));
    dropSuffix(stem, "_");
    for (auto [synonym, usual] : synonyms)
      if (stem == synonym)
        return format("aten.{}{}", usual, rest.substr(stem.size()));
  }
  return std::string(name);
}

const Definition *ops::findDefinition(std::string_view name) {
  for (std::string_view prefix : {"torch.", "valsem.", "pseudo."})
    consumePrefix(name, prefix);
  for (std::string_view suffix : {".default", ".functional", ".hacked_twin", "_hacked_twin"})
    dropSuffix(name, suffix);
  return getRegistry().find(replaceSynonym(replaceAlias(name)));
}
