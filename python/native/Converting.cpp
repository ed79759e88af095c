#include "Converting.h"

#include "Arrays.h"
#include "rushlight/Session/Session.h"

#include <nanobind/stl/string.h>

using namespace rushlight;
using namespace rushlight::python;
namespace nb = nanobind;

/// The weights are copied only if they are not dense, so nothing may write to them later.
static void adoptFile(Session &session, const std::string &path, const nb::dict &weights) {
  ProgramFile &file = session.file;
  file.origin = findOrigin(path);
  file.options.pointsAtOrigins = true;
  for (auto [key, array] : weights) {
    auto owner = std::make_shared<BorrowedArray>(array);
    HostTensor lent = owner->lend();
    if (lent.data.get() == owner->start)
      lent.data = Buffer(owner, owner->start);
    file.weights.push_back(EmbeddedWeight::inMemory("", nb::cast<std::string>(key), lent));
    file.weights.back().tensor.path = path;
  }
}

static void streamRushFile(const Session &session, const nb::callable &write) {
  FileContents contents;
  writeRushFile(contents, session.file);
  for (const auto &[data, length] : contents.getPieces())
    if (length > 0)
      write(nb::steal(
          PyMemoryView_FromMemory(reinterpret_cast<char *>(data.get()), length, PyBUF_READ)));
}

void python::defineConverting(nb::module_ &module) {
  module.def("adopt_file", adoptFile);
  module.def("stream_rush_file", streamRushFile);
}
