#include "PlanBytes.h"

#include <nlohmann/json.hpp>

#include <cstring>

using namespace rushlight;
using nlohmann::json;

template <typename... Fields>
static json writeFields(const Fields &...fields) {
  json::array_t array;
  array.reserve(sizeof...(fields));
  (array.emplace_back(fields), ...);
  return array;
}

template <typename... Fields>
static void readFields(const json &encoded, const char *type, Fields &...fields) {
  const auto &array = encoded.get_ref<const json::array_t &>();
  if (array.size() != sizeof...(fields))
    fail("a {} has {}, not {}", type, countOf(array.size(), "field"), sizeof...(fields));
  auto next = array.begin();
  (next++->get_to(fields), ...);
}

/// Encodes a struct as an array of its fields. Leaving one out does not compile.
#define ENCODE_FIELDS(Type, ...)                                                                   \
  static void to_json(json &encoded, const Type &object) {                                         \
    const auto &[__VA_ARGS__] = object;                                                            \
    encoded = writeFields(__VA_ARGS__);                                                            \
  }                                                                                                \
  static void from_json(const json &encoded, Type &object) {                                       \
    auto &[__VA_ARGS__] = object;                                                                  \
    readFields(encoded, #Type, __VA_ARGS__);                                                       \
  }

// The library finds these by their names, in the namespace of their types.
// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses)
namespace rushlight {
static void to_json(json &encoded, DType dtype) { encoded = toString(dtype); }
static void from_json(const json &encoded, DType &dtype) {
  const auto &name = encoded.get_ref<const std::string &>();
  std::optional<DType> parsed = parseDType(name);
  if (!parsed)
    fail("the dtype '{}' is unknown", name);
  dtype = *parsed;
}

static void from_json(const json &encoded, Opcode &opcode) {
  auto number = encoded.get<uint64_t>();
  if (number >= opcodeCount)
    fail("the opcode {} is unknown", number);
  opcode = Opcode(number);
}

static void to_json(json &encoded, const SymInt &value) { encoded = toExactString(value); }
static void from_json(const json &encoded, SymInt &value) {
  value = SymInt::parse(encoded.get_ref<const std::string &>());
}

static void to_json(json &encoded, const std::optional<SymInt> &value) {
  encoded = value ? json(*value) : json();
}
static void from_json(const json &encoded, std::optional<SymInt> &value) {
  value = encoded.is_null() ? std::nullopt : std::optional(encoded.get<SymInt>());
}

ENCODE_FIELDS(HostType, dtype, sizes)

static void to_json(json &encoded, const HostTensor &literal) { encoded = literal.type; }
static void from_json(const json &encoded, HostTensor &literal) { encoded.get_to(literal.type); }

ENCODE_FIELDS(Usage, indexBound, fanIn)
ENCODE_FIELDS(InputSpec, kind, dtype, sizes, value, isWritten, usage, holder)
ENCODE_FIELDS(Signature, name, inputs, results)
ENCODE_FIELDS(WeightSpec, scope, key, type, location, usage, isKept, isSignless)
ENCODE_FIELDS(Message, pattern, values)
ENCODE_FIELDS(Launch::Pointer, buffer, byteOffset)
ENCODE_FIELDS(Launch, kernel, pointers, integers, itemCount, configuration, faults)
ENCODE_FIELDS(Exchange::Part, peer, isSent, pointer, bytes)
ENCODE_FIELDS(Exchange, parts)
ENCODE_FIELDS(Instruction, opcode, x, y, z)
ENCODE_FIELDS(Routine::Result, buffer, dtype, sizes)
ENCODE_FIELDS(Routine, registers, bufferCount, code, launches, exchanges, messages, results)
ENCODE_FIELDS(Function, signature, routine)
ENCODE_FIELDS(Plan, kernels, weights, literals, globalCount, hasState, randomState, seedsItself,
              deviceCount, rankCount, load, functions)
} // namespace rushlight
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)

EncodedPlan rushlight::encodePlan(const Plan &plan) {
  EncodedPlan encoded;
  json::to_cbor(json(plan), encoded.structure);
  for (const HostTensor &literal : plan.literals)
    encoded.literals.append(literal.getElements<char>(), literal.type.getByteCount());
  return encoded;
}

Plan rushlight::decodePlan(std::string_view structure, std::string_view literals) try {
  auto plan = json::from_cbor(structure).get<Plan>();
  for (HostTensor &literal : plan.literals) {
    int64_t bytes = literal.type.getByteCount();
    if (bytes > literals.size())
      fail("its literals end too early");
    literal.data = allocateBuffer(bytes);
    std::memcpy(literal.data.get(), literals.data(), bytes);
    literals.remove_prefix(bytes);
  }
  if (!literals.empty())
    fail("its literals are followed by {}", countOf(literals.size(), "stray byte"));
  return plan;
} catch (const json::exception &error) {
  throw Error(error.what());
}
