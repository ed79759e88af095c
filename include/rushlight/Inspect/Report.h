/// The parts that reports are made of.
#pragma once

#include "rushlight/Support/Format.h"

#include <nlohmann/json_fwd.hpp>

namespace rushlight {

/// Indented lines with aligned columns. Cells are made printable.
class Table {
public:
  /// A heading that starts with `>` aligns its column to the right. If all are blank, they take no
  /// line.
  explicit Table(std::vector<std::string> headings);

  /// Cells at the end may be left out.
  void add(std::vector<std::string> cells);
  std::string format() const;

private:
  std::vector<bool> isRightAligned;
  std::vector<std::vector<std::string>> rows;
};

std::string formatFixed(double value, int decimals);
/// With three digits and a decimal prefix: `1.25 GB`.
std::string formatAmount(double value, std::string_view unit);

/// One line of ASCII. Bytes that are not UTF-8 are replaced.
std::string formatJson(const nlohmann::ordered_json &value);

} // namespace rushlight
