#include "PythonCommands.h"

#include "Installation.h"
#include "rushlight/Support/Error.h"

#include <algorithm>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <unistd.h>

using namespace rushlight;
using namespace rushlight::tool;
namespace fs = std::filesystem;

std::string tool::preparePython() {
  if (const char *python = std::getenv("RUSHLIGHT_PYTHON"); python && *python)
    return python;
  fs::path packages = findPrefix() / "python";
  std::string python;
  std::getline(std::ifstream(packages / "interpreter.txt"), python);
  const char *others = std::getenv("PYTHONPATH");
  std::string path =
      others && *others ? format("{}:{}", packages.native(), others) : packages.native();
  setenv("PYTHONPATH", path.c_str(), /*overwrite=*/1);
  return python;
}

void tool::handOverToPython(const std::vector<std::string> &arguments) {
  if (arguments.empty() ||
      std::ranges::count(pythonCommands, arguments[0], &PythonCommand::name) == 0)
    return;
  std::string python = preparePython();
  if (python.empty())
    fail("'{}' needs the Python package, which was not built with this command. In the checkout, "
         "run pip install \".[llm]\" and use the rushlight that it installs",
         arguments[0]);

  // -P keeps the current folder, which may be a model's, off the path of modules.
  std::vector<const char *> words = {python.c_str(), "-P", "-m", "rushlight.llm"};
  for (const std::string &argument : arguments)
    words.push_back(argument.c_str());
  words.push_back(nullptr);
  // Ctrl-C waits until the package is ready for it, as Python would print a traceback.
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  sigprocmask(SIG_BLOCK, &interrupt, nullptr);
  execvp(python.c_str(), const_cast<char *const *>(words.data()));
  fail("'{}' needs Python, but {} cannot be run: {}", arguments[0], python, std::strerror(errno));
}
