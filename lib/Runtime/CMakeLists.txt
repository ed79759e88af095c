rushlight_library(RushlightRuntime
  SOURCES Allowance.cpp CpuFeatures.cpp Forks.cpp GuardPages.cpp HostTensor.cpp Interpreter.cpp
          KernelLibrary.cpp LostPages.cpp Memory.cpp PlanText.cpp Program.cpp Random.cpp
          Registers.cpp Signature.cpp StridedTensor.cpp ThreadPool.cpp WatchedFile.cpp
  LINKS RushlightSupport ${CMAKE_DL_LIBS})

add_subdirectory(Files)
