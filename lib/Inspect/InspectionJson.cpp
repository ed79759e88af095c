#include "rushlight/Inspect/InspectionReport.h"

#include "rushlight/Support/Error.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

using namespace rushlight;
using Json = nlohmann::ordered_json;

static Json orNull(unsigned line) { return line ? Json(line) : Json(); }
static Json orNull(const std::string &text) { return text.empty() ? Json() : Json(text); }

/// The value is null if it depends on data.
static Json describeFigure(SymInt figure, const SymbolValues &symbols) {
  bool isKnown = std::ranges::all_of(figure.getSymbols(),
                                     [&](SymInt symbol) { return symbols.contains(symbol); });
  return isKnown ? Json(evaluate(figure, symbols)) : Json();
}

static void addFigures(Json &entry, const EntryFigures &figures, const SymbolValues &symbols) {
  for (size_t number = 0; number < figures.signature.inputs.size(); ++number) {
    entry["inputs"][number]["written"] = figures.signature.inputs[number].isWritten;
    entry["inputs"][number]["unused"] = std::ranges::count(figures.unusedInputs, int(number)) > 0;
  }
  entry["results"] = figures.resultTypes;
  entry["symbols"] = Json::array();
  for (SymInt symbol : figures.signature.getSymbols())
    entry["symbols"].push_back(
        {{"name", symbol.getName()},
         {"min", symbol.getRange().min},
         {"max", symbol.getRange().max < maxSize ? Json(symbol.getRange().max) : Json()},
         {"value", symbols.at(symbol)}});
  SymInt flops = figures.matmulFlops + figures.otherFlops;
  entry["flops"] = describeFigure(flops, symbols);
  entry["matmul_flops"] = describeFigure(figures.matmulFlops, symbols);
  entry["flops_formula"] = toString(flops);
  entry["has_runtime_control"] = figures.hasRuntimeControl;
  entry["memory"] = {{"loaded_bytes", describeFigure(figures.loadedBytes, symbols)},
                     {"arena_bytes", describeFigure(figures.arenaBytes, symbols)},
                     {"result_bytes", describeFigure(figures.resultBytes, symbols)}};
  entry["kernels"] = figures.kernels;
  entry["launches"] = figures.launches;
  for (const RankFigures &rank : figures.ranks)
    entry["ranks"].push_back({{"rank", entry["ranks"].size()},
                              {"weights", rank.weights},
                              {"weight_bytes", describeFigure(rank.weightBytes, symbols)},
                              {"loaded_bytes", describeFigure(rank.loadedBytes, symbols)},
                              {"arena_bytes", describeFigure(rank.arenaBytes, symbols)},
                              {"flops", describeFigure(rank.flops, symbols)},
                              {"exchanges", rank.exchanges},
                              {"sent_messages", rank.sentMessages},
                              {"sent_bytes", describeFigure(rank.sentBytes, symbols)},
                              {"received_messages", rank.receivedMessages},
                              {"received_bytes", describeFigure(rank.receivedBytes, symbols)}});
}

static Json describeEntry(const InspectedEntry &entry, const SizeChooser &chooseSizes) {
  Json object = {{"name", entry.name},
                 {"ends_at", entry.endsAt},
                 {"inputs", Json::array()},
                 {"failure", nullptr},
                 {"type_mismatches", Json::array()}};
  for (const auto &[name, type, device, isIgnored] : entry.trace.inputs)
    object["inputs"].push_back({{"name", orNull(name)},
                                {"type", type},
                                {"device", orNull(device)},
                                {"unused", isIgnored}});
  if (const auto &failure = entry.trace.failure)
    object["failure"] = {
        {"line", orNull(failure->line)}, {"message", failure->message}, {"notes", failure->notes}};
  for (const auto &[op, declared, inferred, line, count] : entry.trace.mismatches)
    object["type_mismatches"].push_back({{"op", op},
                                         {"declared", declared},
                                         {"inferred", inferred},
                                         {"count", count},
                                         {"first_line", orNull(line)}});
  if (entry.figures)
    addFigures(object, *entry.figures, chooseSizes(entry.figures->signature));
  return object;
}

static std::string_view findStatus(const ProgramSurvey::Weight &weight, const WeightStore &store) {
  WeightSpec spec{weight.scope, weight.key, weight.type};
  spec.isSignless = weight.isSignless;
  if (weight.isInline || !store.contains(spec))
    return weight.isInline ? "inline" : "missing";
  try {
    store.check({spec}, "");
    return "bound";
  } catch (const Error &) {
    return "mismatched";
  }
}

static Json describeWeights(const Inspection &inspection, const WeightStore &store) {
  auto identify = [](const auto &weight) {
    return std::tuple(weight.scope, weight.key, toString(weight.type));
  };
  std::vector<ProgramSurvey::Weight> weights = inspection.program.weights;
  std::set<std::tuple<std::string, std::string, std::string>> needed, listed;
  bool isNeedKnown = true;
  for (const InspectedEntry &entry : inspection.entries) {
    isNeedKnown &= entry.figures && entry.endsAt.empty();
    if (entry.figures)
      // Only the trace finds those of an object graph that is cut off.
      for (const WeightSpec &weight : entry.figures->weights) {
        needed.insert(identify(weight));
        weights.push_back({.scope = weight.scope, .key = weight.key, .type = weight.type});
      }
  }
  Json list = Json::array();
  for (const ProgramSurvey::Weight &weight : weights) {
    if (!weight.key.empty() && !listed.insert(identify(weight)).second)
      continue;
    bool isNeeded = needed.contains(identify(weight));
    std::string_view status = findStatus(weight, store);
    list.push_back(
        {{"key", orNull(weight.key)},
         {"scope", orNull(weight.scope)},
         {"type", toString(weight.type)},
         {"bytes", weight.type.getByteCount()},
         {"bound", status == "inline" || status == "bound"},
         {"status", status},
         {"needed", isNeeded || (isNeedKnown && !weight.isInline) ? Json(isNeeded) : Json()},
         {"device", orNull(weight.device)},
         {"line", orNull(weight.line)}});
  }
  return list;
}

Json rushlight::describeInspection(const std::string &name, const Inspection &inspection,
                                   const SizeChooser &chooseSizes, const WeightStore &weights) {
  const ProgramSurvey &program = inspection.program;
  Json entries = Json::array(), functions = Json::array(), unsupported = Json::array(),
       merged = Json::array();
  bool compiles = !inspection.entries.empty() && inspection.cutOffLine == 0;
  for (const InspectedEntry &entry : inspection.entries) {
    entries.push_back(describeEntry(entry, chooseSizes));
    compiles &= entry.figures.has_value();
  }
  for (const ProgramSurvey::Function &function : program.functions)
    functions.push_back({{"name", function.name},
                         {"signature", function.signature},
                         {"line", orNull(function.line)},
                         {"public", function.isPublic},
                         {"cut_off", function.isCutOff}});
  for (const auto &[op, advice, count, line, nodes] : program.unsupportedOps)
    unsupported.push_back({{"op", op},
                           {"count", count},
                           {"first_line", orNull(line)},
                           {"nodes", nodes},
                           {"advice", advice}});
  for (const auto &[key, type, line, uses] : program.mergedWeights)
    merged.push_back(
        {{"key", key}, {"type", toString(type)}, {"uses", uses}, {"line", orNull(line)}});
  return {{"program", name},
          {"compiles", compiles},
          {"cut_off_line", orNull(inspection.cutOffLine)},
          {"unsupported_ops", std::move(unsupported)},
          {"merged_weights", std::move(merged)},
          {"entries", std::move(entries)},
          {"functions", std::move(functions)},
          {"weights", describeWeights(inspection, weights)},
          {"devices", program.devices},
          {"op_counts", program.opCounts}};
}
