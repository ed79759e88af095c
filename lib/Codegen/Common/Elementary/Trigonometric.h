/// The trigonometric functions and their inverses.
#pragma once

#include "Term.h"

namespace rushlight::codegen {

Term sin(Term x);
Term cos(Term x);
Term tan(Term x);
Term asin(Term x);
Term acos(Term x);
Term atan2(Term y, Term x);

/// A point of the unit circle.
struct Direction {
  Term cosine, sine;
};

/// That of some quarter turns and `rest`, which is at most an eighth of a turn. `quarters` is a
/// float to which the rounding shift has been added.
Direction turn(Term quarters, Term rest, int precision);

/// That at `steps` of a turn that has `period` of them, within `precision` bits. All are doubles,
/// and the operands hold whole numbers, so quarter turns are exact.
Direction getDirection(Term steps, Term period, int precision);

} // namespace rushlight::codegen
