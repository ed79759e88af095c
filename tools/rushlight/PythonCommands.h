/// The commands for language models, which the Python package carries out.
#pragma once

#include <array>
#include <string>
#include <vector>

namespace rushlight::tool {

struct PythonCommand {
  const char *name, *summary;
};

constexpr std::array<PythonCommand, 4> pythonCommands = {{
    {"generate", "Continue a prompt with a language model"},
    {"chat", "Talk with a language model"},
    {"serve", "Serve a language model by OpenAI's protocol"},
    {"save", "Write a language model as one .rush file, which needs no PyTorch"},
}};

/// The Python that has the package, or nothing. The script that pip installs names it in a
/// variable. A build tree has a note of it, and the package then goes on that Python's path.
std::string preparePython();

/// Replaces this process if the first argument is one of those commands. Throws Error if there is
/// no Python with the package.
void handOverToPython(const std::vector<std::string> &arguments);

} // namespace rushlight::tool
