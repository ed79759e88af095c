/// The exponential function, its inverse, and the functions that follow from them.
#pragma once

#include "Term.h"

namespace rushlight::codegen {

Term exp(Term x);
Term exp2OfSingle(Term x);
Term expm1(Term x);
Term log(Term x);
Term log1p(Term x);
Term log2(Term x);
Term pow(Term base, Term exponent);
Term sinh(Term x);
Term cosh(Term x);
Term tanh(Term x);
Term erf(Term x);

} // namespace rushlight::codegen
