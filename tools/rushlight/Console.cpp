#include "Console.h"

#include "rushlight/Support/Printable.h"

#include <cstring>
#include <iostream>

using namespace rushlight;

void tool::printResult(std::string_view text) {
  if (!(std::cout << makeLinesPrintable(text) << std::flush))
    fail("cannot write to standard output: {}", std::strerror(errno));
}

void tool::printNote(std::string_view message) {
  std::cerr << "rushlight: note: " << makePrintable(message) << '\n';
}

std::string tool::asDiagnostic(std::string_view message) {
  bool isLabelled = message.starts_with("error: ") || message.find(": error: ") != message.npos;
  return format("{}{}{}", isLabelled ? "" : "rushlight: error: ", makeLinesPrintable(message),
                message.ends_with('\n') ? "" : "\n");
}
