/// Parses all of a module but the bodies of its functions.
#include "Ptx/Syntax.h"
#include "Refusal.h"

#include <bit>
#include <cstring>

using namespace gpusim;

std::optional<Type> gpusim::findType(std::string_view name) {
  static const std::map<std::string, Type, std::less<>> types = [] {
    std::map<std::string, Type, std::less<>> all = {
        {"f16", f16},   {"f32", f32},
        {"f64", f64},   {"bf16", bf16},
        {"tf32", tf32}, {"f16x2", {Type::Float, 16, 2}},
        {"pred", pred}, {"bf16x2", {Type::BrainFloat, 16, 2}}};
    for (uint8_t bits : {8, 16, 32, 64})
      for (Type::Kind kind : {Type::Bits, Type::Unsigned, Type::Signed})
        all["bus"[kind] + std::to_string(bits)] = {kind, bits};
    all["s16x2"] = {Type::Signed, 16, 2};
    all["u16x2"] = {Type::Unsigned, 16, 2};
    return all;
  }();
  auto found = types.find(name);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Space> gpusim::findSpace(std::string_view name) {
  static const std::map<std::string_view, Space> spaces = {
      {"global", Space::Global},         {"const", Space::Constant},
      {"shared", Space::Shared},         {"shared::cta", Space::Shared},
      {"local", Space::Local},           {"param", Space::Parameter},
      {"param::func", Space::Parameter}, {"param::entry", Space::Parameter}};
  auto found = spaces.find(name);
  return found == spaces.end() ? std::nullopt : std::optional(found->second);
}

Term gpusim::parseNumber(Lexer &lexer) {
  bool isNegative = lexer.accept("-");
  std::string token(lexer.peek());
  char letter = token.size() > 2 && token[0] == '0' ? std::tolower(token[1]) : 0;
  Term number = {.kind = letter == 'f' ? Term::Single : Term::Double};
  if (letter == 'f' || letter == 'd') {
    number.value = std::strtoull(token.c_str() + 2, nullptr, 16);
  } else if (token.find('.') != std::string::npos) {
    number.value = std::bit_cast<uint64_t>(std::strtod(token.c_str(), nullptr));
  } else {
    uint64_t magnitude = lexer.readInteger();
    return {.kind = Term::Integer, .value = isNegative ? -magnitude : magnitude};
  }
  lexer.next();
  number.value ^= uint64_t(isNegative) << (number.kind == Term::Single ? 31 : 63);
  return number;
}

uint64_t gpusim::getBits(const Term &number, Type type) {
  if (number.kind == Term::Double && type == f32)
    return std::bit_cast<uint32_t>(float(std::bit_cast<double>(number.value)));
  if (number.kind == Term::Single && type == f64)
    return std::bit_cast<uint64_t>(double(std::bit_cast<float>(uint32_t(number.value))));
  return number.value;
}

static void parseInitialValue(Lexer &lexer, Type type, Variable &variable) {
  if (lexer.accept("{")) {
    do
      parseInitialValue(lexer, type, variable);
    while (lexer.accept(","));
    return lexer.expect("}");
  }
  size_t position = variable.initial.size();
  variable.initial.resize(position + type.getBytes());
  if (lexer.peek().find_first_of("-0123456789") == 0) {
    uint64_t bits = getBits(parseNumber(lexer), type);
    std::memcpy(&variable.initial[position], &bits, type.getBytes());
    return;
  }
  if (!type.isWide())
    lexer.failToFind("a number");
  bool isGeneric = lexer.accept("generic") && lexer.accept("(");
  std::string_view target = lexer.next();
  if (isGeneric)
    lexer.expect(")");
  variable.pointers.push_back(
      {position, target, lexer.accept("+") ? int64_t(lexer.readInteger()) : 0});
}

Variable gpusim::parseVariable(Lexer &lexer, Space space) {
  Variable variable = {.space = space};
  std::optional<Type> type;
  // What follows `.ptr` describes the memory that is pointed to.
  bool isPointer = false;
  while (lexer.peek().starts_with('.')) {
    if (lexer.accept(".align")) {
      uint64_t alignment = lexer.readInteger();
      variable.alignment = isPointer ? variable.alignment : alignment;
    } else if (lexer.accept(".ptr")) {
      isPointer = true;
    } else if (isPointer && findSpace(lexer.peek().substr(1))) {
      lexer.next();
    } else {
      type = findType(lexer.peek().substr(1));
      if (!type)
        break;
      lexer.next();
    }
  }
  if (!type || *type == pred)
    lexer.failToFind("a type");
  if (lexer.peek().find('.') != std::string_view::npos)
    lexer.failToFind("a name without dots");
  variable.name = lexer.next();
  variable.bytes = type->getBytes();
  variable.alignment = std::max(variable.alignment, variable.bytes);
  while (lexer.accept("[")) {
    variable.bytes *= lexer.peek() == "]" ? 0 : lexer.readInteger();
    lexer.expect("]");
  }
  if (lexer.accept("="))
    parseInitialValue(lexer, *type, variable);
  variable.bytes = std::max<uint64_t>(variable.bytes, variable.initial.size());
  return variable;
}

static std::vector<Variable> parseParameters(Lexer &lexer) {
  std::vector<Variable> parameters;
  if (!lexer.accept("(") || lexer.accept(")"))
    return parameters;
  do {
    lexer.expect(".param");
    parameters.push_back(parseVariable(lexer, Space::Parameter));
  } while (lexer.accept(","));
  lexer.expect(")");
  return parameters;
}

static Extent parseExtent(Lexer &lexer) {
  Extent extent = {uint32_t(lexer.readInteger()), 1, 1};
  for (int axis = 1; axis < 3 && lexer.accept(","); ++axis)
    extent[axis] = lexer.readInteger();
  return extent;
}

static Function parseFunction(Lexer &lexer) {
  Function function = {.isEntry = lexer.next() == ".entry"};
  function.results = parseParameters(lexer);
  if (lexer.peek().find('.') != std::string_view::npos)
    lexer.failToFind("a name without dots");
  function.name = lexer.next();
  function.parameters = parseParameters(lexer);
  while (lexer.peek().starts_with('.')) {
    if (lexer.accept(".maxntid"))
      function.maxThreads = parseExtent(lexer);
    else if (lexer.accept(".reqntid"))
      function.requiredThreads = parseExtent(lexer);
    else if (lexer.accept(".minnctapersm") || lexer.accept(".maxnreg"))
      lexer.readInteger();
    else
      lexer.expect(".noreturn");
  }
  if (!lexer.accept(";")) {
    function.body = lexer;
    lexer.skipBraces();
  }
  return function;
}

/// Reads the digits of a word such as `8.0` or `sm_90a` as one number.
static int parseDigits(Lexer &lexer) {
  int number = 0;
  for (char letter : lexer.peek().substr(0, 8))
    number = std::isdigit(letter) ? number * 10 + (letter - '0') : number;
  if (number == 0)
    lexer.failToFind("a version");
  lexer.next();
  return number;
}

static void parseHeader(Lexer &lexer, Module &module) {
  lexer.expect(".version");
  module.version = parseDigits(lexer);
  lexer.expect(".target");
  module.target = parseDigits(lexer);
  lexer.skipPast(".address_size");
  lexer.expect("64");
}

static void parseDeclaration(Lexer &lexer, Module &module) {
  bool isExtern = lexer.accept(".extern");
  if (!lexer.accept(".visible") && !lexer.accept(".weak"))
    lexer.accept(".common");
  if (lexer.peek() == ".entry" || lexer.peek() == ".func") {
    Function function = parseFunction(lexer);
    if (isExtern)
      refuse(CUDA_ERROR_INVALID_PTX, "unresolved extern function '{}'", function.name);
    Function &known = module.functions[function.name];
    if (known.body && function.body)
      refuse(CUDA_ERROR_INVALID_PTX, "the function '{}' is defined twice", function.name);
    if (!known.body)
      known = std::move(function);
    return;
  }
  std::optional<Space> space =
      lexer.peek().starts_with('.') ? findSpace(lexer.peek().substr(1)) : std::nullopt;
  if (!space)
    lexer.failToFind("a declaration");
  lexer.next();
  Variable variable = parseVariable(lexer, *space);
  lexer.expect(";");
  if (isExtern && space != Space::Shared)
    refuse(CUDA_ERROR_INVALID_PTX, "unresolved extern variable '{}'", variable.name);
  variable.isExtern = isExtern;
  module.variables.try_emplace(variable.name, variable);
}

Module::Module(std::string source) : text(std::move(source)) {
  Lexer lexer(text);
  parseHeader(lexer, *this);
  while (!lexer.peek().empty()) {
    if (lexer.peek() == ".file") {
      lexer.skipLine();
    } else if (lexer.accept(".section")) {
      lexer.next();
      lexer.skipBraces();
    } else {
      parseDeclaration(lexer, *this);
    }
  }
}
