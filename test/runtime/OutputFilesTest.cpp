#include "rushlight/Formats/OutputFiles.h"

#include "Scratch.h"
#include "Testing.h"

#include <csignal>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

using namespace rushlight;
namespace fs = std::filesystem;

namespace {
class Output : public test::Scratch {
protected:
  OutputFiles files;
};
} // namespace

TEST_F(Output, ReplacesAndExtendsOnlyOnCommit) {
  files.create(writeFile("a", "old")).append("new");
  files.extend("./a").append("er");
  files.extend(writeFile("b", "old")).append("est");
  EXPECT_EQ(readFile("a"), "old");
  files.commit();
  EXPECT_EQ(readFile("a"), "newer");
  EXPECT_EQ(readFile("b"), "oldest");
  EXPECT_EQ(listFiles(), (std::set<std::string>{"a", "b"}));
}

TEST_F(Output, KeepsLinksAndPermissions) {
  fs::permissions(writeFile("target", "old"), fs::perms::owner_all);
  fs::create_symlink("target", "link");
  files.create("link").append("new");
  files.commit();
  EXPECT_EQ(readFile("target"), "new");
  EXPECT_EQ(fs::status("target").permissions(), fs::perms::owner_all);
}

TEST_F(Output, AFailedWriteChangesNoFile) {
  files.create(writeFile("a", "old")).append("new");
  files.create("b").append(std::string(200, 'x'));
  rlimit before, small;
  getrlimit(RLIMIT_FSIZE, &before);
  small = {100, before.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  testing::AssertionResult failed = test::failsWith([&] { files.commit(); }, "cannot write b");
  setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_TRUE(failed);
  EXPECT_EQ(readFile("a"), "old");
  EXPECT_EQ(listFiles(), std::set<std::string>{"a"});
}

TEST_F(Output, AFailedRenameIsUndone) {
  files.create(writeFile("a", "old")).append("new");
  files.create("b").append("new");
  files.create("c").append("new");
  fs::create_directory("c");
  EXPECT_ERROR(files.commit(), "cannot write c");
  EXPECT_EQ(readFile("a"), "old");
  EXPECT_EQ(listFiles(), (std::set<std::string>{"a", "c"}));
}

TEST_F(Output, WritesToPipes) {
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  files.create(format("/dev/fd/{}", ends[1])).append("piped");
  files.commit();
  close(ends[1]);
  EXPECT_EQ(readFile(format("/dev/fd/{}", ends[0])), "piped");
  close(ends[0]);
}

TEST_F(Output, RefusesWhatCannotWork) {
  EXPECT_ERROR(OutputFiles::checkWritable("no/such"), "cannot write no/such: No such file");
  EXPECT_ERROR(OutputFiles::checkWritable("."), "Is a directory");
  files.create("a").append("first");
  EXPECT_ERROR(files.create("./a"), "twice");
}

TEST_F(Output, ASignalAmidWritingLeavesNothingBehind) {
  ASSERT_EQ(mkfifo("pipe", 0600), 0);
  for (int signal : {SIGINT, SIGTERM}) {
    pid_t child = fork();
    if (child == 0) {
      std::signal(signal, SIG_DFL);
      files.create("new").append("data");
      files.extend("extended").append("data");
      files.create("pipe").append(std::string(1 << 22, 'x'));
      EXPECT_ERROR(files.commit(), "Interrupted");
      _exit(0);
    }
    // The drafts are written by now, and the child waits for room in the pipe.
    std::ifstream pipe("pipe");
    pipe.get();
    kill(child, signal);
    int status = 0;
    waitpid(child, &status, 0);
    EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == signal);
    EXPECT_EQ(listFiles(), std::set<std::string>{"pipe"});
  }
}
