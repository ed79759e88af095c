#include "PlanBytes.h"

#include "rushlight/Support/Error.h"

#include <cstring>

using namespace rushlight;

/// Applies `visit` to the fields of a struct. Leaving one out does not compile.
#define LIST_FIELDS(Type, ...)                                                                     \
  template <typename Object, typename Visit>                                                       \
    requires std::is_same_v<std::remove_const_t<Object>, Type>                                     \
  static void visitFields(Object &object, Visit &visit) {                                          \
    auto &[__VA_ARGS__] = object;                                                                  \
    [&](auto &...fields) { (visit(fields), ...); }(__VA_ARGS__);                                   \
  }

LIST_FIELDS(HostType, dtype, sizes)
LIST_FIELDS(Usage, indexBound, fanIn)
LIST_FIELDS(InputSpec, kind, dtype, sizes, value, isWritten, usage, holder)
LIST_FIELDS(Signature, name, inputs, results)
LIST_FIELDS(WeightSpec, scope, key, type, location, usage, isKept, isSignless)
LIST_FIELDS(Message, pattern, values)
LIST_FIELDS(Launch::Pointer, buffer, byteOffset)
LIST_FIELDS(Launch, kernel, pointers, integers, itemCount, configuration, faults)
LIST_FIELDS(Exchange::Part, peer, isSent, pointer, bytes)
LIST_FIELDS(Exchange, parts)
LIST_FIELDS(Instruction, opcode, x, y, z)
LIST_FIELDS(Routine::Result, buffer, dtype, sizes)
LIST_FIELDS(Routine, registers, bufferCount, code, launches, exchanges, messages, results)
LIST_FIELDS(Function, signature, routine)
LIST_FIELDS(Plan, kernels, weights, literals, globalCount, hasState, randomState, seedsItself,
            deviceCount, rankCount, load, functions)

namespace {
class Encoder {
public:
  template <typename T>
  void operator()(const T &value) {
    if constexpr (std::is_scalar_v<T>)
      bytes.append(reinterpret_cast<const char *>(&value), sizeof(value));
    else
      visitFields(value, *this);
  }

  template <typename T>
  void operator()(const std::vector<T> &items) {
    (*this)(uint64_t(items.size()));
    for (const T &item : items)
      (*this)(item);
  }

  template <typename T>
  void operator()(const std::optional<T> &item) {
    (*this)(item.has_value());
    if (item)
      (*this)(*item);
  }

  void operator()(const std::string &text) {
    (*this)(uint64_t(text.size()));
    bytes += text;
  }

  void operator()(const SymInt &value) { (*this)(toExactString(value)); }

  void operator()(const HostTensor &tensor) {
    (*this)(tensor.type);
    bytes.append(tensor.getElements<char>(), tensor.type.getByteCount());
  }

  std::string bytes;
};

class Decoder {
public:
  template <typename T>
  void operator()(T &value) {
    if constexpr (std::is_scalar_v<T>)
      take(sizeof(value)).copy(reinterpret_cast<char *>(&value), sizeof(value));
    else
      visitFields(value, *this);
  }

  template <typename T>
  void operator()(std::vector<T> &items) {
    for (auto count = read<uint64_t>(); count > 0; --count)
      items.push_back(read<T>());
  }

  template <typename T>
  void operator()(std::optional<T> &item) {
    if (read<uint8_t>())
      item = read<T>();
  }

  void operator()(std::string &text) { text = take(read<uint64_t>()); }
  void operator()(SymInt &value) { value = SymInt::parse(read<std::string>()); }

  void operator()(HostTensor &tensor) {
    auto type = read<HostType>();
    std::string_view data = take(type.getByteCount());
    tensor = HostTensor::allocate(type);
    std::memcpy(tensor.data.get(), data.data(), data.size());
  }

  template <typename T>
  T read() {
    T value{};
    (*this)(value);
    return value;
  }

  std::string_view take(uint64_t count) {
    if (count > rest.size())
      fail("the plan ends too early");
    std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(count);
    return taken;
  }

  std::string_view rest;
};
} // namespace

std::string rushlight::encodePlan(const Plan &plan) {
  Encoder encoder;
  encoder(plan);
  return std::move(encoder.bytes);
}

Plan rushlight::decodePlan(std::string_view bytes) {
  Decoder decoder{bytes};
  auto plan = decoder.read<Plan>();
  if (!decoder.rest.empty())
    fail("the plan is followed by {}", countOf(decoder.rest.size(), "stray byte"));
  return plan;
}
