#pragma once

#include <string>
#include <string_view>

namespace rushlight {

/// Text from a program, with `\1B` for each control character and each byte that is not UTF-8, so
/// that it can neither steer a terminal nor spoil a file.
std::string makePrintable(std::string_view text);

/// The same, but line ends are kept.
std::string makeLinesPrintable(std::string_view text);

} // namespace rushlight
