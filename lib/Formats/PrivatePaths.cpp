#include "rushlight/Formats/PrivatePaths.h"

#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <vector>

using namespace rushlight;
namespace fs = std::filesystem;

static bool hasTrustedOwner(const struct stat &status) {
  return status.st_uid == geteuid() || status.st_uid == 0;
}

bool rushlight::isPrivate(const fs::path &path) {
  struct stat status;
  return lstat(path.c_str(), &status) == 0 && !S_ISLNK(status.st_mode) && hasTrustedOwner(status) &&
         !(status.st_mode & (S_IWGRP | S_IWOTH));
}

/// Systems whose umask is 002 give each user a group with the user's name, and no other member.
static bool isAloneInGroup() {
  constexpr size_t recordBytes = 16 << 10;
  std::vector<char> userText(recordBytes), groupText(recordBytes);
  passwd userRecord, *user = nullptr;
  group groupRecord, *own = nullptr;
  getpwuid_r(geteuid(), &userRecord, userText.data(), recordBytes, &user);
  getgrgid_r(getegid(), &groupRecord, groupText.data(), recordBytes, &own);
  if (!user || !own || std::string_view(user->pw_name) != own->gr_name)
    return false;
  for (char **member = own->gr_mem; *member; ++member)
    if (std::string_view(*member) != user->pw_name)
      return false;
  return true;
}

/// The group's bits then also stand for the users and groups that the list names.
static bool hasAccessList(const fs::path &path) {
  return lgetxattr(path.c_str(), "system.posix_acl_access", nullptr, 0) > 0;
}

bool rushlight::isPrivateFolder(const fs::path &folder) {
  fs::path parent;
  bool isOutOfReach = false;
  for (const fs::path &name : folder.parent_path()) {
    struct stat status;
    parent /= name;
    if (lstat(parent.c_str(), &status) != 0 || !hasTrustedOwner(status))
      return false;
    // In a sticky folder, such as /tmp, only an entry's owner may rename it.
    mode_t writers = status.st_mode & S_ISVTX ? 0 : status.st_mode & (S_IWGRP | S_IWOTH);
    bool isGroupHarmless = writers == S_IWGRP && status.st_gid == getegid() &&
                           !hasAccessList(parent) && (isOutOfReach || isAloneInGroup());
    if (writers != 0 && !isGroupHarmless)
      return false;
    isOutOfReach |= !(status.st_mode & (S_IXGRP | S_IXOTH));
  }
  return isPrivate(folder);
}
