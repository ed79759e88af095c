rushlight_mlir_library(RushlightDriver
  SOURCES Build.cpp CodeCache.cpp Compilation.cpp Compile.cpp CpuNeeds.cpp Diagnostics.cpp Emit.cpp PassFlags.cpp
          Pipeline.cpp
  LINKS RushlightCodegen RushlightExport RushlightFiles RushlightTrace)
