/// The functions of rushlight.h that take a program.
#include "Descriptions.h"
#include "Errors.h"
#include "Tensors.h"
#include "rushlight/Formats/Release.h"
#include "rushlight/Runtime/Cpu/CpuFeatures.h"
#include "rushlight/Runtime/Cpu/ThreadPool.h"
#include "rushlight/Runtime/Cuda/CudaDevice.h"
#include "rushlight/Session/Session.h"

#include <algorithm>

using namespace rushlight;
using namespace rushlight::capi;

struct RushlightProgram {
  explicit RushlightProgram(ProgramFile file)
      : session(std::move(file), {.advice = "add them with rushlightProgramAddWeightFile or "
                                            "rushlightProgramAddWeight"}),
        descriptions(session.file), gpuArchitecture(session.file.options.gpu) {}

  Session session;
  Descriptions descriptions;
  /// A copy, as preparing replaces the session.
  std::string gpuArchitecture;
};

static void requireUnprepared(const RushlightProgram *program) {
  require(program, "the program is NULL");
  require(!program->session.isLoaded(),
          "the program is prepared already; load it again for other weights");
}

static void requirePrepared(const RushlightProgram *program) {
  require(program, "the program is NULL");
  require(program->session.isLoaded(), "the program is not prepared; call rushlightProgramPrepare");
}

static void requireGpuCode(const RushlightProgram &program) {
  require(!program.gpuArchitecture.empty(),
          "the program is compiled for a CPU; 'rushlight compile FILE --gpu=sm_80' compiles it for "
          "a GPU");
}

static ProgramFile readRunnableFile(const std::string &path) {
  InputFile input(path);
  if (input.getKind() != FileKind::Rush)
    input.reject("this is not a .rush file; 'rushlight compile' makes one");
  ProgramFile file = readRushFile(input);
  if (!file.compiled)
    fail(ErrorKind::Unsupported,
         "{}: its code is for the runtime of another release; rebuild it with "
         "'rushlight compile {}', from Rushlight {}",
         path, path, thisRelease.version);
  if (std::string shortfall = file.options.gpu.empty() ? findShortfall(file.requirements) : "";
      !shortfall.empty())
    fail(ErrorKind::Unsupported,
         "{}: its code cannot run on this machine, which {}; rebuild it with "
         "'rushlight compile {} --cpu=NAME', where NAME is this machine's CPU",
         path, shortfall, path);
  file.source = {};
  return file;
}

const char *rushlightGetVersion() { return thisRelease.version.data(); }

RushlightError *rushlightProgramLoad(const char *path, RushlightProgram **program) try {
  if (program)
    *program = nullptr;
  require(path && program, "the path, or the place for the program, is NULL");
  *program = new RushlightProgram(readRunnableFile(path));
  return nullptr;
} catch (const std::exception &) {
  return wrapCurrentException(RushlightBadFile);
}

void rushlightProgramDestroy(RushlightProgram *program) { delete program; }

template <typename Item>
static const Item *expose(const std::vector<Item> *items, size_t *count) {
  if (count)
    *count = items ? items->size() : 0;
  return items ? items->data() : nullptr;
}

const RushlightFunction *rushlightProgramGetFunctions(const RushlightProgram *program,
                                                      size_t *count) {
  return expose(program ? &program->descriptions.functions : nullptr, count);
}

const RushlightValue *rushlightProgramGetWeights(const RushlightProgram *program, size_t *count) {
  return expose(program ? &program->descriptions.weights : nullptr, count);
}

const char *rushlightProgramGetGpuArchitecture(const RushlightProgram *program) {
  return program && !program->gpuArchitecture.empty() ? program->gpuArchitecture.c_str() : nullptr;
}

RushlightError *rushlightProgramAddWeightFile(RushlightProgram *program, const char *path,
                                              const char *scope) try {
  requireUnprepared(program);
  require(path, "the path is NULL");
  program->session.givenWeights.addFile(path, scope ? scope : "");
  return nullptr;
} catch (const std::exception &) {
  return wrapCurrentException(RushlightBadFile);
}

RushlightError *rushlightProgramAddWeight(RushlightProgram *program, const char *key,
                                          const char *scope, const DLTensor *tensor) try {
  requireUnprepared(program);
  require(key && tensor, "the key or the tensor is NULL");
  StridedTensor borrowed;
  try {
    require(findDevice(*tensor).isCpu(), "is not in the CPU's memory");
    borrowed = borrow(*tensor);
  } catch (const Error &error) {
    fail("weight '{}' {}", key, error.what());
  }
  StoredTensor stored = EmbeddedWeight::inMemory("", key, borrowed.copy()).tensor;
  // The first source of a key wins, so one that does not fit could never be replaced.
  for (const WeightSpec &weight : program->session.getPlan().weights)
    if (weight.key == key && (!scope || !*scope || weight.scope == scope))
      require(weight.type == borrowed.type ||
                  (weight.isSignless && borrowed.type == HostType{DType::U8, weight.type.sizes}),
              "weight '{}' is {}, but the program takes {}", key, borrowed.type, weight.type);
  program->session.givenWeights.add(scope ? scope : "", stored);
  return nullptr;
} catch (const std::exception &) {
  return wrapCurrentException(RushlightInvalidArgument);
}

RushlightError *rushlightProgramSetGpu(RushlightProgram *program, int index) try {
  require(program, "the program is NULL");
  require(!program->session.isLoaded(), "the program is prepared already, and stays where it is");
  requireGpuCode(*program);
  cuda::describeGpu(index); // It fails for a GPU that cannot be used.
  program->session.device = {cuda::deviceKind, index};
  return nullptr;
} catch (const std::exception &) {
  return wrapCurrentException(RushlightInvalidArgument);
}

RushlightError *rushlightProgramPrepare(RushlightProgram *program, int threads) try {
  requireUnprepared(program);
  std::shared_ptr<ThreadPool> pool;
  try {
    pool = ThreadPool::share(threads == 0 ? getDefaultThreadCount() : threads);
  } catch (const Error &error) {
    throw Error(ErrorKind::Usage, error.what());
  }
  // After a failure the caller may add weights, and try again.
  Session attempt = program->session;
  attempt.load(pool);
  program->session = std::move(attempt);
  return nullptr;
} catch (const std::exception &) {
  return wrapCurrentException(RushlightBadFile);
}

RushlightError *rushlightProgramSetSeed(RushlightProgram *program, uint64_t seed) try {
  requirePrepared(program);
  program->session.getProgram().setSeed(seed);
  // The caller has no stream by which to order the replays of its graphs after this.
  program->session.getProgram().getDevice().wait();
  return nullptr;
} catch (const std::exception &) {
  return wrapCurrentException(RushlightInvalidArgument);
}

/// `run(session, function, inputs)` makes the call.
template <typename Run>
static RushlightError *call(RushlightProgram *program, const char *function, const DLTensor *inputs,
                            size_t inputCount, DLManagedTensor **results, size_t resultCount,
                            Run run) try {
  if (results)
    std::fill_n(results, resultCount, nullptr);
  require(program && (inputs || inputCount == 0) && (results || resultCount == 0),
          "the program, the inputs or the place for the results is NULL");
  requirePrepared(program);
  const Session &session = program->session;
  size_t chosen =
      session.chooseFunction(function ? std::optional<std::string_view>(function) : std::nullopt);
  const Signature &signature = session.getPlan().functions[chosen].signature;
  if (inputCount != signature.inputs.size() || resultCount != signature.results.size())
    fail("'{}' has {} and {}, not {} and {}", signature.name,
         countOf(signature.inputs.size(), "input"), countOf(signature.results.size(), "result"),
         inputCount, resultCount);

  std::vector<StridedTensor> borrowed(inputCount);
  CallInputs arguments(signature);
  for (size_t number = 0; number < inputCount; ++number) {
    if (signature.inputs[number].kind == ValueKind::None)
      continue;
    try {
      borrowed[number] = borrow(inputs[number]);
      arguments.borrow(number, borrowed[number], findDevice(inputs[number]));
    } catch (const Error &error) {
      arguments.reject(number, error);
    }
  }

  std::vector<std::unique_ptr<SharedTensor>> shared;
  for (runtime::DeviceTensor &result : run(session, chosen, arguments))
    shared.push_back(result.data ? std::make_unique<SharedTensor>(std::move(result)) : nullptr);
  for (size_t number = 0; number < resultCount; ++number)
    if (shared[number])
      results[number] = &shared[number].release()->managed;
  return nullptr;
} catch (const std::exception &) {
  return wrapCurrentException(RushlightInvalidArgument);
}

RushlightError *rushlightProgramCall(RushlightProgram *program, const char *function,
                                     const DLTensor *inputs, size_t inputCount,
                                     DLManagedTensor **results, size_t resultCount) {
  return call(program, function, inputs, inputCount, results, resultCount,
              [](const Session &session, size_t chosen, CallInputs &arguments) {
                std::vector<runtime::DeviceTensor> computed;
                for (auto &[type, data] : session.call(chosen, arguments))
                  computed.push_back({std::move(type), std::move(data)});
                return computed;
              });
}

RushlightError *rushlightProgramCallOnStream(RushlightProgram *program, const char *function,
                                             void *stream, const DLTensor *inputs,
                                             size_t inputCount, DLManagedTensor **results,
                                             size_t resultCount) {
  return call(program, function, inputs, inputCount, results, resultCount,
              [&](const Session &session, size_t chosen, CallInputs &arguments) {
                requireGpuCode(*program);
                auto runner = cuda::openDevice(session.device->index, stream);
                auto computed = session.callOnDevice(chosen, arguments, nullptr, runner.get());
                for (const runtime::DeviceTensor &result : computed)
                  if (!result.device.isCpu())
                    cuda::lend(result.data, cuda::Borrower::ItsOwnStream);
                return computed;
              });
}
