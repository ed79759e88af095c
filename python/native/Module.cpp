/// The extension `rushlight._native`. Its types are in python/rushlight/_native.pyi.
#include "Caller.h"
#include "Converting.h"
#include "DeviceArray.h"
#include "Errors.h"
#include "LaunchWatcher.h"
#include "Sampler.h"
#include "Saving.h"
#include "rushlight/Formats/CacheFolder.h"
#include "rushlight/Formats/PrivatePaths.h"
#include "rushlight/Formats/Release.h"
#include "rushlight/Formats/Saving.h"
#include "rushlight/Onnx/Model.h"
#include "rushlight/Runtime/Cpu/CpuFeatures.h"
#include "rushlight/Runtime/Cpu/Launcher.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"
#include "rushlight/Session/DefaultFunction.h"
#include "rushlight/Support/Wording.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <ranges>

using namespace rushlight;
using namespace rushlight::python;
using namespace nb::literals;

static Session makeSession(ProgramFile file) {
  return Session(std::move(file), {.advice = "give parameters=, or random_weights=True"});
}

/// To be called without the GIL, which it takes to let Ctrl-C through.
static void checkSignals(const WeightSpec &) {
  if (nb::gil_scoped_acquire held; PyErr_CheckSignals() != 0)
    throw nb::python_error();
}

static void addArray(Session &session, const std::string &key, nb::handle array) try {
  HostTensor snapshot = BorrowedArray(array).copy();
  session.givenWeights.add("", EmbeddedWeight::inMemory("", key, snapshot).tensor);
} catch (const Error &error) {
  fail(error.kind, "weight '{}' {}", key, error.what());
}

/// The array is copied only if it is not dense, so nothing may write to it later.
static void shareArray(Session &session, const std::string &key, nb::handle array) {
  auto owner = std::make_shared<BorrowedArray>(array);
  HostTensor lent = owner->lend();
  if (lent.data.get() == owner->start)
    lent.data = Buffer(owner, owner->start);
  session.givenWeights.add("", EmbeddedWeight::inMemory("", key, lent).tensor);
}

/// Loads a copy, as Python may still save the session, or compile more of its functions.
static std::shared_ptr<Executable> load(const Session &session, std::optional<int> threadCount,
                                        Ranks *ranks) {
  auto executable = std::make_shared<Executable>(Executable{session, ranks, Threads(threadCount)});
  std::shared_ptr<ThreadPool> pool = executable->threads.getPool();
  nb::gil_scoped_release released;
  stepTogether(ranks, [&] {
    if (ranks)
      ranks->requireSameProgram(session.file.source, session.file.options);
    executable->session.load(pool, ranks, checkSignals);
  });
  return executable;
}

/// These two are steps that all ranks take. Without a seed, those agree on a fresh one.
static void setSeed(Executable &executable, std::optional<uint64_t> seed) {
  if (Ranks *ranks = executable.ranks)
    stepTogether(ranks, [&] { ranks->shareSeed(executable.session.getProgram(), seed); });
  else if (seed)
    executable.session.getProgram().setSeed(*seed);
}

static bool wantsSeed(const Executable &executable, size_t function) {
  bool wants = executable.session.getProgram().wantsSeed(function);
  Ranks *ranks = executable.ranks;
  return ranks ? stepTogether(ranks, [&] { return std::ranges::max(ranks->meet(wants)) > 0; })
               : wants;
}

/// The rank, and the count of those that this process could join, if the launcher tells it.
static std::pair<int, std::optional<int>> describeLaunch() {
  std::optional<LaunchedRank> launched = findLaunchedRank();
  if (!launched)
    return {0, 1};
  return {launched->rank, launched->isInherited ? 1 : launched->count};
}

static void saveArrays(const std::string &path, const nb::dict &arrays) {
  std::vector<BorrowedArray> borrowed;
  std::vector<std::pair<std::string, HostTensor>> tensors;
  for (auto [key, array] : arrays)
    tensors.emplace_back(nb::cast<std::string>(key), borrowed.emplace_back(array).lend());
  OutputFiles files;
  writeSafetensors(files.create(path), std::move(tensors));
  files.commit();
}

static nb::list describeInputs(const std::vector<InputSpec> &specs) {
  nb::list described;
  for (const InputSpec &spec : specs) {
    nb::list sizes, bounds;
    for (SymInt size : spec.sizes) {
      sizes.append(size.isConstant() ? nb::cast(size.getConstantTerm()) : nb::cast(toString(size)));
      Range range = size.getRange();
      bounds.append(nb::make_tuple(std::max<int64_t>(range.min, 0),
                                   range.max < maxSize ? nb::cast(range.max) : nb::none()));
    }
    const char *kind = spec.kind == ValueKind::Tensor   ? "tensor"
                       : spec.kind == ValueKind::Scalar ? "scalar"
                                                        : "none";
    described.append(nb::make_tuple(kind, getPythonName(spec.dtype), nb::tuple(sizes),
                                    spec.isWritten, nb::tuple(bounds)));
  }
  return described;
}

static std::pair<nb::list, nb::list> describeFunction(const Session &session, size_t number) {
  const Function &function = session.getPlan().functions.at(number);
  return {describeInputs(function.signature.inputs), describeInputs(describeResults(function))};
}

static void defineOptions(nb::module_ &module) {
  nb::class_<HostType>(module, "HostType")
      .def("__init__",
           [](HostType *type, nb::handle value) {
             if (PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr()))
               new (type) HostType{PyLong_Check(value.ptr()) ? DType::I64 : DType::F64};
             else
               new (type)
                   HostType(BorrowedArray(value, /*isWritten=*/false, {}, unorderedStream).type);
           })
      .def("__str__", [](const HostType &type) { return toString(type); });
  nb::class_<BuildOptions>(module, "BuildOptions")
      .def(nb::init<>())
      .def_rw("functions", &BuildOptions::functions)
      .def_rw("optimize", &BuildOptions::optimize)
      .def_rw("cpu", &BuildOptions::cpu)
      .def_rw("gpu", &BuildOptions::gpu)
      .def_rw("allows_tf32", &BuildOptions::allowsTf32)
      .def_rw("rounds_activations", &BuildOptions::roundsActivations)
      .def_rw("salvage", &BuildOptions::salvage)
      .def_rw("returns", &BuildOptions::returns)
      .def_rw("input_types", &BuildOptions::inputTypes)
      .def_rw("points_at_origins", &BuildOptions::pointsAtOrigins)
      .def("split_among_ranks", [](BuildOptions &options, int rank, int count) {
        options.placement = {rank, count, /*sharesResults=*/true, /*mayRunAlone=*/true};
      });
}

static void defineSession(nb::module_ &module) {
  auto withoutGil = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<Session>(module, "Session")
      .def_static(
          "open", [](const std::string &path) { return makeSession(openProgram(path)); },
          withoutGil)
      .def_static("from_text",
                  [](std::string name, const std::string &text) {
                    return makeSession({Source::copy(std::move(name), text)});
                  })
      .def("__getstate__", getState)
      .def("__setstate__", setState)
      .def("__copy__", [](const Session &self) { return self; })
      .def("__deepcopy__", [](const Session &self, nb::handle) { return self; })

      .def("add_parameters", &Session::addParameters)
      .def("add_weight_file",
           [](Session &self, const std::string &path) { self.givenWeights.addFile(path); })
      .def("add_array", addArray)
      .def("share_array", shareArray)
      .def("allow_random_weights",
           [](Session &self, uint64_t seed) { self.weightOptions.randomSeed = seed; })

      .def_prop_rw(
          "python_interface", [](const Session &self) { return self.file.pythonInterface; },
          [](Session &self, std::string text) { self.file.pythonInterface = std::move(text); })
      .def_prop_ro("attachments",
                   [](const Session &self) {
                     auto names = std::views::keys(self.file.attachments);
                     return std::vector(names.begin(), names.end());
                   })
      .def("attach", attach)
      .def("read_attachment", readAttachment)
      .def_prop_ro("returns", [](const Session &self) { return self.file.options.returns; })
      .def_prop_ro("has_embedded_weights",
                   [](const Session &self) { return !self.file.weights.empty(); })
      .def_prop_ro("is_onnx", [](const Session &self) { return onnx::isModel(self.file.source); })
      .def_prop_ro(
          "needs_onnx_reader",
          [](const Session &self) { return onnx::needsOpening(self.file, self.givenWeights); })
      .def_prop_ro("names_devices",
                   [](const Session &self) { return namesDevices(self.file.source); })
      .def("choose_device",
           [](Session &self, std::string_view name, BuildOptions &wanted) {
             self.chooseDevice(parseDevice(name), wanted);
           })
      .def("holds_code_for",
           [](const Session &self, const BuildOptions &wanted) {
             return holdsCodeFor(self.file, wanted);
           })

      .def_prop_ro("options", [](const Session &self) { return self.file.options; })
      .def("list_kernels", [](const Session &self,
                              size_t function) { return listKernels(self.getPlan(), function); })
      .def_prop_ro("functions", [](const Session &self) { return self.file.options.functions; })
      .def_prop_ro(
          "default_function",
          [](const Session &self) { return findDefaultFunction(self.file.options.functions); })
      .def("choose_function", &Session::chooseFunction, "name"_a.none())
      .def_prop_ro("input_names", [](const Session &self) { return self.file.inputNames; })
      .def("describe", describeFunction)
      .def_prop_ro("has_state", [](const Session &self) { return self.getPlan().hasState; })
      .def_prop_ro("is_split", [](const Session &self) { return self.getPlan().rankCount > 1; })
      .def("load", load, "threads"_a.none(), "ranks"_a.none() = nb::none())
      .def(
          "save",
          [](const Session &self, const std::string &path,
             const std::optional<std::vector<std::string>> &embeddedKeys,
             const std::optional<std::string> &externalizedPath) {
            save(self, path, embeddedKeys, externalizedPath, checkSignals);
          },
          "path"_a, "embedded_keys"_a.none(), "externalized_path"_a.none(), withoutGil);
}

/// For the store of language models, which keeps machine code as the code cache does.
static void defineCaching(nb::module_ &module) {
  nb::class_<CacheFolder>(module, "CacheFolder")
      .def_static("prepare", &CacheFolder::prepare)
      .def_ro("path", &CacheFolder::path)
      .def_ro("max_bytes", &CacheFolder::maxBytes);
  module.def("is_private", isPrivate);
  module.def("describe_build_and_host", [] {
    const auto &[architecture, features] = describeHost();
    return format("{} {} {} {}", thisRelease.version, thisRelease.compiler, architecture,
                  join(features, ","));
  });
}

NB_MODULE(_native, module) {
  // Programs that globals or PyTorch's caches hold at exit are no leak.
  nb::set_leak_warnings(false);
  module.attr("version") = std::string(thisRelease.version);
  module.def("find_launched_rank", describeLaunch);
  module.def(
      "count_threads", [](std::optional<int> wanted) { return Threads(wanted).getCount(); },
      "wanted"_a.none());
  module.def("get_memory_limit", getMemoryLimit);
  module.def("record_calls", recordCalls);
  module.def("save_arrays", saveArrays);
  module.def("strip_folders", [](const std::string &text) { return stripFolders(text); });
  setMessagesUseKeywords(true);
  module.def("set_messages_use_keywords", setMessagesUseKeywords);
  module.def("spell_option", spellOption);
  translateErrors();
  defineCaching(module);
  defineOptions(module);
  nb::class_<Ranks>(module, "Ranks")
      .def(nb::init<const std::string &>())
      .def_prop_ro("count", [](const Ranks &ranks) { return ranks.getPlacement().rankCount; })
      .def("leave", [](Ranks &ranks) { ranks.leave(); });
  defineSession(module);
  defineConverting(module);
  defineDeviceArrays(module);
  defineSampler(module);
  auto withoutGil = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<Executable>(module, "Executable")
      .def_prop_ro("device", [](const Executable &self) { return toString(*self.session.device); })
      .def("set_seed", setSeed, "seed"_a.none(), withoutGil)
      .def("wants_seed", wantsSeed, withoutGil);
  nb::class_<Caller>(module, "Caller")
      .def("__init__",
           [](Caller *caller, std::shared_ptr<Executable> loaded, size_t function,
              std::vector<std::string> names, bool prefersTorch, std::vector<AxisOrder> inputOrders,
              std::vector<AxisOrder> resultOrders, nb::object origin) {
             RUSHLIGHT_ASSERT(
                 names.size() ==
                 loaded->session.getPlan().functions.at(function).signature.inputs.size());
             new (caller)
                 Caller{std::move(loaded),      function,
                        std::move(names),       prefersTorch ? Framework::Torch : Framework::NumPy,
                        std::move(inputOrders), std::move(resultOrders),
                        std::move(origin)};
             if (caller->runsOnGpu())
               caller->resultSpecs =
                   describeResults(caller->executable->session.getPlan().functions[function]);
           })
      .def("__call__", &Caller::call)
      .def("call_into", &Caller::callInto);
}
