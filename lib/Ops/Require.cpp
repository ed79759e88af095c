#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

Message ops::toMessage(std::string_view text) { return {std::string(text)}; }
Message ops::toMessage(DType dtype) { return {rushlight::toString(dtype)}; }

Message ops::toMessage(SymInt value) {
  return value.isConstant() ? Message{rushlight::toString(value)} : Message{"{}", {value}};
}

Message ops::toMessage(const Shape &values) {
  Message items;
  for (SymInt value : values)
    items = joinMessage(items.pattern.empty() ? "{}{}" : "{}, {}", {items, toMessage(value)});
  return joinMessage("[{}]", {items});
}

Message ops::toMessage(const Tensor &tensor) {
  return makeMessage("{}{}", tensor.getDType(), tensor.getSizes());
}

Message ops::joinMessage(std::string_view pattern, std::initializer_list<Message> parts) {
  std::vector<std::string> texts;
  Shape values;
  for (const Message &part : parts) {
    texts.push_back(part.pattern);
    values.insert(values.end(), part.values.begin(), part.values.end());
  }
  return {fillPlaceholders(pattern, texts), values};
}

void ops::failUnless(SymBool condition, const Message &message) {
  if (!condition.isFalse())
    return getGraph().check(condition, message);
  std::vector<std::string> texts;
  for (SymInt value : message.values)
    texts.push_back(rushlight::toString(value));
  throw Error(fillPlaceholders(message.pattern, texts));
}

void ops::requireValidSizes(const Shape &sizes) {
  const char *tooLarge = "a tensor of sizes {} is too large";
  SymInt count = 1;
  for (SymInt size : sizes) {
    require(size >= 0, "the sizes {} include a negative one", sizes);
    if (size == 0)
      continue;
    // Dividing is the only safe test where the product could wrap.
    int64_t bound;
    if (__builtin_mul_overflow(count.getRange().max, size.getRange().max, &bound))
      require(size <= floorDiv(maxSize, max(count, 1)), tooLarge, sizes);
    count = count * size;
  }
  require(count <= maxSize, tooLarge, sizes);
}

void ops::requireFloat(const Tensor &tensor) {
  require(isFloat(tensor.getDType()), "expected a floating-point tensor, got {}", tensor);
}

void ops::requireReal(const Tensor &tensor) {
  require(!isComplex(tensor.getDType()), "expected a real tensor, got {}", tensor);
}

void ops::requireSameDType(const Tensor &lhs, const Tensor &rhs) {
  require(lhs.getDType() == rhs.getDType(), "expected operands of one dtype, got {} and {}",
          lhs.getDType(), rhs.getDType());
}

void ops::requireRank(const Tensor &tensor, int64_t rank, std::string_view name) {
  require(tensor.getRank() == rank, "expected {} to have rank {}, got {}", name, rank, tensor);
}

Tensor ops::guard(const Tensor &input, const Tensor &valid, const Message &message) {
  std::optional<SymInt> value = input.getKnownInteger(), condition = valid.getKnownInteger();
  if (condition == SymInt(1))
    return input;
  if (value && condition) {
    Message complete{message.pattern, concat(message.values, {*value})};
    failUnless(SymBool::fromBit(*condition), complete);
    return input;
  }
  Node mask = broadcastTo(valid, input.getSizes()).read();
  return Tensor::fromNode(getGraph().guard(input.read(), mask, message));
}

Tensor ops::guardAll(const Tensor &result, const Tensor &valid, const Message &message) {
  if (valid.getKnownInteger() == SymInt(1))
    return result;
  Tensor faults = sum((~valid).to(DType::I64), getAxisRange(valid.getRank()));
  return where(equal(guard(faults, equal(faults, 0), message), 0), result, SymBool(false));
}
