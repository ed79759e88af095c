#include "ExportedProgram.h"

#include "PythonCommands.h"
#include "rushlight/Support/Descriptor.h"

#include <array>
#include <cstring>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

using namespace rushlight;

/// With this exit status, python/rushlight/_pt2.py has written a message in place of the program.
static constexpr int refusal = 3;

bool tool::isExportedProgram(const std::string &path) {
  return path.ends_with(".pt2") && identifyFile(path) == FileKind::Zip;
}

/// Gives the exit status.
static int runConverter(const std::string &path, int output) {
  std::string python = tool::preparePython(), descriptor = std::to_string(output);
  if (python.empty())
    fail("{}: a .pt2 file needs PyTorch and the Python package, which was not built with this "
         "command. In the checkout, run pip install torch . and use the rushlight that it installs",
         path);
  // -P keeps the current folder, which may be the model's, off the path of modules.
  std::array<const char *, 7> words = {
      python.c_str(),     "-P",   "-c", "from rushlight import _pt2; _pt2.main()", path.c_str(),
      descriptor.c_str(), nullptr};
  pid_t child = 0;
  if (int error = posix_spawnp(&child, python.c_str(), nullptr, nullptr,
                               const_cast<char *const *>(words.data()), environ))
    fail("{}: a .pt2 file needs Python, but {} cannot be run: {}", path, python,
         std::strerror(error));
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
    fail("{}: cannot wait for Python: {}", path, std::strerror(errno));
  if (WIFSIGNALED(status))
    fail("{}: Python was ended by signal {} while it read the file", path, WTERMSIG(status));
  return WEXITSTATUS(status);
}

ProgramFile tool::openExportedProgram(const std::string &path) {
  // A file in memory leaves nothing behind, however this process ends.
  Descriptor output(memfd_create("converted", 0));
  if (!output.isOpen())
    fail("{}: cannot make a file in memory: {}", path, std::strerror(errno));
  int status = runConverter(path, output.get());
  if (status != 0 && status != refusal)
    fail("{}: Python failed with status {} while it read the file", path, status);
  InputFile converted(format("/proc/self/fd/{}", output.get()));
  if (status == refusal)
    fail("{}", converted.getBytes());
  ProgramFile program = readRushFile(converted, /*takesCode=*/false);
  program.origin = findOrigin(path);
  for (EmbeddedWeight &weight : program.weights)
    weight.tensor.path = path;
  return program;
}
