#include "Elements.h"

#include "rushlight/Support/Error.h"
#include "rushlight/Support/Minifloats.h"
#include "rushlight/Support/Parse.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <span>

using namespace rushlight;
using namespace rushlight::tool;

/// The names that differ from Rushlight's own.
static constexpr std::pair<std::string_view, DType> ireeNames[] = {
    {"i1", DType::Bool},  {"ui8", DType::U8},     {"cf32", DType::C32},
    {"cf64", DType::C64}, {"cf128", DType::C128}, {"f4E2M1FN", DType::F4E2M1FNx2}};

bool tool::holdsFloats(DType dtype) { return isFloat(getComponentType(dtype)) || isFloat8(dtype); }

std::optional<DType> tool::parseElementType(std::string_view name) {
  for (auto [ireeName, dtype] : ireeNames)
    if (name == ireeName)
      return dtype;
  return parseDType(name.substr(name.starts_with("si") ? 1 : 0));
}

std::optional<bool> tool::parseBool(std::string_view text) {
  if (text == "1" || text == "true" || text == "True")
    return true;
  if (text == "0" || text == "false" || text == "False")
    return false;
  return std::nullopt;
}

HostType tool::parseType(std::string_view text) {
  HostType type;
  for (size_t end; (end = text.find('x')) != text.npos; text.remove_prefix(end + 1)) {
    type.sizes.push_back(parseNumber<int64_t>(text.substr(0, end)).value_or(-1));
    if (type.sizes.back() < 0)
      fail(ErrorKind::Usage, "'{}' is not a size; a type looks like 2x3xf32", text.substr(0, end));
  }
  std::optional<DType> dtype = parseElementType(text);
  if (!dtype)
    fail(ErrorKind::Usage,
         "'{}' is not an element type; the types are i1, ui8, i8, i16, i32, i64, f16, bf16, "
         "f32, f64, cf32, cf64, cf128, and minifloats such as f8E4M3FN",
         text);
  type.dtype = *dtype;
  return type;
}

static uint64_t parseInteger(std::string_view text, DType dtype) {
  if (dtype == DType::Bool) {
    if (std::optional<bool> value = parseBool(text))
      return *value;
    fail(ErrorKind::Usage, "'{}' is not 0, 1, false or true", text);
  }
  std::string_view digits = text;
  bool isNegative = consumePrefix(digits, "-");
  int base = consumePrefix(digits, "0x") || consumePrefix(digits, "0X") ? 16 : 10;
  std::optional<uint64_t> magnitude = parseNumber<uint64_t>(digits, base);
  // As in IREE, a small type also takes the unsigned spelling of its bits.
  uint64_t allBits = UINT64_MAX >> (64 - 8 * getByteSize(dtype));
  uint64_t mostNegative = dtype == DType::U8 ? 0 : allBits / 2 + 1;
  uint64_t mostPositive = dtype == DType::I64 && base == 10 ? INT64_MAX : allBits;
  if (!magnitude || *magnitude > (isNegative ? mostNegative : mostPositive))
    fail(ErrorKind::Usage, "'{}' is not an integer that fits in {}", text, dtype);
  return isNegative ? -*magnitude : *magnitude;
}

static uint64_t parseFloat(std::string_view text, DType dtype) {
  std::optional<double> value = parseNumber<double>(text);
  uint64_t bits = encodeFloat(value.value_or(0), dtype);
  double stored = decodeFloat(bits, dtype);
  // This one dtype takes whatever is too large for its greatest number, 448.
  bool saturates = value && dtype == DType::F8E4M3FN && std::abs(*value) > 464;
  if (!value || saturates || std::isinf(stored) != std::isinf(*value) ||
      std::isnan(stored) != std::isnan(*value))
    fail(ErrorKind::Usage, "'{}' is not a number that fits in {}", text, dtype);
  return bits;
}

static std::vector<uint64_t> parseNumbers(std::string_view text, DType dtype) {
  constexpr std::string_view separators = " \t\r\n,[]()";
  std::vector<uint64_t> numbers;
  for (size_t at = 0, end = 0; (at = text.find_first_not_of(separators, end)) != text.npos;) {
    end = text.find_first_of(separators, at);
    std::string_view word = text.substr(at, end - at);
    consumePrefix(word, "+");
    numbers.push_back(holdsFloats(dtype) ? parseFloat(word, dtype) : parseInteger(word, dtype));
  }
  return numbers;
}

HostTensor tool::parseElements(const HostType &type, std::string_view text) {
  DType dtype = getComponentType(type.dtype);
  std::vector<uint64_t> numbers = parseNumbers(text, dtype);
  int64_t width = getByteSize(dtype), parts = isComplex(type.dtype) ? 2 : 1;
  int64_t count = type.getElementCount() * parts;
  if (numbers.empty())
    numbers.resize(parts);
  if (numbers.size() != parts && numbers.size() != count)
    fail(ErrorKind::Usage, "{} takes {}, but got {}", formatType(type), countOf(count, "number"),
         numbers.size());
  HostTensor tensor = HostTensor::allocate(type);
  int64_t bytes = count * width, done = 0;
  for (; done < std::min<int64_t>(bytes, numbers.size() * width); done += width)
    std::memcpy(tensor.data.get() + done, &numbers[done / width], width);
  for (; done < bytes; done *= 2)
    std::memcpy(tensor.data.get() + done, tensor.data.get(), std::min(done, bytes - done));
  return tensor;
}

static uint64_t getBits(const HostTensor &tensor, int64_t index, int64_t width) {
  uint64_t bits = 0;
  std::memcpy(&bits, tensor.data.get() + index * width, width);
  return bits;
}

int64_t tool::getInteger(const HostTensor &tensor, int64_t index) {
  int64_t width = getByteSize(tensor.type.dtype);
  int64_t signShift =
      tensor.type.dtype == DType::U8 || isMinifloat(tensor.type.dtype) ? 0 : 64 - 8 * width;
  return int64_t(getBits(tensor, index, width) << signShift) >> signShift;
}

double tool::getFloat(const HostTensor &tensor, int64_t index) {
  DType dtype = getComponentType(tensor.type.dtype);
  return decodeFloat(getBits(tensor, index, getByteSize(dtype)), dtype);
}

std::string tool::formatType(const HostType &type) {
  std::string text = type.sizes.empty() ? "" : join(type.sizes, "x") + "x";
  for (auto [ireeName, dtype] : ireeNames)
    if (dtype == type.dtype)
      return text.append(ireeName);
  return text + toString(type.dtype);
}

static std::string formatFloat(double value, int digits) {
  std::array<char, 32> text;
  std::snprintf(text.data(), text.size(), "%.*G", digits, std::isnan(value) ? NAN : value);
  return text.data();
}

std::string tool::formatElement(const HostTensor &tensor, int64_t index, int digits) {
  if (isComplex(tensor.type.dtype))
    return format("({},{})", formatFloat(getFloat(tensor, 2 * index), digits),
                  formatFloat(getFloat(tensor, 2 * index + 1), digits));
  return holdsFloats(tensor.type.dtype) ? formatFloat(getFloat(tensor, index), digits)
                                        : std::to_string(getInteger(tensor, index));
}

namespace {
struct Printer {
  void printRows(std::span<const int64_t> sizes) {
    for (int64_t row = 0; row < sizes.front(); ++row) {
      if (sizes.size() > 1) {
        text += '[';
        printRows(sizes.subspan(1));
        text += ']';
      } else if (next < maxElements) {
        text.append(row ? " " : "").append(formatElement(tensor, next++));
      } else {
        text += "...";
        return;
      }
    }
  }

  const HostTensor &tensor;
  int64_t maxElements, next = 0;
  std::string text;
};
} // namespace

std::string tool::formatTensor(const HostTensor &tensor, int64_t maxElements) {
  Printer printer{
      .tensor = tensor, .maxElements = maxElements, .text = formatType(tensor.type) + "="};
  if (tensor.type.sizes.empty())
    return printer.text + formatElement(tensor, 0);
  if (tensor.type.getElementCount() > 0)
    printer.printRows(tensor.type.sizes);
  return printer.text;
}
