rushlight_mlir_library(RushlightDriver
  SOURCES Build.cpp CodeCache.cpp Compilation.cpp Compile.cpp CompilerThreads.cpp CpuNeeds.cpp
          Diagnostics.cpp PrivatePaths.cpp
          Drawing.cpp Emit.cpp Extract.cpp Inspect.cpp Launches.cpp PassFlags.cpp Pipeline.cpp
  LINKS RushlightCodegenCpu RushlightExport RushlightFormats RushlightTrace)
