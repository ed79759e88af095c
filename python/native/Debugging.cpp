#include "Debugging.h"

#include "Errors.h"
#include "Interruptible.h"
#include "rushlight/Driver/Instruments.h"
#include "rushlight/Session/Session.h"
#include "rushlight/Shared/CompilerLibrary.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <nlohmann/json.hpp>

#include <algorithm>

using namespace rushlight;
using namespace rushlight::python;
namespace nb = nanobind;

using NamedSizes = std::map<std::string, int64_t>;

static CompileOptions makeOptions(const Session &session, const BuildOptions &wanted, int threads) {
  CompileOptions options{wanted};
  options.threads = threads;
  options.findWeightType = session.getWeightTypeFinder();
  // The first build has made them.
  options.remark = [](const std::string &) {};
  return options;
}

static std::pair<Session, Instruments> instrument(const Session &session,
                                                  const BuildOptions &wanted, bool checksFinite,
                                                  bool describesLaunches, int threads) {
  auto outcome = std::make_shared<std::pair<Session, Instruments>>(
      session, Instruments{.describesLaunches = describesLaunches,
                           .checksFinite = checksFinite,
                           .followsGivenNaN = true});
  CompileOptions options = makeOptions(session, wanted, threads);
  runInterruptibly([outcome, options](const std::atomic<bool> &isCancelled) mutable {
    options.isCancelled = &isCancelled;
    options.instruments = &outcome->second;
    rushlightCompiler.compileProgram(outcome->first.file, options);
  });
  return std::move(*outcome);
}

/// A size that is not given is the least that it can be, but not 0.
static SymbolValues chooseSizes(const Signature &signature, NamedSizes given) {
  SymbolValues values;
  for (SymInt symbol : signature.getSymbols()) {
    Range range = symbol.getRange();
    auto entry = given.extract(toString(symbol));
    int64_t size = entry ? entry.mapped() : std::clamp<int64_t>(1, range.min, range.max);
    if (size < range.min || size > range.max)
      fail(ErrorKind::Usage, "the size {} must lie between {} and {}, but is {}", symbol, range.min,
           range.max, size);
    values[symbol] = size;
  }
  if (!given.empty())
    fail(ErrorKind::Usage, "there is no size '{}'; the sizes are ({})", given.begin()->first,
         join(signature.getSymbols(), ", "));
  return values;
}

static nb::tuple describe(const std::string &op, const ModelPlace &place) {
  return nb::make_tuple(decode(op), decode(place.module), decode(place.file), place.line);
}

static nb::tuple inspect(const Session &session, const BuildOptions &wanted,
                         const NamedSizes &sizes, int threads) {
  auto inspection = std::make_shared<Inspection>();
  runInterruptibly([inspection, session, options = makeOptions(session, wanted, threads)](
                       const std::atomic<bool> &isCancelled) mutable {
    options.isCancelled = &isCancelled;
    *inspection = rushlightCompiler.inspectProgram(session.file, options);
  });
  nlohmann::ordered_json report = rushlightCompiler.describeInspection(
      session.file.source.name, *inspection,
      [&](const Signature &signature) { return chooseSizes(signature, sizes); },
      session.bindWeights().getStore());

  const InspectedEntry &entry = inspection->entries.at(0);
  nb::list ops;
  for (const FlowNode &node : entry.trace.flow)
    if (node.kind != FlowNode::Input && !node.name.empty())
      ops.append(nb::make_tuple(describe(node.title, node.place), decode(node.type)));
  return nb::make_tuple(
      decode(report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)),
      decode(rushlightCompiler.formatInspection(report)),
      decode(rushlightCompiler.drawFlow(entry.name, entry.trace.flow)), ops);
}

static nb::list listSuspects(Instruments &instruments, const std::string &function) {
  nb::list suspects;
  for (const auto &[message, op] : instruments.suspects[function])
    suspects.append(nb::make_tuple(decode(message), describe(op.name, op.place)));
  return suspects;
}

void python::defineDebugging(nb::module_ &module) {
  nb::class_<LaunchDescription>(module, "LaunchDescription")
      .def_prop_ro("main_op",
                   [](const LaunchDescription &self) {
                     return describe(self.mainOp.name, self.mainOp.place);
                   })
      .def_prop_ro("ops",
                   [](const LaunchDescription &self) {
                     nb::list ops;
                     for (const SourceOp &op : self.sourceOps)
                       ops.append(describe(op.name, op.place));
                     return ops;
                   })
      .def("measure", [](const LaunchDescription &self, const std::vector<int64_t> &integers) {
        auto [flops, bytes, extents] = self.measure(integers);
        return nb::make_tuple(flops, bytes, extents);
      });
  nb::class_<Instruments>(module, "Instruments")
      .def(
          "list_launches",
          [](Instruments &self, const std::string &function) { return self.launches[function]; },
          nb::rv_policy::move)
      .def("list_suspects", listSuspects);
  module.def("instrument", instrument);
  module.def("inspect", inspect);
  module.def("render_svg", rushlightCompiler.renderSvg, nb::call_guard<nb::gil_scoped_release>());
}
