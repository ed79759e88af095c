#include "rushlight/Support/Interning.h"

#include "rushlight/Support/Error.h"
#include "rushlight/Support/Forks.h"

#include <unordered_map>
#include <utility>

using namespace rushlight;
using namespace rushlight::sym;

static thread_local Scope *openScope;

namespace {
/// A node is freed when no open scope uses it, unless it is kept for good.
struct Owners {
  int scopes = 0;
  bool isKept = false;
};

struct ByStructure {
  size_t operator()(const auto &node) const { return node.hash; }
  bool operator()(const Atom &lhs, const Atom &rhs) const {
    return lhs.kind == rhs.kind && lhs.name == rhs.name && lhs.lhs == rhs.lhs && lhs.rhs == rhs.rhs;
  }
  bool operator()(const Polynomial &lhs, const Polynomial &rhs) const {
    return lhs.terms == rhs.terms;
  }
};
} // namespace

/// Never destroyed, as other threads may go on while the process exits.
template <typename Node>
static auto &getNodes() {
  static auto &nodes = *new std::unordered_map<Node, Owners, ByStructure, ByStructure>;
  return nodes;
}

static void keepPolynomial(const Polynomial *polynomial);

static void keepOperands(const Atom &atom) {
  keepPolynomial(atom.lhs.getTerms());
  keepPolynomial(atom.rhs.getTerms());
}

static void keepOperands(const Polynomial &polynomial) {
  for (const Term &term : polynomial.terms)
    for (const Atom *atom : term.factors)
      if (!std::exchange(getNodes<Atom>().at(*atom).isKept, true))
        keepOperands(*atom);
}

static void keepPolynomial(const Polynomial *polynomial) {
  if (polynomial && !std::exchange(getNodes<Polynomial>().at(*polynomial).isKept, true))
    keepOperands(*polynomial);
}

/// `borrowed` is the set of nodes that this thread's scope uses, or null outside a scope.
template <typename Node>
static const Node *findOrAdd(Node node, std::unordered_set<const Node *> *borrowed) {
  std::lock_guard lock(getInterningMutex());
  auto &[found, owners] = *getNodes<Node>().try_emplace(std::move(node)).first;
  if (owners.isKept)
    return &found;
  if (borrowed) {
    owners.scopes += borrowed->insert(&found).second;
  } else {
    owners.isKept = true;
    keepOperands(found);
  }
  return &found;
}

template <typename Node>
static void giveBack(const std::unordered_set<const Node *> &borrowed) {
  for (const Node *node : borrowed)
    if (auto entry = getNodes<Node>().find(*node);
        --entry->second.scopes == 0 && !entry->second.isKept)
      getNodes<Node>().erase(entry);
}

const Atom *sym::intern(Atom node) {
  return findOrAdd(std::move(node), openScope ? &openScope->atoms : nullptr);
}

const Polynomial *sym::intern(Polynomial node) {
  return findOrAdd(std::move(node), openScope ? &openScope->polynomials : nullptr);
}

Scope::Scope() {
  RUSHLIGHT_ASSERT(!openScope);
  openScope = this;
}

Scope::~Scope() {
  openScope = nullptr;
  forgetResults();
  std::lock_guard lock(getInterningMutex());
  giveBack(polynomials);
  giveBack(atoms);
}

void Scope::keep(SymInt value) {
  std::lock_guard lock(getInterningMutex());
  keepPolynomial(value.getTerms());
}

size_t sym::countNodes() {
  std::lock_guard lock(getInterningMutex());
  return getNodes<Atom>().size() + getNodes<Polynomial>().size();
}
