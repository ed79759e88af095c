rushlight_library(RushlightRuntime
  SOURCES Affinity.cpp Allowance.cpp CpuFeatures.cpp GuardPages.cpp HostTensor.cpp Interpreter.cpp
          KernelLibrary.cpp Launcher.cpp LostPages.cpp Memory.cpp Overlap.cpp PlanText.cpp
          Program.cpp Random.cpp Recycling.cpp Registers.cpp Sharing.cpp Signature.cpp
          StridedTensor.cpp ThreadPool.cpp WatchedFile.cpp
  LINKS RushlightSupport ${CMAKE_DL_LIBS})

add_subdirectory(Files)
