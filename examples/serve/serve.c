/* Continues a sequence of tokens with examples/transformer.mlir, or any program that takes a window
 * of tokens and gives the logits of the next.
 *
 *   rushlight compile transformer.mlir --random-weights --externalize=model.safetensors \
 *       -o model.rush
 *   cc serve.c $(pkg-config --cflags --libs rushlight) -o serve
 *   ./serve model.rush model.safetensors
 */
#include <rushlight/rushlight.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { newTokens = 8 };

static void check(RushlightError *error) {
  if (!error)
    return;
  fprintf(stderr, "serve: %s\n", rushlightErrorGetMessage(error));
  rushlightErrorDestroy(error);
  exit(1);
}

static bool isFixedVector(const RushlightValue *value, int code, int bits) {
  return value->rank == 1 && value->sizes[0] > 0 && value->dtype.code == code &&
         value->dtype.bits == bits;
}

static int64_t findGreatest(const DLTensor *vector) {
  const float *elements = vector->data;
  int64_t best = 0;
  for (int64_t index = 1; index < vector->shape[0]; ++index)
    if (elements[index] > elements[best])
      best = index;
  return best;
}

int main(int argc, char **argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: serve PROGRAM.rush [WEIGHTS...]\n");
    return 2;
  }
  RushlightProgram *program;
  check(rushlightProgramLoad(argv[1], &program));
  for (int number = 2; number < argc; ++number)
    check(rushlightProgramAddWeightFile(program, argv[number], NULL));
  check(rushlightProgramPrepare(program, 0));

  const RushlightFunction *function = rushlightProgramGetFunctions(program, NULL);
  if (function->inputCount != 1 || !isFixedVector(function->inputs, kDLInt, 64) ||
      function->resultCount != 1 || !isFixedVector(function->results, kDLFloat, 32)) {
    fprintf(stderr, "serve: '%s' does not take tokens and give logits\n", function->name);
    return 1;
  }
  printf("%s: %s -> %s\n", function->name, function->inputs->type, function->results->type);

  int64_t length = function->inputs->sizes[0];
  int64_t *window = malloc(length * sizeof(*window));
  if (!window)
    return 1;
  for (int64_t index = 0; index < length; ++index)
    window[index] = index % function->results->sizes[0];
  DLTensor tokens = {
      .data = window, .device = {kDLCPU, 0}, .ndim = 1, .dtype = {kDLInt, 64, 1}, .shape = &length};
  for (int step = 0; step < newTokens; ++step) {
    DLManagedTensor *logits;
    check(rushlightProgramCall(program, function->name, &tokens, 1, &logits, 1));
    memmove(window, window + 1, (length - 1) * sizeof(*window));
    window[length - 1] = findGreatest(&logits->dl_tensor);
    logits->deleter(logits);
    printf("%d%c", (int)window[length - 1], step + 1 < newTokens ? ' ' : '\n');
  }
  free(window);
  rushlightProgramDestroy(program);
  return 0;
}
