cmake_minimum_required(VERSION 3.25)

include(cmake/ChooseCompiler.cmake)
project(Rushlight VERSION 0.1.0 LANGUAGES C CXX)

option(RUSHLIGHT_BUILD_TESTS "Build the unit tests and configure lit" ON)
option(RUSHLIGHT_BUILD_PYTHON "Build the Python package, for the Python in Python_EXECUTABLE" OFF)

include(cmake/BuildSettings.cmake)
include(cmake/Libraries.cmake)

add_subdirectory(lib)
add_subdirectory(tools/rushlight)
add_subdirectory(tools/rushlight-opt)
if(RUSHLIGHT_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(RUSHLIGHT_BUILD_TESTS)
  add_subdirectory(bench)
  add_subdirectory(test)
endif()
