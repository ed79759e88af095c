/// Writes sessions to files and to pickles.
#pragma once

#include "rushlight/Session/Session.h"

#include <nanobind/nanobind.h>

namespace rushlight::python {

/// Writes a compiled program as a `.rush` file. With no `embeddedKeys`, all weights go inside it.
/// `beforeWeight` may throw to stop.
void save(const Session &session, const std::string &path,
          const std::optional<std::vector<std::string>> &embeddedKeys,
          const std::optional<std::string> &externalizedPath,
          const std::function<void(const WeightSpec &)> &beforeWeight);

void attach(Session &session, const std::string &name, const nanobind::bytes &contents);
nanobind::bytes readAttachment(const Session &session, const std::string &name);

nanobind::tuple getState(const Session &session);
void setState(Session *session, const nanobind::tuple &state);

} // namespace rushlight::python
