#include "Console.h"

#include "rushlight/Support/Diagnostic.h"
#include "rushlight/Support/Printable.h"

#include <cstring>
#include <iostream>

using namespace rushlight;

void tool::printResult(std::string_view text) {
  if (!(std::cout << makeLinesPrintable(text) << std::flush))
    fail("cannot write to standard output: {}", std::strerror(errno));
}

static int consoleRank = 0;

void tool::setConsoleRank(int rank) { consoleRank = rank; }

void tool::printNote(std::string_view message, bool isOwn) {
  if (consoleRank == 0 || isOwn)
    std::cerr << format("rushlight: note: {}{}\n",
                        consoleRank == 0 ? "" : format("rank {}: ", consoleRank),
                        makePrintable(message));
}

std::string_view tool::getLabel(const std::exception &error) {
  return dynamic_cast<const DiagnosticError *>(&error) ? "" : "rushlight: error: ";
}
