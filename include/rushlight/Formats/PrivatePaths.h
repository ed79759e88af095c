/// Who may write where. The code cache is run as machine code, so it must be closed to others.
#pragma once

#include <filesystem>

namespace rushlight {

/// Whether this is a file or a folder, and no link, that only this user or root can write to.
bool isPrivate(const std::filesystem::path &path);

/// Whether no one else can put another folder in its place either. The path must be canonical.
bool isPrivateFolder(const std::filesystem::path &folder);

} // namespace rushlight
