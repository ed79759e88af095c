rushlight_mlir_library(RushlightCodegen
  SOURCES Common/Arithmetic.cpp Common/BodyEvaluator.cpp Common/BuildPlan.cpp
          Common/CodeBuilder.cpp Common/Elementary.cpp
          Common/MemoryAccess.cpp
  LINKS RushlightCore RushlightRuntime)

add_subdirectory(Cpu)
