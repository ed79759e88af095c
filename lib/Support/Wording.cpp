#include "rushlight/Support/Wording.h"

#include <atomic>

static std::atomic<bool> messagesUseKeywords = false;

void rushlight::setMessagesUseKeywords(bool useKeywords) { messagesUseKeywords = useKeywords; }

std::string_view rushlight::spellOption(std::string_view flag, std::string_view keyword) {
  return messagesUseKeywords ? keyword : flag;
}
