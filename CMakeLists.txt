cmake_minimum_required(VERSION 3.25)

include(cmake/ChooseCompiler.cmake)
project(Rushlight VERSION 0.1.0 LANGUAGES C CXX)

option(RUSHLIGHT_BUILD_TESTS "Build the unit tests and configure lit" ON)

include(cmake/BuildSettings.cmake)
include(cmake/Libraries.cmake)

add_subdirectory(lib)
add_subdirectory(tools/rushlight)
add_subdirectory(tools/rushlight-opt)
add_subdirectory(bench)
if(RUSHLIGHT_BUILD_TESTS)
  add_subdirectory(test)
endif()
