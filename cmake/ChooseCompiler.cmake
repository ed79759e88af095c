# Prefers clang 22 unless the user chose a compiler: with a precompiled header it builds MLIR code
# three times faster than g++.
if(NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  find_program(RUSHLIGHT_CLANG NAMES clang-22)
  find_program(RUSHLIGHT_CLANGXX NAMES clang++-22)
  if(RUSHLIGHT_CLANG AND RUSHLIGHT_CLANGXX)
    set(CMAKE_C_COMPILER ${RUSHLIGHT_CLANG})
    set(CMAKE_CXX_COMPILER ${RUSHLIGHT_CLANGXX})
  endif()
endif()
