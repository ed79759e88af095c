/// Runs lld within the process.
#include "Link.h"

#include "rushlight/Support/Error.h"

#include "lld/Common/Driver.h"
#include "llvm/Support/FileSystem.h"

#include <fcntl.h>
#include <future>
#include <map>
#include <mutex>
#include <unistd.h>

LLD_HAS_DRIVER(elf)

using namespace rushlight;
namespace fs = llvm::sys::fs;

namespace {
/// A temporary folder that only this user can write to, as what it holds will run.
class InputFolder {
public:
  InputFolder() {
    fs::createUniquePath("rushlight-%%%%%%%%%%%%", folder, /*MakeAbsolute=*/true);
    check(fs::create_directory(folder, /*IgnoreExisting=*/false, fs::owner_all));
  }
  ~InputFolder() { std::ignore = fs::remove_directories(folder); }

  /// Returns the file's path.
  std::string add(const std::string &name, const std::string &contents) {
    std::string path = (folder + "/" + name).str();
    // LLVM's atomic writes each lengthen a list that they search, for the life of the process.
    std::error_code error;
    llvm::raw_fd_ostream file(path, error);
    check(error);
    file << contents;
    file.close();
    error = file.error();
    file.clear_error();
    check(error);
    return path;
  }

private:
  void check(std::error_code error) const {
    if (error)
      fail("cannot link the kernels in '{}': {}. Set TMPDIR to a folder with free space",
           folder.str().str(), error.message());
  }

  llvm::SmallString<128> folder;
};

/// Takes lld's output. For a regular file, lld would write through a mapping, which a full disk
/// turns into SIGBUS. It would also take over the process's signals, and leak a stack for them.
class OutputPipe {
public:
  explicit OutputPipe(int64_t maxBytes) {
    if (pipe2(ends.data(), O_CLOEXEC) != 0)
      fail("cannot link the kernels: {}", std::strerror(errno));
    // Threads may be scarce, so one is started only for what the pipe cannot hold.
    bool fits = maxBytes <= INT_MAX && fcntl(ends[1], F_SETPIPE_SZ, int(maxBytes)) >= maxBytes;
    try {
      contents = std::async(fits ? std::launch::deferred : std::launch::async, [this] {
        llvm::SmallString<0> bytes;
        llvm::cantFail(fs::readNativeFileToEOF(ends[0], bytes));
        return std::string(bytes);
      });
    } catch (const std::system_error &error) {
      llvm::for_each(ends, close);
      fail("cannot start a thread to link the kernels: {}", error.what());
    }
  }
  ~OutputPipe() {
    endWriting();
    contents = {};
    close(ends[0]);
  }

  std::string getPath() const { return format("/proc/self/fd/{}", ends[1]); }

  std::string take() {
    endWriting();
    return contents.get();
  }

private:
  void endWriting() {
    if (ends[1] >= 0)
      close(std::exchange(ends[1], -1));
  }

  std::array<int, 2> ends;
  std::future<std::string> contents;
};
} // namespace

static std::string runLld(const std::vector<std::string> &words, int64_t inputBytes) {
  // What a library adds for each symbol and call is less than what it drops from the objects.
  OutputPipe output(2 * inputBytes + (16 << 10));
  std::string path = output.getPath(), log;
  // Two segments in place of four, as a process may have only so many mappings.
  std::vector<const char *> arguments = {"ld.lld", "-shared", "--threads=1", "--no-rosegment",
                                         "-znow",  "-o",      path.c_str()};
  for (const std::string &word : words)
    arguments.push_back(word.c_str());
  llvm::raw_string_ostream stream(log);
  if (lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode != 0)
    fail("cannot link the kernels: {}", log);
  return output.take();
}

std::string codegen::linkLibrary(const std::vector<std::string> &objects,
                                 const std::string &triple) {
  InputFolder folder;
  std::vector<std::string> inputs;
  int64_t inputBytes = 0;
  for (auto [number, object] : llvm::enumerate(objects)) {
    inputs.push_back(folder.add(format("{}.o", number), object));
    inputBytes += object.size();
  }

  static std::mutex lldIsNotReentrant;
  std::lock_guard lock(lldIsNotReentrant);
  // The target's libm may not be on this machine, so an empty library of that name stands in. The
  // object is not linked into it, and only tells lld the architecture.
  static auto &standIns = *new std::map<std::string, std::string>;
  std::string &libm = standIns[triple];
  if (libm.empty())
    libm = runLld({"--soname=libm.so.6", "--start-lib", inputs.front(), "--end-lib"}, 0);
  inputs.push_back(folder.add("libm.so", libm));
  return runLld(inputs, inputBytes);
}
