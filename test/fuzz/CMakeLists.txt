# Without RUSHLIGHT_BUILD_FUZZERS the sources are still compiled, so that they cannot go stale.
function(rushlight_fuzzer name source library)
  if(RUSHLIGHT_BUILD_FUZZERS)
    add_executable(fuzz-${name} ${source})
    # libFuzzer would put the C++ library before a shared sanitizer, which must come first.
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer -static-libsan)
  else()
    add_library(fuzz-${name} OBJECT ${source})
  endif()
  target_link_libraries(fuzz-${name} PRIVATE ${library})
endfunction()

if(RUSHLIGHT_BUILD_FUZZERS)
  # Unlike -fsanitize=fuzzer-no-link, this need not match the precompiled header.
  set(coverage -fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp,indirect-calls)
  target_compile_options(RushlightFormats PRIVATE ${coverage})
  target_compile_options(RushlightOnnx PRIVATE ${coverage})
  target_compile_options(RushlightOnnxSchema PRIVATE ${coverage})
  target_compile_options(RushlightTorch PRIVATE ${coverage})
endif()

rushlight_fuzzer(text TextFuzzer.cpp RushlightTorch)
rushlight_fuzzer(onnx OnnxFuzzer.cpp RushlightOnnx)
rushlight_fuzzer(rush RushFuzzer.cpp RushlightFormats)
foreach(format IN ITEMS Gguf Irpa Npy Npz Safetensors SafetensorsIndex)
  string(TOLOWER ${format} name)
  rushlight_fuzzer(${name} TensorFuzzer.cpp RushlightFormats)
  target_compile_definitions(fuzz-${name} PRIVATE READ_TENSORS=read${format})
endforeach()
