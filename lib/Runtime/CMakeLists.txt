rushlight_library(RushlightRuntime
  SOURCES
    HostTensor.cpp Interpreter.cpp LostPages.cpp Memory.cpp Overlap.cpp PlanText.cpp Program.cpp
    Random.cpp Recycling.cpp Registers.cpp Sharing.cpp Signature.cpp StridedTensor.cpp
    WatchedFile.cpp
    Cpu/Affinity.cpp Cpu/Allowance.cpp Cpu/CpuFeatures.cpp Cpu/GuardPages.cpp Cpu/KernelLibrary.cpp
    Cpu/Launcher.cpp Cpu/ThreadPool.cpp
  LINKS RushlightSupport ${CMAKE_DL_LIBS})
