#include "rushlight/Inspect/InspectionReport.h"

#include "rushlight/Inspect/Report.h"
#include "rushlight/Support/Printable.h"
#include "rushlight/Support/Wording.h"

#include <nlohmann/json.hpp>

#include <algorithm>

using namespace rushlight;
using Json = nlohmann::ordered_json;
using Cells = std::vector<std::string>;

static constexpr size_t mostRows = 8, mostEntries = 2;

/// Nothing for null.
static std::string toText(const Json &value) {
  return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : value.dump();
}

static std::string formatPlace(const Json &line) {
  return line.is_null() ? "" : format("line {}: ", toText(line));
}

static std::string formatFigure(const Json &value, std::string_view unit) {
  return value.is_null() ? format("a data-dependent number of {}", unit)
                         : formatAmount(value.get<double>(), unit);
}

static std::string joinSome(Cells items, size_t most = mostRows) {
  size_t count = items.size();
  items.resize(std::min(count, most));
  return join(items, ", ") + (count > most ? format(" and {} more", count - most) : "");
}

/// The first of the items, and how many are left out.
static std::string formatRows(Cells headings, const std::vector<Json> &items,
                              const std::function<Cells(const Json &)> &getCells) {
  Table table(std::move(headings));
  for (size_t row = 0; row < std::min(items.size(), mostRows); ++row)
    table.add(getCells(items[row]));
  return table.format() +
         (items.size() > mostRows ? format("  ... and {} more\n", items.size() - mostRows) : "");
}

static std::string formatSection(std::string_view title, const Cells &lines) {
  std::string text = lines.empty() ? "" : format("\n{}\n", title);
  for (const std::string &line : lines)
    text += format("  {}\n", makePrintable(line));
  return text;
}

static std::string nameEntry(const Json &report, const Json &entry) {
  return report["entries"].size() > 1 ? format("@{}: ", toText(entry["name"])) : "";
}

static Cells listProblems(const Json &report) {
  Cells lines;
  if (!report["cut_off_line"].is_null())
    lines.push_back(formatPlace(report["cut_off_line"]) +
                    format("the file is cut off here; {} uses what is whole",
                           spellOption("--salvage", "salvage=True")));
  if (report["entries"].empty())
    lines.emplace_back("there is no function to call");
  Cells advice;
  for (const Json &op : report["unsupported_ops"]) {
    lines.push_back(format("{}{} is not supported ({})", formatPlace(op["first_line"]),
                           toText(op["op"]), countOf(op["count"], "use")));
    if (!op["nodes"].empty())
      lines.push_back("  nodes: " + join(op["nodes"].get<std::vector<std::string>>(), ", "));
    if (std::string line = "  " + toText(op["advice"]); !std::ranges::count(advice, line))
      advice.push_back(line);
  }
  lines.insert(lines.end(), advice.begin(), advice.end());
  size_t failures = 0;
  for (const Json &entry : report["entries"]) {
    const Json &failure = entry["failure"];
    if (failure.is_null() || ++failures > mostEntries)
      continue;
    lines.push_back(format("{}types cannot be inferred past this: {}", formatPlace(failure["line"]),
                           toText(failure["message"])));
    for (const Json &note : failure["notes"])
      lines.push_back("  " + toText(note));
    if (report["entries"].size() > 1)
      lines.push_back("  when calling @" + toText(entry["name"]));
  }
  if (failures > mostEntries)
    lines.push_back(
        format("... and such faults in {}", countOf(failures - mostEntries, "more function")));
  for (const Json &weight : report["weights"])
    if (weight["status"] == "mismatched" && weight["needed"] != false)
      lines.push_back(format("the weight '{}' is not {} in its file", toText(weight["key"]),
                             toText(weight["type"])));
  return lines;
}

static Cells listWarnings(const Json &report) {
  Cells lines, merged;
  for (const Json &entry : report["entries"]) {
    Cells unused;
    for (size_t number = 0; number < entry["inputs"].size(); ++number)
      if (const Json &input = entry["inputs"][number]; input.value("unused", false))
        unused.push_back(input["name"].is_null()
                             ? std::to_string(number)
                             : format("{} (%{})", number, toText(input["name"])));
    if (!unused.empty())
      lines.push_back(format("{}no result depends on the value of input {}",
                             nameEntry(report, entry), joinSome(unused)));
    const Json &mismatches = entry["type_mismatches"];
    for (size_t row = 0; row < std::min(mismatches.size(), mostRows); ++row) {
      const Json &mismatch = mismatches[row];
      lines.push_back(format("{}{} is declared {}, but gives {}, which is used ({})",
                             formatPlace(mismatch["first_line"]), toText(mismatch["op"]),
                             toText(mismatch["declared"]), toText(mismatch["inferred"]),
                             countOf(mismatch["count"], "op")));
    }
    if (mismatches.size() > mostRows)
      lines.push_back(format("... and {} more such types", mismatches.size() - mostRows));
  }
  for (const Json &weight : report["merged_weights"])
    merged.push_back(format("{} ({} uses)", toText(weight["key"]), toText(weight["uses"])));
  if (!merged.empty()) {
    lines.push_back("elided weights of one type were evidently merged: " + joinSome(merged));
    lines.emplace_back(
        "  real weights cannot be bound; export again, and elide only in the last step");
  }
  return lines;
}

static std::string formatRanks(const Json &ranks) {
  Table table({">rank", ">weights", ">once loaded", ">temporaries", ">work", ">exchanges",
               ">messages sent", ">received"});
  for (const Json &rank : ranks) {
    auto describe = [&](const char *count, const char *bytes) {
      return format("{} ({})", toText(rank[count]), formatFigure(rank[bytes], "B"));
    };
    table.add({toText(rank["rank"]), describe("weights", "weight_bytes"),
               formatFigure(rank["loaded_bytes"], "B"), formatFigure(rank["arena_bytes"], "B"),
               formatFigure(rank["flops"], "FLOP"), toText(rank["exchanges"]),
               describe("sent_messages", "sent_bytes"),
               describe("received_messages", "received_bytes")});
  }
  return "\n" + table.format();
}

static std::string formatEntry(const Json &entry) {
  Cells inputs, symbols, values;
  for (const Json &input : entry["inputs"])
    inputs.push_back(format("{}{}{}{}", input["name"].is_null() ? "" : toText(input["name"]) + ": ",
                            toText(input["type"]), input.value("written", false) ? " written" : "",
                            input["device"].is_null() ? "" : " on " + toText(input["device"])));
  Table table({"", ""});
  constexpr size_t mostInLine = 4;
  if (!inputs.empty())
    table.add({"inputs", joinSome(inputs, mostInLine)});
  if (!entry["failure"].is_null()) {
    table.add({"results", "not known"});
    return table.format();
  }
  if (entry["ends_at"].empty())
    table.add({"results", joinSome(entry["results"].get<Cells>(), mostInLine)});
  else
    table.add({"up to", joinSome(entry["ends_at"].get<Cells>(), mostInLine)});
  for (const Json &symbol : entry["symbols"]) {
    std::string name = toText(symbol["name"]);
    symbols.push_back(
        symbol["max"].is_null()
            ? name
            : format("{} from {} to {}", name, toText(symbol["min"]), toText(symbol["max"])));
    values.push_back(format("{}={}", name, toText(symbol["value"])));
  }
  if (!symbols.empty())
    table.add({"sizes", format("{}; below, {}{}", joinSome(symbols), spellOption("--size=", ""),
                               joinSome(values))});
  table.add(
      {"work", format("{}, {} of it in matmuls{}; {} of {}", formatFigure(entry["flops"], "FLOP"),
                      formatFigure(entry["matmul_flops"], "FLOP"),
                      entry["has_runtime_control"] == true ? ", for one trip of each loop" : "",
                      entry["launches"] == 1 ? "1 launch" : toText(entry["launches"]) + " launches",
                      countOf(entry["kernels"], "kernel"))});
  const Json &memory = entry["memory"];
  table.add({"memory", format("{} once loaded; a call adds {} of temporaries and {} of results",
                              formatFigure(memory["loaded_bytes"], "B"),
                              formatFigure(memory["arena_bytes"], "B"),
                              formatFigure(memory["result_bytes"], "B"))});
  return table.format() + (entry.contains("ranks") ? formatRanks(entry["ranks"]) : "");
}

static std::string formatWeights(std::vector<Json> weights) {
  if (weights.empty())
    return "";
  auto getStatus = [](const Json &weight) {
    return weight["needed"] == false ? "not needed" : toText(weight["status"]);
  };
  double bytes = 0;
  std::map<std::string, int64_t> counts;
  for (const Json &weight : weights) {
    bytes += weight["bytes"].get<double>();
    ++counts[getStatus(weight)];
  }
  Cells parts;
  for (const auto &[status, count] : counts)
    parts.push_back(format("{} {}", count, status));
  std::ranges::sort(weights, {}, [](const Json &weight) {
    return std::pair(-weight["bytes"].get<int64_t>(), toText(weight["key"]));
  });
  return format("\nWeights: {} ({}){}\n", formatAmount(bytes, "B"), join(parts, ", "),
                counts.contains("missing")
                    ? spellOption("; give --parameters=FILE or --random-weights",
                                  "; give parameters=, or random_weights=True")
                    : "") +
         formatRows({"", "", ">", "", ""}, weights, [&](const Json &weight) -> Cells {
           std::string key = weight["key"].is_null() ? "(no key)" : toText(weight["key"]);
           return {weight["scope"].is_null() ? key : toText(weight["scope"]) + "::" + key,
                   toText(weight["type"]), formatFigure(weight["bytes"], "B"), getStatus(weight),
                   toText(weight["device"])};
         });
}

static std::string formatOps(const Json &counts) {
  std::vector<Json> ops;
  int64_t total = 0;
  for (const auto &[name, count] : counts.items()) {
    total += count.get<int64_t>();
    ops.push_back({{"op", name}, {"count", count}});
  }
  // Constants and lists outnumber the ops that people look for.
  std::ranges::sort(ops, {}, [](const Json &op) {
    std::string name = toText(op["op"]);
    return std::tuple(!name.starts_with("aten."), -op["count"].get<int64_t>(), name);
  });
  return format("\nOps: {} of {}\n", total, countOf(ops.size(), "kind")) +
         formatRows({">", ""}, ops, [](const Json &op) -> Cells {
           return {toText(op["count"]), toText(op["op"])};
         });
}

std::string rushlight::formatInspection(const Json &report) {
  std::string text = format("{}: {}\n", makePrintable(toText(report["program"])),
                            report["compiles"] == true ? "compiles" : "does not compile as it is");
  text += formatSection("Problems", listProblems(report));
  text += formatSection("Warnings", listWarnings(report));
  size_t failures = 0;
  for (const Json &entry : report["entries"])
    if (entry["failure"].is_null() || ++failures <= mostEntries)
      text += format("\n@{}\n{}", makePrintable(toText(entry["name"])), formatEntry(entry));
  if (const Json &functions = report["functions"]; functions.size() > report["entries"].size())
    text += format("\nFunctions: {}\n", functions.size()) +
            formatRows({">", "", ""}, functions.get<std::vector<Json>>(),
                       [](const Json &function) -> Cells {
                         return {formatPlace(function["line"]), "@" + toText(function["name"]),
                                 function["cut_off"] == true ? "cut off" : ""};
                       });
  text += formatWeights(report["weights"].get<std::vector<Json>>());
  if (!report["devices"].empty())
    text += format("\nDevices: {}\n", makePrintable(joinSome(report["devices"].get<Cells>())));
  return text + formatOps(report["op_counts"]);
}
