rushlight_library(RushlightSupport
  SOURCES StoredBlockFormats.cpp DType.cpp Error.cpp Forks.cpp Format.cpp Interning.cpp
          Minifloats.cpp Primitives.cpp Printable.cpp SymInt.cpp SymIntDivision.cpp
          SymIntText.cpp Wording.cpp
  LINKS fmt::fmt Threads::Threads)
