/// An npz file is a zip archive of npy files.
#include "Readers.h"

#include <zip.h>

using namespace rushlight;

namespace {
/// Members are unpacked straight into their tensors, one at a time.
class Archive {
public:
  explicit Archive(InputFile file);

  int64_t getMemberCount() const { return zip_get_num_entries(zip.get(), 0); }
  zip_stat_t getStatus(int64_t member) const;
  /// Bytes [offset, offset + length) of a member.
  Buffer unpack(int64_t member, int64_t offset, int64_t length) const;

private:
  [[noreturn]] void reject(const char *cause) const {
    file.reject("the zip archive is cut off or corrupt: {}", cause);
  }

  InputFile file;
  std::unique_ptr<zip_t, decltype(&zip_discard)> zip{nullptr, zip_discard};
};
} // namespace

Archive::Archive(InputFile input) : file(std::move(input)) {
  zip_error_t error;
  zip_error_init(&error);
  std::string_view bytes = file.getBytes();
  zip_source_t *source = zip_source_buffer_create(bytes.data(), bytes.size(), false, &error);
  if (source)
    zip.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
  if (zip)
    return;
  zip_source_free(source);
  std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  reject(cause.c_str());
}

zip_stat_t Archive::getStatus(int64_t member) const {
  zip_stat_t status;
  if (zip_stat_index(zip.get(), member, 0, &status) != 0)
    reject(zip_strerror(zip.get()));
  return status;
}

Buffer Archive::unpack(int64_t member, int64_t offset, int64_t length) const {
  std::unique_ptr<zip_file_t, decltype(&zip_fclose)> stream(zip_fopen_index(zip.get(), member, 0),
                                                            zip_fclose);
  if (!stream)
    reject(zip_strerror(zip.get()));
  auto read = [&](int64_t bytes) {
    Buffer buffer = allocateBuffer(bytes);
    for (int64_t done = 0, count = 0; done < bytes; done += count)
      if (count = zip_fread(stream.get(), buffer.get() + done, bytes - done); count <= 0)
        reject(count == 0 ? "a member ends early" : zip_file_strerror(stream.get()));
    return buffer;
  };
  read(offset);
  Buffer data = read(length);
  // The checksum is compared only on reading past the end.
  if (char next; zip_fread(stream.get(), &next, 1) < 0)
    reject(zip_file_strerror(stream.get()));
  file.releasePages();
  file.requireUnchanged();
  return data;
}

std::vector<StoredTensor> rushlight::readNpz(const InputFile &file) {
  auto archive = std::make_shared<Archive>(file);
  std::vector<StoredTensor> tensors;
  for (int64_t member = 0; member < archive->getMemberCount(); ++member) {
    zip_stat_t status = archive->getStatus(member);
    std::string_view name = status.name;
    if (name.ends_with("data.pkl"))
      file.reject("this is a pickled PyTorch checkpoint, which is never loaded; convert it with "
                  "safetensors.torch.save_file");
    if (!name.ends_with(".npy"))
      continue;
    size_t startBytes = std::min<uint64_t>(status.size, NpyHeader::maxBytes);
    Buffer start = archive->unpack(member, 0, startBytes);
    NpyHeader header(file, {reinterpret_cast<const char *>(start.get()), startBytes});
    if (header.obstacle.empty() && header.headerBytes + header.dataBytes != status.size)
      file.reject("the file is corrupt: the length of '{}' does not fit {}", name, header.type);
    tensors.push_back(
        header.describe(file, std::string(name.substr(0, name.rfind('.'))), [=](int64_t) {
          return archive->unpack(member, header.headerBytes, header.dataBytes);
        }));
  }
  return tensors;
}
