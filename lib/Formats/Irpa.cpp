/// IREE's parameter archives: a chain of headers, each with a table of named byte ranges. They
/// record no dtypes or shapes.
#include "Readers.h"
#include "rushlight/Support/Parse.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

using namespace rushlight;

namespace {
struct Extent {
  uint64_t offset, length;
};

struct Header {
  std::array<char, 4> magic;
  uint16_t majorVersion, minorVersion;
  uint64_t headerBytes, nextHeader, flags, entryCount;
  /// These and `nextHeader` count from the start of this header.
  Extent entries, metadata, storage;
};
static_assert(sizeof(Header) == 88);

struct [[gnu::packed]] Entry {
  enum Kind : uint32_t { Skip, Splat, Data, External };

  uint64_t entryBytes;
  Kind kind;
  uint64_t flags;
  Extent name, metadata;
  uint64_t alignment;
};
static_assert(sizeof(Entry) == 60);
constexpr uint64_t entryAlignment = 16;

/// One header and what it describes.
class Section {
public:
  Section(const InputFile &file, uint64_t start);

  void readEntries(std::vector<StoredTensor> &tensors) const;
  uint64_t getDistanceToNext() const { return header.nextHeader; }

private:
  std::string_view slice(Extent segment, Extent part, std::string_view what) const;
  StoredTensor readEntry(Cursor cursor) const;
  StoredTensor readSplat(Cursor &cursor, const std::string &key) const;

  const InputFile &file;
  uint64_t start;
  Header header;
};
} // namespace

Section::Section(const InputFile &file, uint64_t start)
    : file(file), start(start), header(Cursor(file, start, "an IRPA header").read<Header>()) {
  if (std::string_view(header.magic.data(), header.magic.size()) != "IRPA")
    file.reject("the file is corrupt: there is no IRPA header at offset {}", start);
  if (header.majorVersion != 0 || header.headerBytes < sizeof(Header))
    file.reject("IRPA version {}.{} with a header of {} bytes is not supported",
                header.majorVersion, header.minorVersion, header.headerBytes);
}

std::string_view Section::slice(Extent segment, Extent part, std::string_view what) const {
  if (saturatingAdd(part.offset, part.length) > segment.length)
    file.reject("the file is corrupt: {} lies outside its segment", what);
  return file.slice(saturatingAdd(saturatingAdd(start, segment.offset), part.offset), part.length,
                    what);
}

StoredTensor Section::readSplat(Cursor &cursor, const std::string &key) const {
  auto bytes = cursor.read<int64_t>();
  auto pattern = cursor.read<std::array<std::byte, 16>>();
  int64_t period = cursor.read<uint8_t>();
  if (bytes < 0 || period == 0 || period > pattern.size() || bytes % period != 0)
    file.reject("the file is corrupt: '{}' fills {} bytes with a pattern of {}", key, bytes,
                period);
  auto fill = [=](int64_t) {
    Buffer data = allocateBuffer(bytes);
    std::memcpy(data.get(), pattern.data(), std::min(period, bytes));
    for (int64_t done = period; done < bytes; done *= 2)
      std::memcpy(data.get() + done, data.get(), std::min(done, bytes - done));
    return data;
  };
  return {.path = file.getPath(), .key = key, .byteCount = bytes, .read = fill};
}

StoredTensor Section::readEntry(Cursor cursor) const {
  auto entry = cursor.read<Entry>();
  std::string key(slice(header.metadata, entry.name, "the name of a parameter"));
  if (entry.kind == Entry::Splat)
    return readSplat(cursor, key);
  if (entry.kind != Entry::Data)
    return {.path = file.getPath(),
            .key = key,
            .obstacle = "is not stored in the archive itself, which is not supported"};
  std::string_view data = slice(header.storage, cursor.read<Extent>(), format("'{}'", key));
  return StoredTensor::inFile(file, key, data, std::nullopt);
}

void Section::readEntries(std::vector<StoredTensor> &tensors) const {
  uint64_t table = saturatingAdd(start, header.entries.offset), offset = 0;
  for (uint64_t index = 0; index < header.entryCount; ++index) {
    Cursor cursor(file, saturatingAdd(table, offset), "an IRPA entry"), peek = cursor;
    auto entryBytes = peek.read<uint64_t>();
    if (entryBytes < offsetof(Entry, flags) ||
        saturatingAdd(offset, entryBytes) > header.entries.length)
      file.reject("the file is corrupt: entry {} does not fit in its table", index);
    if (peek.read<Entry::Kind>() != Entry::Skip)
      tensors.push_back(readEntry(cursor));
    offset = alignUp(offset + entryBytes, entryAlignment);
  }
}

static void readSections(const InputFile &file, std::vector<StoredTensor> &tensors) {
  for (uint64_t start = 0;;) {
    Section section(file, start);
    section.readEntries(tensors);
    if (section.getDistanceToNext() == 0)
      return;
    start = saturatingAdd(start, section.getDistanceToNext());
  }
}

/// The main file of a sharded sharktank dataset has an entry that is a JSON list of its ranks.
static std::set<int> findRanks(const InputFile &file, const std::vector<StoredTensor> &tensors) {
  auto list = std::ranges::find(tensors, "__SHARK_SHARD_RANKS__", &StoredTensor::key);
  if (list == tensors.end())
    return {};
  if (list->byteCount > file.getBytes().size())
    file.reject("the file is corrupt: its list of ranks is longer than the file");
  HostTensor bytes = list->load({DType::U8, {list->byteCount}});
  std::string_view text(bytes.getElements<char>(), list->byteCount);
  std::set<int> ranks;
  constexpr std::string_view digits = "0123456789";
  for (size_t at = 0, end = 0; (at = text.find_first_of(digits, end)) != text.npos;) {
    end = text.find_first_not_of(digits, at);
    if (std::optional<int> rank = parseNumber<int>(text.substr(at, end - at)))
      ranks.insert(*rank);
  }
  return ranks;
}

std::vector<StoredTensor> rushlight::readIrpa(const InputFile &file) {
  std::vector<StoredTensor> tensors;
  readSections(file, tensors);
  for (int rank : findRanks(file, tensors)) {
    // A rank file that is not here may be given by name; if not, its weights are reported missing.
    auto path =
        std::filesystem::path(file.getPath()).replace_extension(format("rank{}.irpa", rank));
    if (std::error_code ignored; std::filesystem::exists(path, ignored)) {
      InputFile part = openPart(file, path.filename());
      rejectLfsPointer(part);
      readSections(part, tensors);
    }
  }
  return tensors;
}
