/// What attention can tell about its keys and values without reading them, and how it fetches them.
#pragma once

#include "AttentionProblem.h"

namespace rushlight::codegen {

/// Whether these keys and their values are all zeros by their positions alone, as where a program
/// blanks the part of a cache that a sequence does not hold.
SymBool areBlank(KernelEmitter &emitter, const AttentionProblem &problem, const Point &batch,
                 const Span &keys);

/// Whether the elements of each key, or of each value, lie side by side, and those of the next do
/// not.
bool liesInRows(KernelEmitter &emitter, const AttentionProblem &problem, AttentionBody body);

/// A point from which to read a tile of keys or of values. It has all that the tile's keys share,
/// such as the number of their page. The tile must start at a multiple of `length`, and lie within
/// that many keys.
Point locateTile(KernelEmitter &emitter, const AttentionProblem &problem, AttentionBody body,
                 const Point &batch, SymInt first, int64_t length);

/// Whether the body blanks none of the keys. If so, `point` may be used to read them without asking
/// again for each.
SymBool assumeHeld(KernelEmitter &emitter, const AttentionProblem &problem, AttentionBody body,
                   const Span &keys, Point &point);

/// Writes these keys, or their values, to the rows of `copy`.
void copyKeys(KernelEmitter &emitter, const AttentionProblem &problem, AttentionBody body,
              const Point &batch, const Span &keys, const Matrix &copy);

/// Brings these keys, or their values, into that level of the cache. They must exist, as their
/// pages may have to be looked up.
void prefetchKeys(KernelEmitter &emitter, const AttentionProblem &problem, AttentionBody body,
                  const Point &point, const Span &keys, int level);

} // namespace rushlight::codegen
