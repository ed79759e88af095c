rushlight_mlir_library(RushlightDriver
  SOURCES Build.cpp CodeCache.cpp Compilation.cpp Compile.cpp CompilerThreads.cpp
          Diagnostics.cpp Emit.cpp Extract.cpp Launches.cpp Optimizer.cpp PassFlags.cpp Pipeline.cpp
  HEADERS RushlightTrace
  LINKS RushlightCodegenCpu RushlightCodegenCuda RushlightExport RushlightFormats RushlightOnnx
        RushlightTrace)
