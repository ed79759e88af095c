#include "rushlight/Runtime/WatchedFile.h"

#include "Scratch.h"
#include "Testing.h"

#include <csignal>
#include <fcntl.h>

using namespace rushlight;

namespace {
class Watched : public test::Scratch {
protected:
  Watched() {
    writeFile("data", std::string(size, 'x'));
    data = std::make_shared<WatchedFile>("data", open("data", O_RDONLY))->map(0, size, false);
    files.add(data);
  }

  std::byte readLast() const { return static_cast<volatile std::byte *>(data.get())[size - 1]; }

  static constexpr int64_t size = 1 << 18;
  Buffer data;
  MappedFiles files;
};
} // namespace

TEST_F(Watched, AFileThatIsCutShortAmidReadingIsAnError) {
  // As a host program may, after the file was mapped.
  std::signal(SIGBUS, SIG_DFL);
  auto read = [&] {
    EXPECT_EQ(readLast(), std::byte('x'));
    std::filesystem::resize_file("data", 0);
    EXPECT_EQ(readLast(), std::byte(0));
  };
  EXPECT_ERROR(files.read(read), "data has changed");
}

TEST_F(Watched, AWriteAmidReadingExplainsAnyOtherError) {
  auto read = [&] {
    std::fstream("data") << 'y';
    fail("an index is out of range");
  };
  EXPECT_ERROR(files.read(read), "data has changed");
}

TEST_F(Watched, AFileThatIsNoLongerMappedMayChange) {
  data = nullptr;
  files.dropUnused();
  writeFile("data", "other");
  EXPECT_NO_THROW(files.requireUnchanged());
}
