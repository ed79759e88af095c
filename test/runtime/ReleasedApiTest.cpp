/// What programs that were built with a released rushlight.h have compiled into them. This file
/// stops compiling if any of it changes. Add to it with each release, and remove nothing.
#include "rushlight/rushlight.h"

#include <cstddef>
#include <type_traits>

static_assert(RushlightOk == 0 && RushlightInvalidArgument == 1 && RushlightBadFile == 2 &&
              RushlightIncompatible == 3 && RushlightOutOfMemory == 4 && RushlightFault == 5);
static_assert(RushlightTensor == 0 && RushlightScalar == 1 && RushlightNone == 2);

// Callers index arrays of these two, so even a field at the end would break them.
using Value = RushlightValue;
static_assert(sizeof(Value) == 56 && offsetof(Value, name) == 0 && offsetof(Value, scope) == 8 &&
              offsetof(Value, kind) == 16 && offsetof(Value, dtype) == 20 &&
              offsetof(Value, rank) == 24 && offsetof(Value, sizes) == 32 &&
              offsetof(Value, type) == 40 && offsetof(Value, isWritten) == 48);
using Function = RushlightFunction;
static_assert(sizeof(Function) == 40 && offsetof(Function, name) == 0 &&
              offsetof(Function, inputCount) == 8 && offsetof(Function, resultCount) == 16 &&
              offsetof(Function, inputs) == 24 && offsetof(Function, results) == 32);

template <auto &Symbol, typename Type>
constexpr bool hasType = std::is_same_v<decltype(Symbol), Type &>;

using Error = RushlightError;
using Program = RushlightProgram;
using Text = const char *;
static_assert(hasType<rushlightGetVersion, Text()>);
static_assert(hasType<rushlightErrorGetCode, RushlightErrorCode(const Error *)>);
static_assert(hasType<rushlightErrorGetMessage, Text(const Error *)>);
static_assert(hasType<rushlightErrorDestroy, void(Error *)>);
static_assert(hasType<rushlightProgramLoad, Error *(Text, Program **)>);
static_assert(hasType<rushlightProgramDestroy, void(Program *)>);
static_assert(hasType<rushlightProgramGetFunctions, const Function *(const Program *, size_t *)>);
static_assert(hasType<rushlightProgramGetWeights, const Value *(const Program *, size_t *)>);
static_assert(hasType<rushlightProgramAddWeightFile, Error *(Program *, Text, Text)>);
static_assert(hasType<rushlightProgramAddWeight, Error *(Program *, Text, Text, const DLTensor *)>);
static_assert(hasType<rushlightProgramPrepare, Error *(Program *, int)>);
static_assert(hasType<rushlightProgramCall, Error *(Program *, Text, const DLTensor *, size_t,
                                                    DLManagedTensor **, size_t)>);
