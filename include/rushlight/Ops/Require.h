/// How a definition states its preconditions.
#pragma once

#include "rushlight/Ops/Tensor.h"
#include "rushlight/Support/Error.h"

namespace rushlight::ops {

// These leave symbolic integers to be filled in when the program runs.
Message toMessage(SymInt value);
Message toMessage(const Shape &values);
Message toMessage(const Tensor &tensor);
Message toMessage(DType dtype);
Message toMessage(std::string_view text);

/// Replaces each `{}` with the next part. Any that are left over stay, as `guard` needs.
Message joinMessage(std::string_view pattern, std::initializer_list<Message> parts);

template <typename... Values>
Message makeMessage(std::string_view pattern, const Values &...values) {
  return joinMessage(pattern, {toMessage(values)...});
}

void failUnless(SymBool condition, const Message &message);

/// Throws Error if `condition` is false. If it depends on symbols, the program checks it when it
/// runs, with the same text.
template <typename... Values>
void require(SymBool condition, std::string_view pattern, const Values &...values) {
  if (!condition.isTrue())
    failUnless(condition, makeMessage(pattern, values...));
}

/// Requires that no size is negative, and that their product is at most `maxSize`.
void requireValidSizes(const Shape &sizes);
void requireFloat(const Tensor &tensor);
void requireReal(const Tensor &tensor);
void requireSameDType(const Tensor &lhs, const Tensor &rhs);
void requireRank(const Tensor &tensor, int64_t rank, std::string_view name);

/// The integers of `input`. The call fails if `valid`, which broadcasts, is false for any that is
/// used; that one fills the last `{}` of the message.
Tensor guard(const Tensor &input, const Tensor &valid, const Message &message);

/// `result`, which cannot be used unless `valid` holds everywhere. The count of places where it
/// does not fills the last `{}` of the message.
Tensor guardAll(const Tensor &result, const Tensor &valid, const Message &message);

} // namespace rushlight::ops
