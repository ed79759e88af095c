#include "rushlight/Support/Interning.h"

#include <gtest/gtest.h>

#include <latch>
#include <thread>

using namespace rushlight;

static SymInt makeExpression(const char *name) {
  SymInt size = SymInt::symbol(name), index = SymInt::symbol("index", 0, size - 1);
  return floorDiv(index * size + 3, size + 7);
}

TEST(Interning, AScopeFreesItsNodes) {
  size_t before = sym::countNodes();
  for (int round = 0; round < 2; ++round) {
    sym::Scope scope;
    EXPECT_EQ(makeExpression("brief").getSymbols().size(), 2);
    EXPECT_GT(sym::countNodes(), before);
  }
  EXPECT_EQ(sym::countNodes(), before);
}

TEST(Interning, WhatIsKeptStaysWhole) {
  SymInt kept;
  std::string text;
  {
    sym::Scope scope;
    sym::Scope::keep(kept = makeExpression("kept"));
    text = toExactString(kept);
  }
  EXPECT_EQ(toExactString(kept), text);
  EXPECT_EQ(makeExpression("kept"), kept);
}

TEST(Interning, NodesLastWhileAnotherThreadUsesThem) {
  for (bool hasOwnScope : {true, false}) {
    std::optional<sym::Scope> first(std::in_place);
    std::string text = toExactString(makeExpression("shared"));
    std::latch isMade(1), isClosed(1);
    std::jthread other([&] {
      std::optional<sym::Scope> second;
      if (hasOwnScope)
        second.emplace();
      SymInt expression = makeExpression("shared");
      isMade.count_down();
      isClosed.wait();
      EXPECT_EQ(toExactString(expression), text);
    });
    isMade.wait();
    size_t count = sym::countNodes();
    first.reset();
    EXPECT_EQ(sym::countNodes(), count);
    isClosed.count_down();
  }
}
