rushlight_mlir_library(RushlightCodegen
  SOURCES Common/Arithmetic.cpp Common/BodyEvaluator.cpp Common/BuildPlan.cpp
          Common/AttentionAxes.cpp Common/SoftmaxSteps.cpp
          Common/CodeBuilder.cpp Common/LLVMTools.cpp Common/LowerToLLVM.cpp
          Common/MemoryAccess.cpp
          Common/Minifloats.cpp Common/SweepPlan.cpp Common/Elementary/Phasor.cpp
          Common/Elementary/Elementary.cpp Common/Elementary/Exponential.cpp
          Common/Elementary/Term.cpp Common/Elementary/Trigonometric.cpp
          Common/Rewrite/CodeLayout.cpp Common/Rewrite/PanelLayout.cpp Common/Rewrite/Phases.cpp
          Common/Rewrite/QuantizedPacker.cpp
  HEADERS RushlightCore
  LINKS RushlightCore RushlightRuntime)
target_include_directories(RushlightCodegen PRIVATE .)

add_subdirectory(Cpu)
add_subdirectory(Cuda)
