/// How long the nodes of symbolic integers live.
#pragma once

#include "rushlight/Support/Polynomial.h"

#include <unordered_set>

namespace rushlight::sym {

/// The one node that equals `node`. It lives as long as the process, unless a Scope is open.
const Atom *intern(Atom node);
const Polynomial *intern(Polynomial node);

/// Frees, as it ends, the nodes that only this thread has used since it began. A compilation makes
/// thousands, and its program needs a few. Scopes do not nest.
class Scope {
public:
  Scope();
  ~Scope();
  Scope(const Scope &) = delete;
  Scope &operator=(const Scope &) = delete;

  /// Lets `value` outlive every scope.
  static void keep(SymInt value);

private:
  friend const Atom *intern(Atom node);
  friend const Polynomial *intern(Polynomial node);

  std::unordered_set<const Atom *> atoms;
  std::unordered_set<const Polynomial *> polynomials;
};

/// Empties this thread's caches of results, which point at nodes.
void forgetResults();

/// How many nodes there are.
size_t countNodes();

} // namespace rushlight::sym
