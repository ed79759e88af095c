#include "rushlight/Formats/Saving.h"

#include <algorithm>
#include <cstring>
#include <sys/stat.h>

using namespace rushlight;

bool rushlight::isSameFile(const std::string &lhs, const std::string &rhs) {
  struct stat left, right;
  return stat(lhs.c_str(), &left) == 0 && stat(rhs.c_str(), &right) == 0 &&
         left.st_dev == right.st_dev && left.st_ino == right.st_ino;
}

bool rushlight::isOrigin(const std::string &path, const ProgramFile &program,
                         const WeightStore &weights) {
  return isSameFile(path, program.origin) ||
         std::ranges::any_of(weights.getOrigins(),
                             [&](const std::string &origin) { return isSameFile(path, origin); });
}

bool rushlight::isOwnRushFile(const std::string &path, const ProgramFile &program) {
  return isSameFile(path, program.origin) && identifyFile(path) == FileKind::Rush;
}

static bool hasSameData(const HostTensor &lhs, const HostTensor &rhs) {
  return lhs.type == rhs.type &&
         std::memcmp(lhs.data.get(), rhs.data.get(), lhs.type.getByteCount()) == 0;
}

void rushlight::keepOwnWeights(const std::vector<EmbeddedWeight> &own, const WeightStore &given,
                               std::vector<EmbeddedWeight> &saved) {
  std::map<std::pair<std::string, std::string>, size_t> places;
  for (size_t place = 0; place < saved.size(); ++place)
    places[{saved[place].scope, saved[place].tensor.key}] = place;
  for (const auto &[scope, tensor] : own) {
    const StoredTensor *used = given.find(scope, tensor.key);
    auto place = places.find({scope, tensor.key});
    if (place == places.end())
      saved.push_back({scope, tensor});
    else if (used && !isSameFile(used->path, tensor.path) &&
             !hasSameData(saved[place->second].tensor.load(), tensor.load()))
      fail("rebuilding {} in place would lose its weight '{}' to that of {}; write a new file",
           tensor.path, tensor.key, used->path);
  }
}

void rushlight::requireOwnConstants(const std::string &path, const ProgramFile &program) {
  std::string_view model = program.source.getBytes();
  if (identifyContents(model) == FileKind::Onnx && openProgram(path).source.getBytes() != model)
    fail("rebuilding {} in place would lose its constants to the given ones; write a new file",
         path);
}

/// Whether the text starts as in `:3:1`.
static bool startsWithLineAndColumn(std::string_view text) {
  size_t lineEnd = text.find_first_not_of("0123456789", 1);
  return text.starts_with(':') && lineEnd > 1 && lineEnd != text.npos && text[lineEnd] == ':' &&
         text.substr(lineEnd + 1, 1).find_first_of("0123456789") == 0;
}

/// The length of the folders, if the text starts with an absolute path and a place in that file.
static size_t measureFolders(std::string_view text) {
  constexpr size_t longestPath = 4096;
  std::string_view path = text.substr(0, longestPath);
  for (size_t end = 0; end < path.size() && path[end] != '\n'; ++end) {
    bool isQuote = path[end] == '"';
    if ((isQuote || path[end] == ':') && startsWithLineAndColumn(text.substr(end + isQuote)))
      return path.rfind('/', end) + 1;
    if (isQuote)
      break;
  }
  return 0;
}

std::string rushlight::stripFolders(std::string_view text) {
  std::string stripped;
  size_t copied = 0;
  for (size_t slash = 0; (slash = text.find('/', slash)) != text.npos; ++slash) {
    bool startsPath = slash == 0 || text[slash - 1] == '"' || text[slash - 1] == '\n';
    // A line of MLIR that starts with two slashes is a comment.
    if (!startsPath || text.substr(slash).starts_with("//"))
      continue;
    stripped += text.substr(copied, slash - copied);
    copied = slash + measureFolders(text.substr(slash));
  }
  return stripped += text.substr(copied);
}

static void stripFoldersOfMessages(Routine &routine) {
  for (Message &message : routine.messages)
    message.pattern = stripFolders(message.pattern);
  for (Launch &launch : routine.launches)
    for (Message &fault : launch.faults)
      fault.pattern = stripFolders(fault.pattern);
}

void rushlight::stripFolders(ProgramFile &program) {
  Source &source = program.source;
  if (source.name.starts_with('/'))
    source.name.erase(0, source.name.rfind('/') + 1);
  // Bytecode and UTF-16 have zero bytes. Like ONNX, they would not survive the editing.
  if (std::string_view text = source.getBytes(); text.find("\"/") != text.npos &&
                                                 text.find('\0') == text.npos &&
                                                 identifyContents(text) != FileKind::Onnx)
    source = Source::copy(source.name, stripFolders(text));
  Plan &plan = program.compiled->plan;
  for (WeightSpec &weight : plan.weights)
    weight.location = stripFolders(weight.location);
  stripFoldersOfMessages(plan.load);
  for (Function &function : plan.functions)
    stripFoldersOfMessages(function.routine);
}
