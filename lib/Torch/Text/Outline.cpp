#include "Outline.h"

#include "Lexer.h"
#include "rushlight/Support/Wording.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringMap.h>

using llvm::StringRef;

namespace rushlight::torch {

using Kind = Item::Kind;

namespace {

/// A module, or the ops of a passage that stand outside any module.
struct Candidate {
  const Passage *passage;
  std::vector<Item> ops;

  bool isModule() const { return ops.front().kind == Kind::Module; }
  const char *begin() const { return ops.front().text.begin(); }
  size_t size() const { return ops.back().text.end() - begin(); }
  bool isQuoted() const { return ops.front().isQuoted; }

  bool isExcerpt() const {
    return isQuoted() || llvm::none_of(ops, [](const Item &op) { return op.hasBody; }) ||
           llvm::any_of(ops, [](const Item &op) { return !op.isClosed || op.hasProse; });
  }
};

} // namespace

static std::vector<Candidate> findCandidates(const std::vector<Passage> &passages) {
  std::vector<Candidate> candidates;
  for (const Passage &passage : passages) {
    Candidate loose{&passage};
    for (const Item &item : passage) {
      if (item.kind == Kind::Module)
        candidates.push_back({&passage, {item}});
      else if (item.isOp())
        loose.ops.push_back(item);
    }
    if (llvm::any_of(loose.ops, [](const Item &op) {
          return op.kind == Kind::Function || !op.text.starts_with("%");
        }))
      candidates.push_back(std::move(loose));
  }
  return candidates;
}

/// The programs of a file, in order: the largest candidate, and each other one that is not just an
/// excerpt in the prose.
static std::vector<const Candidate *> findPrograms(const std::vector<Candidate> &candidates,
                                                   StringRef file) {
  if (candidates.empty())
    throw TextError(nullptr, file.contains('\0')
                                 ? "this file is binary data, but not MLIR bytecode. Text must be "
                                   "UTF-8, or UTF-16 with a byte-order mark"
                                 : "this file holds no program: found no 'module' or 'func.func'");
  auto rank = [](const Candidate &candidate) {
    // A diagnostic prints an op in the generic form, which is longer than the program's own text.
    bool isDiagnostic = candidate.isQuoted() && candidate.begin()[0] == '"';
    return std::pair(!isDiagnostic, candidate.size());
  };
  const Candidate &program = *llvm::max_element(
      candidates, [&](const Candidate &a, const Candidate &b) { return rank(a) < rank(b); });

  std::vector<const Candidate *> programs;
  for (const Candidate &other : candidates) {
    bool isPartOfModule =
        program.isModule() && !other.isModule() && other.passage != program.passage;
    if (&other == &program || !(other.isExcerpt() || isPartOfModule))
      programs.push_back(&other);
  }
  llvm::sort(programs, [](const auto *a, const auto *b) { return a->begin() < b->begin(); });
  return programs;
}

/// Looks for ops as well as for types, since aliases may hide the types.
static size_t findFirstInTorch(const std::vector<const Candidate *> &programs) {
  for (auto [index, program] : llvm::enumerate(programs))
    if (StringRef text(program->begin(), program->size());
        text.contains("!torch.") || text.contains("= torch.") || text.contains("= \"torch."))
      return index;
  return 0;
}

static StringRef getAliasName(const Item &alias) { return Lexer(alias.text).next().text; }

/// Aliases and resources may be parted from their program, as by a second code fence.
static void addDetachedItems(const std::vector<Passage> &passages, std::vector<Item> &items) {
  llvm::StringMap<const Item *> aliases;
  bool hasResources = llvm::any_of(items, [](const Item &i) { return i.kind == Kind::Resources; });
  for (const Passage &passage : passages) {
    if (llvm::any_of(passage, [](const Item &item) { return item.isOp(); }))
      continue;
    for (const Item &item : passage) {
      if (item.kind == Kind::Alias && item.isClosed && !item.hasProse)
        aliases[getAliasName(item)] = &item;
      else if (item.kind == Kind::Resources && !hasResources && !item.hasProse)
        items.push_back(item);
    }
  }
  for (const Item &item : items)
    if (item.kind == Kind::Alias)
      aliases.erase(getAliasName(item));

  for (size_t i = 0; i < items.size() && !aliases.empty(); ++i) {
    Lexer lexer(items[i].text);
    while (Token token = lexer.next())
      if (const Item *alias = aliases.lookup(token.text)) {
        items.push_back(*alias);
        aliases.erase(token.text);
      }
  }
}

/// The end of a file may cut an alias short before its first bracket.
static bool isWholeAlias(const Item &alias, StringRef file) {
  bool isLast = between(alias.text.end(), file.end()).trim().empty();
  return alias.isClosed && (!isLast || alias.text.ends_with(")") || alias.text.ends_with(">"));
}

/// Whether an alias or a section of resources belongs to program number `index`. Between two
/// programs of one passage, resources belong to the first and aliases to the second.
static bool belongsTo(const Item &item, size_t index, llvm::ArrayRef<const Candidate *> programs) {
  const Candidate &program = *programs[index];
  auto isBetween = [&](const Candidate *other) {
    return other->passage == program.passage && other->isModule() && program.isModule() &&
           (item.text.begin() < other->begin()) == (other->begin() < program.begin()) &&
           other != &program;
  };
  if (llvm::any_of(programs, isBetween))
    return false;
  bool follows = item.text.begin() > program.begin();
  // Before the first program this wraps around, and so is out of range too.
  size_t neighbour = follows ? index + 1 : index - 1;
  if (neighbour >= programs.size() || programs[neighbour]->passage != program.passage)
    return true;
  return follows == (item.kind == Kind::Resources);
}

FoundProgram findProgram(StringRef file, size_t number) {
  std::vector<Passage> passages = findPassages(file);
  std::vector<Candidate> candidates = findCandidates(passages);
  std::vector<const Candidate *> programs = findPrograms(candidates, file);
  std::string holds = format("this file holds {}", countOf(programs.size(), "program")), remark;
  if (number > programs.size())
    throw TextError(nullptr, format("--nth-module={}: {}", number, holds));
  size_t index = number > 0 ? number - 1 : findFirstInTorch(programs);
  if (number == 0 && programs.size() > 1)
    remark = format("{}; taking number {}, which starts here{}", holds, index + 1,
                    spellOption(". --nth-module=N takes another", ""));
  const Candidate &program = *programs[index];

  std::vector<Item> items = program.ops;
  for (const Item &item : *program.passage)
    if (belongsTo(item, index, programs) &&
        (item.kind == Kind::Resources || (item.kind == Kind::Alias && isWholeAlias(item, file))))
      items.push_back(item);
  // The program before may have left its own locations under the same names.
  if (index > 0) {
    llvm::StringMap<const char *> lastDefinitions;
    for (const Item &item : items)
      if (item.kind == Kind::Alias)
        lastDefinitions[getAliasName(item)] = item.text.begin();
    std::erase_if(items, [&](const Item &item) {
      return item.kind == Kind::Alias && lastDefinitions[getAliasName(item)] != item.text.begin();
    });
  }
  addDetachedItems(passages, items);
  llvm::sort(items, [](const Item &a, const Item &b) { return a.text.begin() < b.text.begin(); });

  auto open = llvm::find_if(items, [](const Item &item) { return !item.isClosed; });
  if (open != items.end())
    items.erase(open + 1, items.end());
  return {std::move(items), std::move(remark)};
}

} // namespace rushlight::torch
