#include "ValueSyntax.h"

#include "Console.h"
#include "Elements.h"
#include "rushlight/Formats/TensorFile.h"
#include "rushlight/Support/Parse.h"

#include <set>

using namespace rushlight;
using namespace rushlight::tool;

/// Python's scalars are 64 bits wide, but a narrower type for one is no mistake.
static HostTensor widenScalar(const HostTensor &scalar, DType dtype) {
  DType given = scalar.type.dtype;
  HostTensor wide = HostTensor::allocate({dtype});
  if (dtype == DType::I64 && isInteger(given))
    *wide.getElements<int64_t>() = getInteger(scalar, 0);
  else if (dtype == DType::F64 && (isFloat(given) || isInteger(given)))
    *wide.getElements<double>() = isFloat(given) ? getFloat(scalar, 0) : getInteger(scalar, 0);
  else
    return scalar;
  return wide;
}

HostTensor Value::resolve(ValueKind kind, DType dtype) const {
  if (form == Bare)
    return parseElements({dtype}, text);
  if (kind == ValueKind::Scalar && tensor.type.sizes.empty())
    return widenScalar(tensor, dtype);
  if (isSignless && dtype == DType::U8)
    return {{dtype, tensor.type.sizes}, tensor.data};
  return tensor;
}

/// Takes `N:` off the front.
static std::optional<int> consumeNumber(std::string_view &spec) {
  size_t colon = spec.find(':');
  std::optional<int> number = parseNumber<int>(spec.substr(0, colon));
  if (colon == spec.npos || !number || *number < 0)
    return std::nullopt;
  spec.remove_prefix(colon + 1);
  return number;
}

static bool isBareScalar(std::string_view text) {
  consumePrefix(text, "+");
  // `0xf32` is an empty tensor, while `0xf3` is a number.
  if (consumePrefix(text, "0x"))
    return parseNumber<uint64_t>(text, 16) && !parseElementType(text);
  return parseNumber<double>(text) || parseBool(text);
}

namespace {
/// An open file, and how far the values so far have read it.
struct ValueFile {
  InputFile file;
  std::optional<std::vector<StoredTensor>> tensors;
  size_t nextTensor = 0;
  uint64_t nextByte = 0, bytesRead = 0;

  const std::vector<StoredTensor> &getTensors() {
    return tensors ? *tensors : tensors.emplace(readTensorFile(file));
  }
  HostTensor takeTensor(bool restarts);
  HostTensor takeBytes(const HostType &type, bool restarts);
};

class Parser {
public:
  explicit Parser(const std::vector<std::string> &specs);

  void parse(std::string_view spec);
  Values finish();

private:
  Value parseOne(std::string_view spec);
  Value parseTyped(std::string_view spec);
  bool parseMany(std::string_view spec);
  void addKeyed(const StoredTensor &stored);
  void addNext(Value value);
  ValueFile &open(std::string_view path);

  std::map<std::string, ValueFile> sources;
  /// The numbers that some `N:` names, and the values of those seen so far.
  std::set<int> reserved;
  std::map<int, Value> numbered;
  Values values;
};
} // namespace

HostTensor ValueFile::takeTensor(bool restarts) {
  if (file.getKind() != FileKind::Npy && getTensors().size() != 1)
    file.reject("it holds {} where one is wanted", countOf(getTensors().size(), "tensor"));
  nextTensor = restarts ? 0 : nextTensor;
  if (nextTensor == getTensors().size())
    file.reject("no array is left: it holds only {}", nextTensor);
  return getTensors()[nextTensor++].load();
}

HostTensor ValueFile::takeBytes(const HostType &type, bool restarts) {
  nextByte = restarts ? 0 : nextByte;
  std::string_view data = file.slice(nextByte, type.getByteCount(), formatType(type));
  nextByte += data.size();
  bytesRead = std::max(bytesRead, nextByte);
  return StoredTensor::inFile(file, "", data, type).load();
}

Parser::Parser(const std::vector<std::string> &specs) {
  for (std::string_view spec : specs)
    if (std::optional<int> number = consumeNumber(spec); number && !reserved.insert(*number).second)
      fail(ErrorKind::Usage, "value {} is given twice", *number);
}

ValueFile &Parser::open(std::string_view path) {
  if (path.empty())
    fail(ErrorKind::Usage, "the file's name is missing");
  std::string name(path);
  if (!sources.contains(name))
    sources.emplace(name, ValueFile{InputFile(name)});
  return sources.at(name);
}

Value Parser::parseTyped(std::string_view spec) {
  size_t equals = std::min(spec.find('='), spec.size());
  std::string_view typeText = spec.substr(0, equals);
  std::string_view contents = spec.substr(std::min(equals + 1, spec.size()));
  Value value{.tensor = {parseType(typeText)},
              .isSignless = typeText == "i8" || typeText.ends_with("xi8")};
  HostType type = value.tensor.type;
  bool restarts = contents.starts_with('@');
  if (contents == "random") {
    value.form = Value::Random;
  } else if (restarts || (contents.starts_with('+') &&
                          !isBareScalar(contents.substr(0, contents.find_first_of(" ,"))))) {
    ValueFile &source = open(contents.substr(1));
    value.tensor = source.file.getKind() == FileKind::Npy ? source.takeTensor(restarts)
                                                          : source.takeBytes(type, restarts);
    if (value.tensor.type != type)
      source.file.reject("the array is {}, not {}", formatType(value.tensor.type), typeText);
  } else {
    value.tensor = parseElements(type, contents);
  }
  return value;
}

Value Parser::parseOne(std::string_view spec) {
  if (spec == "(null)" || spec == "(ignored)")
    return {spec == "(null)" ? Value::Null : Value::Ignored};
  if (isBareScalar(spec))
    return {.form = Value::Bare, .text = std::string(spec)};
  if (spec.starts_with('@') || spec.starts_with('+'))
    return {.tensor = open(spec.substr(1)).takeTensor(spec.starts_with('@'))};
  if (spec.find('=') == spec.npos && spec.find_first_of("./") != spec.npos)
    fail(ErrorKind::Usage, "this is neither a number nor a tensor; to read a file, write @FILE");
  consumePrefix(spec, "&"); // Storage for an output argument is an input like any other.
  return parseTyped(spec);
}

void Parser::addNext(Value value) {
  int number = 0;
  while (reserved.contains(number) || values.byNumber.contains(number))
    ++number;
  values.byNumber.emplace(number, std::move(value));
}

void Parser::addKeyed(const StoredTensor &stored) {
  std::string_view key = stored.key;
  auto &group = consumePrefix(key, "input.") ? values.writtenInputs : values.byNumber;
  consumePrefix(key, "arr_"); // How numpy.savez names arrays that are given in order.
  int number = parseNumber<int>(key).value_or(-1);
  if (number < 0)
    fail("{}: the keys must be the numbers 0, 1, ..., but one is '{}'", stored.path, stored.key);
  if (!group.emplace(number, Value{.tensor = stored.load()}).second)
    fail("{}: it has value {}, which is already given; to override it, write {}:VALUE", stored.path,
         number, number);
}

/// Handles the forms that stand for several values.
bool Parser::parseMany(std::string_view spec) {
  if (consumePrefix(spec, "*")) {
    for (ValueFile &source = open(spec); source.nextTensor < source.getTensors().size();)
      addNext({.tensor = source.takeTensor(false)});
    return true;
  }
  if (!consumePrefix(spec, "@") || open(spec).file.getKind() == FileKind::Npy)
    return false;
  if (spec.ends_with(".bin"))
    fail(ErrorKind::Usage, "raw bytes need a type, as in 2x3xf32=@{}", spec);
  for (const StoredTensor &stored : open(spec).getTensors())
    addKeyed(stored);
  return true;
}

void Parser::parse(std::string_view spec) {
  if (std::optional<int> number = consumeNumber(spec))
    numbered.emplace(*number, parseOne(spec));
  else if (!parseMany(spec))
    addNext(parseOne(spec));
}

Values Parser::finish() {
  // IREE allows this, but it is often a sign of the wrong type.
  for (const auto &[path, source] : sources)
    if (source.bytesRead > 0 && source.bytesRead < source.file.getBytes().size())
      printNote(format("only {} of the {} bytes in {} are used", source.bytesRead,
                       source.file.getBytes().size(), path));
  for (auto &[number, value] : numbered)
    values.byNumber[number] = std::move(value);
  return std::move(values);
}

Values tool::parseValues(std::string_view flag, const std::vector<std::string> &specs) {
  constexpr size_t maxQuoted = 60;
  Parser parser(specs);
  for (const std::string &spec : specs) {
    try {
      parser.parse(spec);
    } catch (const Error &error) {
      if (error.kind != ErrorKind::Usage)
        throw;
      fail(ErrorKind::Usage, "{}={}{}: {}", flag, spec.substr(0, maxQuoted),
           spec.size() > maxQuoted ? "..." : "", error.what());
    }
  }
  return parser.finish();
}
