/// PTX as it is written. All names are views of the module's text.
#pragma once

#include "Ptx/Lexer.h"

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace gpusim {

struct Type {
  enum Kind : uint8_t { Bits, Unsigned, Signed, Float, BrainFloat, TensorFloat, Predicate };

  Kind kind = Bits;
  /// Of one element. Types such as `f16x2` have two.
  uint8_t bits = 32, count = 1;

  int getBytes() const { return bits * count / 8; }
  bool isWide() const { return bits == 64; }
  bool isFloat() const { return kind == Float || kind == BrainFloat || kind == TensorFloat; }
  bool operator==(const Type &) const = default;
};

constexpr Type b16{Type::Bits, 16}, b32{Type::Bits, 32}, b64{Type::Bits, 64}, s32{Type::Signed, 32},
    f16{Type::Float, 16}, f32{Type::Float, 32}, f64{Type::Float, 64}, bf16{Type::BrainFloat, 16},
    tf32{Type::TensorFloat, 32}, pred{Type::Predicate, 1};

enum class Space : uint8_t { Generic, Global, Constant, Shared, Local, Parameter };

/// These take a name without its dot.
std::optional<Type> findType(std::string_view name);
std::optional<Space> findSpace(std::string_view name);

struct Variable {
  /// Eight bytes of the initial value that hold the address of another variable.
  struct Pointer {
    size_t position;
    std::string_view target;
    int64_t offset;
  };

  std::string_view name;
  Space space = Space::Global;
  uint64_t bytes = 0, alignment = 1;
  bool isExtern = false;
  std::vector<uint8_t> initial;
  std::vector<Pointer> pointers;
};

/// An operand.
struct Term {
  enum Kind : uint8_t { Register, Symbol, Name, Integer, Single, Double, Group };

  Kind kind = Name;
  bool isNegated = false, isAddress = false;
  std::string_view name;
  /// An index into `Body::registers`.
  size_t index = 0;
  const Variable *variable = nullptr;
  /// The bits of a number, or what is added to a register or symbol.
  uint64_t value = 0;
  /// Those in braces or parentheses, or either side of a bar.
  std::vector<Term> items;
};

struct Statement {
  int line = 0;
  std::string_view text, opcode;
  std::optional<Term> guard;
  std::vector<Term> operands;
  /// The statements to which it may branch.
  std::vector<size_t> targets;

  std::string_view getName() const { return opcode.substr(0, opcode.find('.')); }
};

struct Body {
  std::vector<Type> registers;
  std::deque<Variable> variables;
  /// The last is a `ret`.
  std::vector<Statement> statements;
};

using Extent = std::array<uint32_t, 3>;

inline uint64_t getVolume(Extent extent) { return uint64_t(extent[0]) * extent[1] * extent[2]; }

struct Function {
  std::string_view name;
  bool isEntry = false;
  std::vector<Variable> results, parameters;
  std::optional<Extent> maxThreads, requiredThreads;
  /// Where the body starts. It is parsed only if it is to run.
  std::optional<Lexer> body;
};

struct Module {
  /// Throws a `Refusal` if the text around the bodies is not PTX.
  explicit Module(std::string source);
  Module(const Module &) = delete;

  std::string text;
  /// As in 80, for PTX 8.0 and `sm_80`.
  int version = 0, target = 0;
  std::map<std::string_view, Variable> variables;
  std::map<std::string_view, Function> functions;
};

/// Reads a declaration, from just after its state space.
Variable parseVariable(Lexer &lexer, Space space);
Term parseNumber(Lexer &lexer);
/// The bits that a number has as an operand of that type.
uint64_t getBits(const Term &number, Type type);

Body parseBody(const Module &module, const Function &function);

} // namespace gpusim
