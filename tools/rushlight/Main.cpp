#include "Commands.h"

#include <array>
#include <csignal>
#include <iostream>
#include <unistd.h>

using namespace rushlight;
using namespace rushlight::tool;

static void reportFatalSignal(int signal) {
  std::string_view message =
      signal == SIGBUS ? "rushlight: error: a mapped file shrank or became unreadable\n"
      : signal == SIGILL
          ? "rushlight: error: this CPU lacks an instruction of the code; try --cpu=host\n"
          : "rushlight: internal error: crashed. This is a bug in Rushlight; please report it\n";
  [[maybe_unused]] ssize_t written = write(STDERR_FILENO, message.data(), message.size());
  _exit(Fault);
}

/// Scripts rely on an exit status, so no failure may end the process with a signal.
static void handleSignals() {
  for (int signal : {SIGPIPE, SIGXFSZ}) // The write then fails with an error.
    std::signal(signal, SIG_IGN);
  static std::array<char, 1 << 16> spareStack;
  stack_t stack{.ss_sp = spareStack.data(), .ss_size = spareStack.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action{};
  action.sa_handler = reportFatalSignal;
  action.sa_flags = SA_ONSTACK;
  for (int signal : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP})
    sigaction(signal, &action, nullptr);
}

int main(int argc, char **argv) {
  handleSignals();
  try {
    std::optional<Options> options = parseCommandLine({argv + 1, argv + argc});
    return options ? execute(*options) : Success;
  } catch (const UsageError &error) {
    std::cerr << asDiagnostic(error.what())
              << "See 'rushlight run --help', or that of another command.\n";
    return WrongUsage;
  } catch (const std::bad_alloc &) {
    std::cerr << "rushlight: error: out of memory\n";
  } catch (const std::exception &error) {
    std::cerr << asDiagnostic(error.what());
  }
  return Fault;
}
