rushlight_mlir_library(RushlightDriver
  SOURCES Build.cpp CodeCache.cpp Compile.cpp CpuNeeds.cpp Diagnostics.cpp PassFlags.cpp
          Pipeline.cpp
  LINKS RushlightCodegen RushlightFiles RushlightTrace)
