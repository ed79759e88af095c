/* What ctypes needs of libllama, without the structures whose layout changes between versions. */
#include <llama.h>

struct llama_context *open_model(const char *path, int threads, int length, bool uses_flash) {
  llama_backend_init();
  struct llama_model *model = llama_model_load_from_file(path, llama_model_default_params());
  struct llama_context_params settings = llama_context_default_params();
  settings.n_ctx = settings.n_batch = length;
  settings.n_threads = settings.n_threads_batch = threads;
  settings.flash_attn_type =
      uses_flash ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
  return model ? llama_init_from_model(model, settings) : NULL;
}

int count_logits(struct llama_context *context) {
  return llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
}

/* Reads tokens from `start` on, and gives the logits of the last `wanted` of them, or NULL. */
float *read_tokens(struct llama_context *context, int start, const llama_token *tokens, int count,
                   int wanted) {
  if (start == 0)
    llama_memory_clear(llama_get_memory(context), false);
  struct llama_batch_ext *batch = llama_batch_ext_init(context);
  for (int i = 0; i < count; ++i) {
    llama_pos position = start + i;
    llama_batch_ext_add_token(batch, 0, tokens[i]);
    llama_batch_ext_set_pos(batch, i, &position);
    llama_batch_ext_set_output_logits(batch, i, i >= count - wanted);
  }
  int status = llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch);
  llama_batch_ext_free(batch);
  return status ? NULL : llama_get_logits(context);
}

/* Gives 0 on success. */
int quantize(const char *source, const char *target, int file_type) {
  struct llama_model_quantize_params settings = llama_model_quantize_default_params();
  settings.ftype = file_type;
  return (int)llama_model_quantize(source, target, &settings);
}
