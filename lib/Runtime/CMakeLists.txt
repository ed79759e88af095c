rushlight_library(RushlightRuntime
  SOURCES
    Device.cpp HostTensor.cpp Interpreter.cpp LostPages.cpp Memory.cpp Overlap.cpp PlanText.cpp
    Program.cpp Random.cpp Registers.cpp Signature.cpp StridedTensor.cpp WatchedFile.cpp
    Cpu/Affinity.cpp Cpu/Allowance.cpp Cpu/ConstantMemory.cpp Cpu/CpuDevice.cpp Cpu/CpuFeatures.cpp
    Cpu/CpuStream.cpp Cpu/GuardPages.cpp Cpu/KernelLibrary.cpp Cpu/Launcher.cpp Cpu/Recycling.cpp
    Cpu/Sharing.cpp Cpu/ThreadPool.cpp
    Cuda/Configuration.cpp Cuda/Context.cpp Cuda/Cublas.cpp Cuda/CudaDevice.cpp Cuda/CudaStream.cpp
    Cuda/Driver.cpp Cuda/Gpu.cpp Cuda/Graphs.cpp Cuda/MemoryPool.cpp Cuda/Module.cpp
  LINKS RushlightSupport ${CMAKE_DL_LIBS})
