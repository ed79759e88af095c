rushlight_library(RushlightRuntime
  SOURCES
    Device.cpp HostTensor.cpp Interpreter.cpp LostPages.cpp Memory.cpp Overlap.cpp PlanText.cpp
    Program.cpp Random.cpp Registers.cpp Signature.cpp StridedTensor.cpp WatchedFile.cpp
    Cpu/Affinity.cpp Cpu/Allowance.cpp Cpu/ConstantMemory.cpp Cpu/CpuDevice.cpp Cpu/CpuFeatures.cpp
    Cpu/CpuStream.cpp Cpu/GuardPages.cpp Cpu/KernelLibrary.cpp Cpu/Launcher.cpp Cpu/Recycling.cpp
    Cpu/Sharing.cpp Cpu/ThreadPool.cpp
  LINKS RushlightSupport ${CMAKE_DL_LIBS})
