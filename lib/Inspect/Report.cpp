#include "rushlight/Inspect/Report.h"

#include "rushlight/Support/Printable.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <iomanip>
#include <sstream>

using namespace rushlight;

Table::Table(std::vector<std::string> headings) {
  for (std::string &heading : headings) {
    isRightAligned.push_back(heading.starts_with('>'));
    heading.erase(0, isRightAligned.back());
  }
  if (!std::ranges::all_of(headings, &std::string::empty))
    add(std::move(headings));
}

void Table::add(std::vector<std::string> cells) {
  std::ranges::transform(cells, cells.begin(), makePrintable);
  rows.push_back(std::move(cells));
}

std::string Table::format() const {
  // One long cell must not push all the other rows off the screen.
  constexpr size_t mostPadding = 60;
  std::vector<size_t> widths(isRightAligned.size());
  for (const std::vector<std::string> &row : rows)
    for (size_t column = 0; column < row.size(); ++column)
      if (row[column].size() <= mostPadding)
        widths[column] = std::max(widths[column], row[column].size());
  std::string text;
  for (const std::vector<std::string> &row : rows) {
    std::ostringstream line;
    for (size_t column = 0; column < row.size(); ++column)
      if (widths[column] > 0 || !row[column].empty())
        line << "  " << (isRightAligned[column] ? std::right : std::left)
             << std::setw(int(widths[column])) << row[column];
    text += line.view().substr(0, line.view().find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string rushlight::formatFixed(double value, int decimals) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(decimals) << value;
  return text.str();
}

std::string rushlight::formatAmount(double value, std::string_view unit) {
  std::string_view prefixes = "kMGTPE";
  size_t steps = 0;
  for (; value >= 999.5 && steps < prefixes.size(); ++steps)
    value /= 1000;
  if (steps == 0)
    return format("{} {}", formatFixed(value, 0), unit);
  int decimals = value < 9.995 ? 2 : value < 99.95 ? 1 : 0;
  return format("{} {}{}", formatFixed(value, decimals), prefixes.substr(steps - 1, 1), unit);
}

std::string rushlight::formatJson(const nlohmann::ordered_json &value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace) +
         "\n";
}
