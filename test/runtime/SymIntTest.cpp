#include "rushlight/Support/SymInt.h"
#include "rushlight/Support/Error.h"

#include <gtest/gtest.h>
#include <limits>
#include <random>

using namespace rushlight;

static const SymInt batch = SymInt::symbol("batch");
static const SymInt length = SymInt::symbol("length", 2, 8191);

TEST(SymInt, EqualPolynomialsAreTheSameExpression) {
  EXPECT_EQ((batch + 1) * (length - 1), length * batch + length - batch - 1);
  EXPECT_EQ(batch - batch, SymInt(0));
}

TEST(SymInt, ExactQuotientsCancel) {
  EXPECT_EQ(floorDiv(batch * length * 768, length * 12), batch * 64);
  EXPECT_EQ(floorDiv(batch * (length + 1), length + 1), batch);
  EXPECT_EQ(floorMod(length * 16, 8), SymInt(0));
}

TEST(SymInt, LoopBoundsUndoLinearisation) {
  SymInt row = SymInt::symbol("row", 0, batch - 1);
  SymInt column = SymInt::symbol("column", 0, length - 1);
  EXPECT_EQ(floorDiv(row * length + column, length), row);
  EXPECT_EQ(floorMod(row * length + column, length), column);
}

TEST(SymInt, LanesOfOneVectorShareTheirQuotient) {
  SymInt vector = SymInt::symbol("vector"), lane = SymInt::symbol("lane", 0, 15);
  EXPECT_EQ(floorDiv(vector * 16 + lane, 64), floorDiv(vector, 4));
}

TEST(SymInt, RangesDecideConditions) {
  EXPECT_TRUE((length > 1).isTrue());
  EXPECT_TRUE(eq(length, 1).isFalse());
  SymBool open = eq(batch, 1);
  EXPECT_FALSE(open.isTrue() || open.isFalse());
  EXPECT_EQ(min(length, std::numeric_limits<int64_t>::max()), length);
  EXPECT_EQ(max(length, std::numeric_limits<int64_t>::min()), length);
}

TEST(SymInt, TextRoundTrips) {
  SymInt value = where(eq(batch, 3), floorDiv(length - 7, batch + 1), min(batch, length)) * -2;
  EXPECT_EQ(SymInt::parse(toExactString(value)), value);
  EXPECT_EQ(toString(length * 16 + 1), "16*length + 1");
  EXPECT_THROW(SymInt::parse("3 +"), Error);
  EXPECT_THROW(SymInt::parse(std::string(100000, '(')), Error);
}

/// Builds random expressions twice, on symbols and on their values.
TEST(SymInt, SimplificationKeepsValuesAndBounds) {
  std::mt19937 random(1);
  SymInt size = SymInt::symbol("size", 1, 9);
  std::vector<SymInt> symbols = {size, SymInt::symbol("i", 0, size - 1), SymInt::symbol("j", 0, 15),
                                 SymInt::symbol("k", -20, 20)};
  for (int trial = 0; trial < 20000; ++trial) {
    int64_t sizeValue = random() % 9 + 1;
    std::vector<SymInt> values = {sizeValue, int64_t(random() % sizeValue), int64_t(random() % 16),
                                  int64_t(random() % 41) - 20};
    std::vector<SymInt> symbolic = symbols, concrete = values;
    for (int64_t constant : {2, 4, 16, 64, -3}) {
      symbolic.emplace_back(constant);
      concrete.emplace_back(constant);
    }
    for (int step = 0; step < 7; ++step) {
      size_t lhs = random() % symbolic.size(), rhs = random() % symbolic.size();
      size_t operation = random() % 8;
      if (concrete[rhs] == 0 && (operation == 3 || operation == 4))
        continue;
      for (std::vector<SymInt> *list : {&symbolic, &concrete}) {
        SymInt a = (*list)[lhs], b = (*list)[rhs];
        Shape results = {a + b,          a - b,     a * b,           floorDiv(a, b),
                         floorMod(a, b), min(a, b), (a < b).asInt(), eq(a, b).asInt()};
        list->push_back(results[operation]);
      }
      SymInt value = symbolic.back();
      for (size_t index = symbols.size(); index-- > 0;)
        value = value.substitute(symbols[index], values[index]);
      ASSERT_EQ(value, concrete.back()) << toExactString(symbolic.back());
      ASSERT_LE(symbolic.back().getRange().min, *value.getConstant());
      ASSERT_GE(symbolic.back().getRange().max, *value.getConstant());
    }
  }
}
