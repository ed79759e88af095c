/* What ctypes needs of libllama, without the structures whose layout changes between versions. */
#include <llama.h>

struct llama_context *open_model(const char *path, int threads, int length) {
  llama_backend_init();
  struct llama_model *model = llama_model_load_from_file(path, llama_model_default_params());
  struct llama_context_params settings = llama_context_default_params();
  settings.n_ctx = length;
  settings.n_threads = settings.n_threads_batch = threads;
  return model ? llama_init_from_model(model, settings) : NULL;
}

int count_logits(struct llama_context *context) {
  return llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
}

/* Forgets all from `position` on, reads the tokens, and gives the last one's logits or NULL. */
float *read_tokens(struct llama_context *context, int position, llama_token *tokens, int count) {
  if (!llama_memory_seq_rm(llama_get_memory(context), 0, position, -1) ||
      llama_decode(context, llama_batch_get_one(tokens, count)))
    return NULL;
  return llama_get_logits_ith(context, -1);
}
