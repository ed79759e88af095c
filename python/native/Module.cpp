/// The extension `rushlight._native`. Its types are in python/rushlight/_native.pyi.
#include "Caller.h"
#include "Interruptible.h"
#include "rushlight/Driver/Emit.h"
#include "rushlight/Runtime/Files/Release.h"
#include "rushlight/Runtime/Files/WeightStore.h"
#include "rushlight/Runtime/Random.h"
#include "rushlight/Runtime/ThreadPool.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <mutex>

using namespace rushlight;
using namespace rushlight::python;
using namespace nb::literals;

/// Programs share their threads, which would otherwise spin against each other.
static std::shared_ptr<ThreadPool> getPool(int threads) {
  static std::map<int, std::weak_ptr<ThreadPool>> pools;
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  std::shared_ptr<ThreadPool> pool = pools[threads].lock();
  if (!pool)
    pools[threads] = pool = std::make_shared<ThreadPool>(threads);
  return pool;
}

namespace {
/// The weights that were given, and random ones for the rest if there is a seed.
struct Weights {
  void check(const Plan &plan) const {
    std::vector<WeightSpec> required;
    std::ranges::copy_if(plan.weights, std::back_inserter(required),
                         [&](const WeightSpec &weight) { return !seed || store.contains(weight); });
    store.check(required, "give parameters=, or random_weights=True");
  }

  /// To be called without the GIL, which it takes to let Ctrl-C through.
  WeightSource getSource(ThreadPool &pool) const {
    return [this, &pool](const WeightSpec &weight) {
      if (nb::gil_scoped_acquire held; PyErr_CheckSignals() != 0)
        throw nb::python_error();
      return store.contains(weight) ? store.load(weight)
                                    : RandomSource(*seed, pool).makeWeight(weight);
    };
  }

  WeightStore store;
  std::optional<uint64_t> seed;
};
} // namespace

static EmbeddedWeight snapshot(const std::string &key, nb::handle array) try {
  return EmbeddedWeight::inMemory("", key, BorrowedArray(array).copy());
} catch (const Error &error) {
  fail("weight '{}' {}", key, error.what());
}

static ProgramFile compile(const ProgramFile &file, const Weights &weights,
                           CompileOptions options) {
  auto outcome = std::make_shared<ProgramFile>(file);
  options.takesAllPublicFunctions = true;
  options.findWeightType = [store = weights.store](const std::string &key) {
    return store.findType(key);
  };
  runInterruptibly([outcome, options](const std::atomic<bool> &isCancelled) mutable {
    options.isCancelled = &isCancelled;
    compileProgram(*outcome, options);
  });
  return std::move(*outcome);
}

static std::string exportText(const ProgramFile &file, bool asLinalg, bool appendsWeights,
                              const std::vector<std::string> &legalOps) {
  using exporter::Dialect;
  CompileOptions options;
  options.pointsAtOrigins = true;
  return exportProgram(file, options,
                       {asLinalg ? Dialect::Linalg : Dialect::Torch, appendsWeights, legalOps});
}

static std::shared_ptr<Program> load(const ProgramFile &file, const Weights &weights,
                                     std::optional<int> threads) {
  if (threads && (*threads < 1 || *threads > ThreadPool::maxThreads))
    fail("threads must be from 1 to {}, not {}", ThreadPool::maxThreads, *threads);
  weights.check(file.compiled->plan);
  std::shared_ptr<ThreadPool> pool = getPool(threads ? *threads : getDefaultThreadCount());
  return std::make_shared<Program>(*file.compiled, weights.getSource(*pool), pool);
}

static void save(ProgramFile file, const Weights &weights, const std::string &path,
                 const std::function<bool(const std::string &)> &isEmbedded,
                 const std::optional<std::string> &externalizedPath) {
  ThreadPool pool(1);
  Plan inside, outside;
  for (const WeightSpec &weight : file.compiled->plan.weights)
    (isEmbedded(weight.key) ? inside : outside).weights.push_back(weight);
  file.weights = collectWeights(inside, weights.getSource(pool));
  OutputFiles files;
  if (externalizedPath)
    writeWeights(files.create(*externalizedPath), collectWeights(outside, weights.getSource(pool)));
  writeRushFile(files.create(path), file);
  files.commit();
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

static nb::tuple describe(ValueKind kind, DType dtype, const Shape &sizes, bool isWritten) {
  nb::list described;
  for (SymInt size : sizes)
    described.append(size.isConstant() ? nb::cast(size.getConstantTerm())
                                       : nb::cast(toString(size)));
  const char *name = kind == ValueKind::Tensor   ? "tensor"
                     : kind == ValueKind::Scalar ? "scalar"
                                                 : "none";
  return nb::make_tuple(name, getPythonName(dtype), nb::tuple(described), isWritten);
}

/// The registers as expressions of the signature's symbols, or of `?` where data decides.
static Shape evaluateRegisters(const Function &function) {
  Shape r(function.routine.registers.begin(), function.routine.registers.end());
  std::ranges::copy(function.signature.getSymbols(), r.begin());
  std::vector<int> writeCounts(r.size());
  for (auto [opcode, x, y, z] : function.routine.code)
    if (opcode < Opcode::Check)
      ++writeCounts[x];
  for (auto [opcode, x, y, z] : function.routine.code) {
    if (opcode >= Opcode::Check)
      continue;
    r[x] = SymInt::symbol(format("?{}", x), -maxSize);
    if (writeCounts[x] > 1)
      continue;
    // clang-format off
    switch (opcode) {
    case Opcode::Add:         r[x] = r[y] + r[z]; break;
    case Opcode::Multiply:    r[x] = r[y] * r[z]; break;
    case Opcode::FloorDivide: r[x] = floorDiv(r[y], r[z]); break;
    case Opcode::Min:         r[x] = min(r[y], r[z]); break;
    case Opcode::Max:         r[x] = max(r[y], r[z]); break;
    case Opcode::AtLeast:     r[x] = (r[y] >= r[z]).asInt(); break;
    case Opcode::Equal:       r[x] = eq(r[y], r[z]).asInt(); break;
    default: break;
    }
    // clang-format on
  }
  return r;
}

static std::pair<nb::list, nb::list> describeFunction(const ProgramFile &file, size_t number) {
  const Function &function = file.compiled->plan.functions.at(number);
  nb::list inputs, results;
  for (const InputSpec &input : function.signature.inputs)
    inputs.append(describe(input.kind, input.dtype, input.sizes, input.isWritten));
  Shape registers = evaluateRegisters(function);
  auto returned = function.routine.results.begin();
  for (ValueKind kind : function.signature.results) {
    Routine::Result result = kind == ValueKind::None ? Routine::Result{} : *returned++;
    Shape sizes;
    for (Register size : result.sizes)
      sizes.push_back(registers[size]);
    results.append(describe(kind, result.dtype, sizes, false));
  }
  return {inputs, results};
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
}

static void defineOptions(nb::module_ &module) {
  nb::class_<HostType>(module, "HostType")
      .def("__init__",
           [](HostType *type, nb::handle value) {
             if (PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr()))
               new (type) HostType{PyLong_Check(value.ptr()) ? DType::I64 : DType::F64};
             else
               new (type) HostType(BorrowedArray(value).getType());
           })
      .def("__str__", [](const HostType &type) { return toString(type); });
  nb::class_<CompileOptions>(module, "CompileOptions")
      .def(nb::init<>())
      .def_rw("functions", &CompileOptions::functions)
      .def_rw("optimize", &CompileOptions::optimize)
      .def_rw("cpu", &CompileOptions::cpu)
      .def_rw("salvage", &CompileOptions::salvage)
      .def_rw("returns", &CompileOptions::returns)
      .def_rw("input_types", &CompileOptions::inputTypes)
      .def_rw("points_at_origins", &CompileOptions::pointsAtOrigins)
      .def_rw("uses_cache", &CompileOptions::usesCache);
}

static void defineWeights(nb::module_ &module) {
  nb::class_<Weights>(module, "Weights")
      .def(nb::init<>())
      .def_rw("seed", &Weights::seed)
      .def("add_file", [](Weights &weights, const std::string &path,
                          const std::string &scope) { weights.store.addFile(path, scope); })
      .def("add_array",
           [](Weights &weights, const std::string &key, nb::handle array) {
             weights.store.add("", snapshot(key, array).tensor);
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
      .def_rw("python_interface", &ProgramFile::pythonInterface)
      .def_ro("input_names", &ProgramFile::inputNames)
      .def_prop_ro("functions", [](const ProgramFile &file) { return file.options.functions; })
      .def_prop_ro("has_state",
                   [](const ProgramFile &file) { return file.compiled->plan.hasState; })
      .def_prop_ro("has_weights", [](const ProgramFile &file) { return !file.weights.empty(); })
      .def("describe", describeFunction)
      .def("compile", compile)
      .def("export", exportText, "as_linalg"_a, "appends_weights"_a, "legal_ops"_a, withoutGil)
      .def("load", load, "weights"_a, "threads"_a.none(), withoutGil)
      .def(
          "save",
          [](const ProgramFile &file, const Weights &weights, const std::string &path,
             const std::optional<std::vector<std::string>> &embeddedKeys,
             const std::optional<std::string> &externalizedPath) {
            auto isEmbedded = [&](const std::string &key) {
              return !embeddedKeys || std::ranges::count(*embeddedKeys, key);
            };
            save(file, weights, path, isEmbedded, externalizedPath);
          },
          "weights"_a, "path"_a, "embedded_keys"_a.none(), "externalized_path"_a.none(),
          withoutGil);
}

NB_MODULE(_native, module) {
  // Programs that globals or PyTorch's caches hold at exit are no leak.
  nb::set_leak_warnings(false);
  module.attr("version") = std::string(thisRelease.version);
  module.def("is_op_defined", isOpDefined);
  module.def("save_arrays", saveArrays);
  defineError(module);
  defineOptions(module);
  defineWeights(module);
  defineProgramFile(module);
  nb::class_<Program> executable(module, "Executable");
  nb::class_<Caller>(module, "Caller")
      .def("__init__",
           [](Caller *caller, std::shared_ptr<Program> program, size_t function,
              std::vector<std::string> names, bool prefersTorch, std::vector<AxisOrder> inputOrders,
              std::vector<AxisOrder> resultOrders) {
             RUSHLIGHT_ASSERT(names.size() ==
                              program->getPlan().functions.at(function).signature.inputs.size());
             new (caller)
                 Caller{std::move(program),     function,
                        std::move(names),       prefersTorch ? Framework::Torch : Framework::NumPy,
                        std::move(inputOrders), std::move(resultOrders)};
           })
      .def("__call__", &Caller::call);
}
