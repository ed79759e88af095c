rushlight_library(RushlightRuntime
  SOURCES HostTensor.cpp Interpreter.cpp KernelLibrary.cpp Memory.cpp PlanText.cpp Program.cpp
          Random.cpp Signature.cpp ThreadCount.cpp ThreadPool.cpp
  LINKS RushlightSupport ${CMAKE_DL_LIBS})

add_subdirectory(Files)
