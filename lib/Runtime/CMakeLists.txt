rushlight_library(RushlightRuntime
  SOURCES HostTensor.cpp Memory.cpp
  LINKS RushlightSupport ${CMAKE_DL_LIBS})
