/// The extension `rushlight._native`. Its types are in python/rushlight/_native.pyi.
#include "Caller.h"
#include "Saving.h"
#include "rushlight/Formats/Release.h"
#include "rushlight/Formats/Saving.h"
#include "rushlight/Runtime/Cpu/Launcher.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"
#include "rushlight/Runtime/Random.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

using namespace rushlight;
using namespace rushlight::python;
using namespace nb::literals;

static void check(const Weights &weights, const Plan &plan) {
  std::vector<WeightSpec> required;
  std::ranges::copy_if(plan.weights, std::back_inserter(required), [&](const WeightSpec &weight) {
    return !weights.seed || weights.store.contains(weight);
  });
  weights.store.check(required, "give parameters=, or random_weights=True");
}

/// To be called without the GIL, which it takes to let Ctrl-C through.
static WeightSource getSource(const Weights &weights, ThreadPool &pool) {
  return [&weights, &pool](const WeightSpec &weight) {
    if (nb::gil_scoped_acquire held; PyErr_CheckSignals() != 0)
      throw nb::python_error();
    return weights.store.contains(weight) ? weights.store.load(weight)
                                          : RandomSource(*weights.seed, pool).makeWeight(weight);
  };
}

static EmbeddedWeight snapshot(const std::string &key, nb::handle array) try {
  return EmbeddedWeight::inMemory("", key, BorrowedArray(array).copy());
} catch (const Error &error) {
  fail("weight '{}' {}", key, error.what());
}

static std::shared_ptr<Executable> load(const ProgramFile &file, const Weights &weights,
                                        std::optional<int> threadCount, Ranks *ranks) {
  Threads threads(threadCount);
  std::shared_ptr<ThreadPool> pool = threads.getPool();
  nb::gil_scoped_release released;
  return stepTogether(ranks, [&] {
    if (ranks)
      ranks->requireSameProgram(file.source, file.options);
    check(weights, file.compiled->plan);
    return std::shared_ptr<Executable>(
        new Executable{{*file.compiled, getSource(weights, *pool), pool, ranks}, ranks, threads});
  });
}

/// These two are steps that all ranks take. Without a seed, those agree on a fresh one.
static void setSeed(Executable &executable, std::optional<uint64_t> seed) {
  if (Ranks *ranks = executable.ranks)
    stepTogether(ranks, [&] { ranks->shareSeed(executable.program, seed); });
  else if (seed)
    executable.program.setSeed(*seed);
}

static bool wantsSeed(const Executable &executable, size_t function) {
  bool wants = executable.program.wantsSeed(function);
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

/// As NumPy and PyTorch spell it. NumPy would take "f16" for a float of 16 bytes.
static const char *getPythonName(DType dtype) {
  constexpr std::array names = {"bool",      "uint8",     "int8",      "int16",   "int32",
                                "int64",     "float16",   "bfloat16",  "float32", "float64",
                                "complex32", "complex64", "complex128"};
  return names[size_t(dtype)];
}

static nb::list describe(const std::vector<InputSpec> &specs) {
  nb::list described;
  for (const InputSpec &spec : specs) {
    nb::list sizes;
    for (SymInt size : spec.sizes)
      sizes.append(size.isConstant() ? nb::cast(size.getConstantTerm()) : nb::cast(toString(size)));
    const char *kind = spec.kind == ValueKind::Tensor   ? "tensor"
                       : spec.kind == ValueKind::Scalar ? "scalar"
                                                        : "none";
    described.append(
        nb::make_tuple(kind, getPythonName(spec.dtype), nb::tuple(sizes), spec.isWritten));
  }
  return described;
}

static std::pair<nb::list, nb::list> describeFunction(const ProgramFile &file, size_t number) {
  const Function &function = file.compiled->plan.functions.at(number);
  return {describe(function.signature.inputs), describe(describeResults(function))};
}

static void defineError(nb::module_ &module) {
  PyObject *type = PyErr_NewExceptionWithDoc(
      "rushlight.Error", "A fault in a program or its data. The message is the whole diagnostic.",
      PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::handle(type);
  nb::register_exception_translator(
      [](const std::exception_ptr &thrown, void *type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error &error) {
          // A message may quote bytes from a corrupt file.
          std::string_view text = error.what();
          nb::object message = nb::steal(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
          PyErr_SetObject(static_cast<PyObject *>(type), message.ptr());
        }
      },
      type);
  nb::exception<AliasError>(module, "AliasError", type);
}

static void defineOptions(nb::module_ &module) {
  nb::class_<HostType>(module, "HostType")
      .def("__init__",
           [](HostType *type, nb::handle value) {
             if (PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr()))
               new (type) HostType{PyLong_Check(value.ptr()) ? DType::I64 : DType::F64};
             else
               new (type) HostType(BorrowedArray(value).type);
           })
      .def("__str__", [](const HostType &type) { return toString(type); });
  nb::class_<BuildOptions>(module, "BuildOptions")
      .def(nb::init<>())
      .def_rw("functions", &BuildOptions::functions)
      .def_rw("optimize", &BuildOptions::optimize)
      .def_rw("cpu", &BuildOptions::cpu)
      .def_rw("salvage", &BuildOptions::salvage)
      .def_rw("returns", &BuildOptions::returns)
      .def_rw("input_types", &BuildOptions::inputTypes)
      .def_rw("points_at_origins", &BuildOptions::pointsAtOrigins)
      .def("split_among_ranks", [](BuildOptions &options, int rank, int count) {
        options.placement = {rank, count, /*sharesResults=*/true, /*mayRunAlone=*/true};
      });
}

static void defineWeights(nb::module_ &module) {
  nb::class_<Weights>(module, "Weights")
      .def(nb::init<>())
      .def("__getstate__", getWeightsState)
      .def("__setstate__", setWeightsState)
      .def("__deepcopy__", [](const Weights &weights, nb::handle) { return weights; })
      .def_rw("seed", &Weights::seed)
      .def("add_file", [](Weights &weights, const std::string &path,
                          const std::string &scope) { weights.store.addFile(path, scope); })
      .def("add_array",
           [](Weights &weights, const std::string &key, nb::handle array) {
             weights.store.add("", snapshot(key, array).tensor);
           })
      .def("share_array",
           [](Weights &weights, const std::string &key, nb::handle array) {
             auto owner = std::make_shared<BorrowedArray>(array);
             HostTensor lent = owner->lend();
             if (lent.data.get() == owner->start)
               lent.data = Buffer(owner, owner->start);
             weights.store.add("", EmbeddedWeight::inMemory("", key, lent).tensor);
           })
      .def("add_embedded", [](Weights &weights, const ProgramFile &file) {
        for (const auto &[scope, tensor] : file.weights)
          weights.store.add(scope, tensor);
      });
}

static void defineProgramFile(nb::module_ &module) {
  auto withoutGil = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<ProgramFile>(module, "ProgramFile")
      .def_static("open", openProgram, withoutGil)
      .def_static("from_text",
                  [](std::string name, const std::string &text) {
                    return ProgramFile{Source::copy(std::move(name), text)};
                  })
      .def("__getstate__", getFileState)
      .def("__setstate__", setFileState)
      .def("__deepcopy__", [](const ProgramFile &file, nb::handle) { return file; })
      .def_rw("python_interface", &ProgramFile::pythonInterface)
      .def_ro("input_names", &ProgramFile::inputNames)
      .def_prop_ro("functions", [](const ProgramFile &file) { return file.options.functions; })
      .def_prop_ro("returns", [](const ProgramFile &file) { return file.options.returns; })
      .def_prop_ro("has_state",
                   [](const ProgramFile &file) { return file.compiled->plan.hasState; })
      .def_prop_ro("has_weights", [](const ProgramFile &file) { return !file.weights.empty(); })
      .def_prop_ro("names_devices",
                   [](const ProgramFile &file) { return namesDevices(file.source); })
      .def("describe", describeFunction)
      .def_prop_ro("is_split",
                   [](const ProgramFile &file) { return file.compiled->plan.rankCount > 1; })
      .def("holds_code_for", [](const ProgramFile &file,
                                const BuildOptions &wanted) { return holdsCodeFor(file, wanted); })
      .def("load", load, "weights"_a, "threads"_a.none(), "ranks"_a.none() = nb::none())
      .def(
          "save",
          [](const ProgramFile &file, const Weights &weights, const std::string &path,
             const std::optional<std::vector<std::string>> &embeddedKeys,
             const std::optional<std::string> &externalizedPath) {
            ThreadPool pool(1);
            save(file, weights, getSource(weights, pool), path, embeddedKeys, externalizedPath);
          },
          "weights"_a, "path"_a, "embedded_keys"_a.none(), "externalized_path"_a.none(),
          withoutGil);
}

NB_MODULE(_native, module) {
  // Programs that globals or PyTorch's caches hold at exit are no leak.
  nb::set_leak_warnings(false);
  module.attr("version") = std::string(thisRelease.version);
  module.def("find_launched_rank", describeLaunch);
  module.def(
      "count_threads", [](std::optional<int> wanted) { return Threads(wanted).getCount(); },
      "wanted"_a.none());
  module.def("save_arrays", saveArrays);
  module.def("strip_folders", [](const std::string &text) { return stripFolders(text); });
  defineError(module);
  defineOptions(module);
  defineWeights(module);
  nb::class_<Ranks>(module, "Ranks")
      .def(nb::init<const std::string &>())
      .def_prop_ro("count", [](const Ranks &ranks) { return ranks.getPlacement().rankCount; })
      .def("leave", [](Ranks &ranks) { ranks.leave(); });
  defineProgramFile(module);
  auto withoutGil = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<Executable>(module, "Executable")
      .def("set_seed", setSeed, "seed"_a.none(), withoutGil)
      .def("wants_seed", wantsSeed, withoutGil);
  nb::class_<Caller>(module, "Caller")
      .def("__init__",
           [](Caller *caller, std::shared_ptr<Executable> loaded, size_t function,
              std::vector<std::string> names, bool prefersTorch, std::vector<AxisOrder> inputOrders,
              std::vector<AxisOrder> resultOrders) {
             RUSHLIGHT_ASSERT(
                 names.size() ==
                 loaded->program.getPlan().functions.at(function).signature.inputs.size());
             new (caller)
                 Caller{std::move(loaded),      function,
                        std::move(names),       prefersTorch ? Framework::Torch : Framework::NumPy,
                        std::move(inputOrders), std::move(resultOrders)};
           })
      .def("__call__", &Caller::call)
      .def("call_into", &Caller::callInto);
}
