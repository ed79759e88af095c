rushlight_library(RushlightSupport
  SOURCES DType.cpp Error.cpp Format.cpp Primitives.cpp Printable.cpp SymInt.cpp SymIntDivision.cpp SymIntText.cpp
  LINKS Threads::Threads)
