/// A message names an option as its reader would write it: as a flag, or as a keyword of Python.
#pragma once

#include <string_view>

namespace rushlight {

/// It holds for the whole process, and is off at the start.
void setMessagesUseKeywords(bool useKeywords);

/// One of the two, as in `spellOption("--salvage", "salvage=True")`.
std::string_view spellOption(std::string_view flag, std::string_view keyword);

} // namespace rushlight
