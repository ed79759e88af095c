/* Runs programs that `rushlight compile` has written, with no compiler and no Python.
 *
 *   RushlightProgram *program;
 *   DLManagedTensor *logits;
 *   RushlightError *error = rushlightProgramLoad("model.rush", &program);
 *   if (!error)
 *     error = rushlightProgramAddWeightFile(program, "model.safetensors", NULL);
 *   if (!error)
 *     error = rushlightProgramPrepare(program, 0);
 *   if (!error)
 *     error = rushlightProgramCall(program, "forward", &tokens, 1, &logits, 1);
 *   if (error)
 *     puts(rushlightErrorGetMessage(error));
 *
 * A function that can fail returns NULL, or an error that the caller destroys. None prints or
 * aborts. A .rush file is executable code: load only those that you would run as a program. */
#ifndef RUSHLIGHT_RUSHLIGHT_H
#define RUSHLIGHT_RUSHLIGHT_H

#include <dlpack/dlpack.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The `code` of a DLDataType for bools of 8 bits. DLPack names it kDLBool from version 0.8 on. */
#define RUSHLIGHT_DL_BOOL 6

/* As in "0.1.0". */
const char *rushlightGetVersion(void);

/*--- Errors ---*/

typedef struct RushlightError RushlightError;

typedef enum {
  /* The code of NULL, which stands for no error. */
  RushlightOk,
  /* A wrong name, count, dtype or size, or a step out of order. Nothing has changed. */
  RushlightInvalidArgument,
  /* A file or a weight is missing, is damaged, or does not fit the program. */
  RushlightBadFile,
  /* The code is for another CPU or release, or for a GPU that cannot be had. The message says why.
   */
  RushlightIncompatible,
  /* The message says how much is needed. Nothing has changed. */
  RushlightOutOfMemory,
  /* A call failed as it ran, as on a bad index. The message says what may have been written. */
  RushlightFault
} RushlightErrorCode;

RushlightErrorCode rushlightErrorGetCode(const RushlightError *error);
/* UTF-8 with no control characters but line ends. It lasts as long as the error. */
const char *rushlightErrorGetMessage(const RushlightError *error);
/* NULL is allowed. */
void rushlightErrorDestroy(RushlightError *error);

/*--- Loading ---*/

typedef struct RushlightProgram RushlightProgram;

/* Reads a .rush file, and checks that this machine can run it; for a GPU that is checked when the
 * program is prepared. On failure `*program` is NULL. */
RushlightError *rushlightProgramLoad(const char *path, RushlightProgram **program);
/* No call may be running. Results stay valid. NULL is allowed. */
void rushlightProgramDestroy(RushlightProgram *program);

/*--- What a program takes and gives. These descriptions last as long as the program. ---*/

typedef enum {
  RushlightTensor,
  /* A Python int, float or bool. It travels as a tensor of rank 0: int64, float64 or bool. */
  RushlightScalar,
  /* It keeps a place among the inputs or the results, and has no value. */
  RushlightNone
} RushlightValueKind;

typedef struct {
  /* An input's name in the source, or a weight's key. It may be empty. */
  const char *name;
  /* A weight's scope. It may be empty. */
  const char *scope;
  RushlightValueKind kind;
  DLDataType dtype;
  int32_t rank;
  /* -1 for a size that may differ from call to call. */
  const int64_t *sizes;
  /* For people, with such sizes as formulas: "f32[2*s0, 3]". */
  const char *type;
  /* Whether a call updates this input in place. */
  bool isWritten;
} RushlightValue;

typedef struct {
  const char *name;
  size_t inputCount, resultCount;
  const RushlightValue *inputs, *results;
} RushlightFunction;

const RushlightFunction *rushlightProgramGetFunctions(const RushlightProgram *program,
                                                      size_t *count);
/* All weights that the program needs, whether or not they are inside its file. */
const RushlightValue *rushlightProgramGetWeights(const RushlightProgram *program, size_t *count);

/* The NVIDIA architecture that the code needs, as in "sm_80", or NULL if it is for a CPU. */
const char *rushlightProgramGetGpuArchitecture(const RushlightProgram *program);

/*--- Binding weights. One thread at a time, before any call. ---*/

/* Adds a .safetensors file or its index, or an .irpa, .gguf or .npz file. It is never written, and
 * must not change while the program lives. A scope of NULL serves every scope. The first source of
 * a key wins, and the weights inside the .rush file come last. */
RushlightError *rushlightProgramAddWeightFile(RushlightProgram *program, const char *path,
                                              const char *scope);
/* Adds a copy of one weight. */
RushlightError *rushlightProgramAddWeight(RushlightProgram *program, const char *key,
                                          const char *scope, const DLTensor *tensor);

/* Chooses the GPU of a program that was compiled for one. The default is 0, but the ranks that
 * mpirun starts on a machine take its GPUs in turn. */
RushlightError *rushlightProgramSetGpu(RushlightProgram *program, int index);

/* Packs the weights, and starts the threads, which programs with the same count share. A count of 0
 * means RUSHLIGHT_THREADS if it is set, else the physical cores that affinity and cgroups allow.
 * The error lists every weight that is missing or does not fit; add them and try again. */
RushlightError *rushlightProgramPrepare(RushlightProgram *program, int threads);

/*--- Calling. From any number of threads at once, and on a CPU from a forked child. ---*/

/* Sets where the random ops of a prepared program go on from: the same seed and the same calls give
 * the same numbers. Without it each process, and each forked child, draws its own. */
RushlightError *rushlightProgramSetSeed(RushlightProgram *program, uint64_t seed);

/* Calls the function of that name; NULL means `forward`, or the only one. Inputs are in the CPU's
 * memory, with any strides, and that of a None is not read. On success each of `results` is dense
 * and row-major, and the caller frees it with its `deleter`. It is NULL for a None, and on failure.
 * For a program on a GPU, the tensors are copied there and back. */
RushlightError *rushlightProgramCall(RushlightProgram *program, const char *function,
                                     const DLTensor *inputs, size_t inputCount,
                                     DLManagedTensor **results, size_t resultCount);

/* The same without copies, for a program on a GPU. Tensors go in and out as kDLCUDA, on that GPU,
 * dense and row-major; scalars stay in the CPU's memory. `stream` is a cudaStream_t or CUstream of
 * the GPU's primary context, or NULL for the default one. The call may return before its kernels
 * have run, so use and free its tensors in the order of that stream. */
RushlightError *rushlightProgramCallOnStream(RushlightProgram *program, const char *function,
                                             void *stream, const DLTensor *inputs,
                                             size_t inputCount, DLManagedTensor **results,
                                             size_t resultCount);

#ifdef __cplusplus
}
#endif

#endif
