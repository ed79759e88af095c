/// Parses the body of a function, and resolves its names.
#include "Ptx/Syntax.h"
#include "Refusal.h"

#include <charconv>
#include <unordered_map>

using namespace gpusim;

namespace {

template <typename Value>
using Names = std::unordered_map<std::string_view, Value>;

/// A branch whose label has not been found yet.
struct Jump {
  size_t statement, target;
  std::string_view label;
};

struct Scope {
  /// The registers that `%r<count>` declares.
  struct Family {
    size_t first, count;
  };

  Names<size_t> registers, labels;
  Names<Family> families;
  Names<const Variable *> variables;
  std::vector<Jump> jumps;
};

class BodyParser {
public:
  BodyParser(const Module &module, const Function &function)
      : module(module), lexer(*function.body), scopes(1) {
    for (const std::vector<Variable> *list : {&function.parameters, &function.results})
      for (const Variable &variable : *list)
        scopes[0].variables[variable.name] = &variable;
  }

  Body parse() {
    parseScope();
    for (const Jump &jump : scopes[0].jumps)
      refuse(CUDA_ERROR_INVALID_PTX, "line {}: there is no label '{}'",
             body.statements[jump.statement].line, jump.label);
    body.statements.push_back({.line = lexer.getLine(), .text = "ret", .opcode = "ret"});
    return std::move(body);
  }

private:
  void parseScope() {
    lexer.expect("{");
    scopes.emplace_back();
    while (!lexer.accept("}")) {
      if (lexer.peek() == "{")
        parseScope();
      else if (lexer.peek().starts_with('.'))
        parseDirective();
      else if (!lexer.accept(";"))
        parseStatement();
    }
    Scope closed = std::move(scopes.back());
    scopes.pop_back();
    for (const Jump &jump : closed.jumps) {
      if (auto label = closed.labels.find(jump.label); label != closed.labels.end())
        body.statements[jump.statement].targets[jump.target] = label->second;
      else
        scopes.back().jumps.push_back(jump);
    }
  }

  void parseDirective() {
    if (lexer.peek() == ".loc")
      return lexer.skipLine();
    if (lexer.peek() == ".pragma")
      return lexer.skipPast(";");
    if (lexer.accept(".reg"))
      return parseRegisters();
    std::optional<Space> space = findSpace(lexer.peek().substr(1));
    if (!space)
      lexer.failToFind("a declaration");
    lexer.next();
    const Variable &variable = body.variables.emplace_back(parseVariable(lexer, *space));
    scopes.back().variables[variable.name] = &variable;
    lexer.expect(";");
  }

  void parseRegisters() {
    std::optional<Type> type = findType(lexer.peek().substr(1));
    if (!type)
      lexer.failToFind("a type");
    lexer.next();
    do {
      std::string_view name = lexer.next();
      size_t count = 1;
      if (lexer.accept("<")) {
        count = lexer.readInteger();
        lexer.expect(">");
        scopes.back().families[name] = {body.registers.size(), count};
      } else {
        scopes.back().registers[name] = body.registers.size();
      }
      body.registers.insert(body.registers.end(), count, *type);
    } while (lexer.accept(","));
    lexer.expect(";");
  }

  void parseLabel(std::string_view name) {
    if (!lexer.accept(".branchtargets")) {
      scopes.back().labels[name] = body.statements.size();
      return;
    }
    do
      tables[name].push_back(lexer.next());
    while (lexer.accept(","));
    lexer.expect(";");
  }

  void parseStatement() {
    Statement statement = {.line = lexer.getLine()};
    std::string_view first = lexer.peek();
    if (lexer.accept("@"))
      statement.guard = parseTerm();
    statement.opcode = lexer.next();
    if (lexer.accept(":"))
      return parseLabel(statement.opcode);
    if (lexer.peek() != ";")
      statement.operands = parseTerms();
    statement.text = {first.begin(), lexer.peek().begin()};
    lexer.expect(";");
    noteJumps(statement);
    body.statements.push_back(std::move(statement));
  }

  void noteJumps(Statement &statement) {
    auto add = [&](std::string_view label) {
      scopes.back().jumps.push_back({body.statements.size(), statement.targets.size(), label});
      statement.targets.emplace_back();
    };
    if (statement.getName() == "bra" && !statement.operands.empty())
      add(statement.operands[0].name);
    if (statement.getName() == "brx" && !statement.operands.empty())
      for (std::string_view label : tables[statement.operands.back().name])
        add(label);
  }

  std::vector<Term> parseTerms() {
    std::vector<Term> terms;
    do {
      Term term = parseTerm();
      if (lexer.accept("|"))
        term = {.kind = Term::Group, .items = {term, parseTerm()}};
      terms.push_back(std::move(term));
    } while (lexer.accept(","));
    return terms;
  }

  Term parseGroup(std::string_view closer) {
    Term group = {.kind = Term::Group};
    if (lexer.peek() != closer)
      group.items = parseTerms();
    lexer.expect(closer);
    // Inline assembly often puts braces around a single register.
    return closer == "}" && group.items.size() == 1 ? group.items[0] : group;
  }

  Term parseTerm() {
    if (lexer.accept("{"))
      return parseGroup("}");
    if (lexer.accept("("))
      return parseGroup(")");
    if (lexer.accept("[")) {
      Term address = parseTerm();
      address.isAddress = true;
      lexer.expect("]");
      return address;
    }
    if (lexer.peek().find_first_of("-0123456789") == 0)
      return parseNumber(lexer);
    bool isNegated = lexer.accept("!");
    Term term = resolve(lexer.next());
    term.isNegated = isNegated;
    if (lexer.accept("+") || lexer.peek() == "-")
      term.value = lexer.readInteger();
    return term;
  }

  Term resolve(std::string_view name) const {
    std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    size_t number = SIZE_MAX;
    std::from_chars(name.begin() + stem.size(), name.end(), number);
    for (size_t depth = scopes.size(); depth-- > 0;) {
      const Scope &scope = scopes[depth];
      if (auto family = scope.families.find(stem);
          family != scope.families.end() && number < family->second.count)
        return {.kind = Term::Register, .name = name, .index = family->second.first + number};
      if (auto found = scope.registers.find(name); found != scope.registers.end())
        return {.kind = Term::Register, .name = name, .index = found->second};
      if (auto found = scope.variables.find(name); found != scope.variables.end())
        return {.kind = Term::Symbol, .name = name, .variable = found->second};
    }
    if (auto found = module.variables.find(name); found != module.variables.end())
      return {.kind = Term::Symbol, .name = name, .variable = &found->second};
    return {.kind = Term::Name, .name = name};
  }

  const Module &module;
  Lexer lexer;
  std::vector<Scope> scopes;
  Names<std::vector<std::string_view>> tables;
  Body body;
};

} // namespace

Body gpusim::parseBody(const Module &module, const Function &function) {
  if (!function.body)
    refuse(CUDA_ERROR_INVALID_PTX, "the function '{}' has no body", function.name);
  return BodyParser(module, function).parse();
}
