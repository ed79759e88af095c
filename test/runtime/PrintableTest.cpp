#include "rushlight/Support/Printable.h"

#include <gtest/gtest.h>

using namespace rushlight;
using namespace std::string_literals;

TEST(Printable, LeavesTheTextOfUsersAsItIs) {
  for (const char *text : {R"(say "a\b" or 'c')", "größe 重み 🔥", "a\u00a0b\u200cc\u3000d\ufeff"})
    EXPECT_EQ(makePrintable(text), text);
}

TEST(Printable, EscapesControlCharacters) {
  EXPECT_EQ(makePrintable("\x1b[2J\0\t\n\x7f\xc2\x9b"s), R"(\1B[2J\00\09\0A\7F\C2\9B)");
  EXPECT_EQ(makeLinesPrintable("a\r\nb"), "a\\0D\nb");
}

TEST(Printable, EscapesEachByteThatIsNotUTF8) {
  EXPECT_EQ(makePrintable("caf\xe9 ok"), R"(caf\E9 ok)");
  EXPECT_EQ(makePrintable("cut \xe2\x82"), R"(cut \E2\82)");
  EXPECT_EQ(makePrintable("overlong \xc0\xaf \xe0\x80\xaf"), R"(overlong \C0\AF \E0\80\AF)");
  EXPECT_EQ(makePrintable("surrogate \xed\xa0\x80"), R"(surrogate \ED\A0\80)");
  EXPECT_EQ(makePrintable("too large \xf4\x90\x80\x80"), R"(too large \F4\90\80\80)");
  EXPECT_EQ(makePrintable("not in XML \xef\xbf\xbf"), R"(not in XML \EF\BF\BF)");
}
