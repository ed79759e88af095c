rushlight_library(RushlightRuntime
  SOURCES HostTensor.cpp Memory.cpp Random.cpp Signature.cpp ThreadCount.cpp ThreadPool.cpp
  LINKS RushlightSupport ${CMAKE_DL_LIBS})

add_subdirectory(Files)
