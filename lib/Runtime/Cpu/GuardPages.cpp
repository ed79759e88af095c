#include "rushlight/Runtime/Cpu/GuardPages.h"

#include <cstdlib>
#include <sys/mman.h>
#include <unistd.h>

using namespace rushlight;

GuardSide rushlight::getGuardSide() {
  const char *setting = std::getenv("RUSHLIGHT_GUARD_PAGES");
  std::string_view side = setting ? setting : "";
  if (!side.empty() && side != "before" && side != "after")
    fail("RUSHLIGHT_GUARD_PAGES is '{}', but must be 'before' or 'after'", side);
  return side.empty() ? GuardSide::None : side == "before" ? GuardSide::Before : GuardSide::After;
}

Buffer rushlight::allocateGuarded(int64_t bytes, GuardSide side) {
  requireMemory("a buffer", bytes);
  int64_t page = sysconf(_SC_PAGESIZE), usable = (bytes + page - 1) / page * page;
  int64_t length = usable + 2 * page;
  void *mapping = mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    failForMemory("a buffer", bytes);
  std::byte *first = static_cast<std::byte *>(mapping) + page;
  Buffer buffer(first + (side == GuardSide::After ? usable - bytes : 0),
                [=](std::byte *) { munmap(mapping, length); });
  if (mprotect(first, usable, PROT_READ | PROT_WRITE) != 0)
    failForMemory("a buffer", bytes);
  return buffer;
}
