#include "Commands.h"
#include "ExportedProgram.h"
#include "Installation.h"
#include "rushlight/Support/Printable.h"

#include <array>
#include <csignal>
#include <filesystem>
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

/// A stream can be read only once, so it counts as sharded.
static bool mayBeSharded(const std::string &path) {
  std::error_code ignored;
  return path == "-" || std::filesystem::is_other(path, ignored) ||
         (!isExportedProgram(path) && namesDevices(openProgram(path).source));
}

/// Null unless mpirun has started several processes to call a sharded program. It is never
/// destroyed.
static Ranks *joinRanks(const Options &options) {
  if ((options.command != Command::Run && options.command != Command::Bench) ||
      !isOneOfSeveralRanks() || !mayBeSharded(options.program))
    return nullptr;
  auto *ranks = new Ranks(findPrefix());
  setConsoleRank(ranks->getRank());
  return ranks;
}

/// What the libraries cannot say, as they do not know who calls them.
static std::string_view getAdvice(ErrorKind kind) {
  if (kind == ErrorKind::Usage)
    return "See 'rushlight run --help', or that of another command.\n";
  if (kind == ErrorKind::NoDefaultFunction)
    return "rushlight: note: name the function with --function=NAME\n";
  return "";
}

int main(int argc, char **argv) {
  handleSignals();
  static Ranks *ranks;
  ExitStatus status = Fault;
  bool hasStarted = false;
  auto report = [&](const std::exception &error) {
    if (!hasStarted)
      yieldToFirstRank();
    std::string message = ranks ? ranks->claimFault(error.what()) : error.what();
    std::cerr << format("{}{}\n", getLabel(error), makeLinesPrintable(message));
  };
  try {
    std::optional<Options> options = parseCommandLine({argv + 1, argv + argc});
    ranks = options ? joinRanks(*options) : nullptr;
    hasStarted = true;
    status = options ? execute(*options, ranks) : Success;
  } catch (const Error &error) {
    report(error);
    std::cerr << getAdvice(error.kind);
    status = error.kind == ErrorKind::Usage ? WrongUsage : Fault;
  } catch (const std::bad_alloc &) {
    report(Error("out of memory"));
  } catch (const std::exception &error) {
    report(error);
  }
  if (ranks)
    ranks->leave(status);
  return status;
}
