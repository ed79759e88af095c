#pragma once

#include "rushlight/Formats/ProgramFile.h"
#include "rushlight/rushlight.h"

#include <deque>

namespace rushlight::capi {

/// A program's functions and weights as C structs, with all that they point at.
class Descriptions {
public:
  explicit Descriptions(const ProgramFile &file);
  Descriptions(const Descriptions &) = delete;

  std::vector<RushlightFunction> functions;
  std::vector<RushlightValue> weights;

private:
  const char *keep(std::string text) { return texts.emplace_back(std::move(text)).c_str(); }
  RushlightValue describe(const InputSpec &spec, std::string name = "", std::string scope = "");

  std::deque<std::string> texts;
  std::deque<std::vector<int64_t>> sizeLists;
  std::deque<std::vector<RushlightValue>> valueLists;
};

} // namespace rushlight::capi
