# Finds the dependencies and defines the functions that declare our own libraries.

find_package(fmt 9 REQUIRED)
find_package(Threads REQUIRED)

set(standard_headers <algorithm> <atomic> <filesystem> <functional> <map> <memory> <mutex> <optional>
  <set> <span> <stdexcept> <string> <unordered_map> <variant> <vector> <fmt/format.h>)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
add_library(RushlightStandardHeaders OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(RushlightStandardHeaders PRIVATE fmt::fmt Threads::Threads)
target_precompile_headers(RushlightStandardHeaders PRIVATE ${standard_headers})

# Most of the time for a file goes to the templates of its headers, so up to ten files of a folder are
# compiled as one. Their private names must differ. A file that takes names from LLVM, or a whole
# namespace from MLIR, stays alone, as those would clash with the names of its neighbours.
function(rushlight_compile_by_folder target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source)
    if(EXISTS ${source})
      file(STRINGS ${source} borrowed REGEX "^using (namespace mlir|namespace llvm|llvm::Value)")
    endif()
    if(NOT EXISTS ${source} OR borrowed)
      continue()
    endif()
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    list(LENGTH files_in_${folder} count)
    list(APPEND files_in_${folder} ${source})
    math(EXPR part "${count} / 10")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder}${part})
  endforeach()
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${RUSHLIGHT_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
endfunction()

# A library that sees no LLVM or MLIR header, so it cannot come to depend on them. HEADERS is the
# target whose precompiled header it uses, unless it has its own, of the headers in PRECOMPILE.
function(rushlight_library name)
  cmake_parse_arguments(ARG "" "HEADERS" "SOURCES;LINKS;PRECOMPILE" ${ARGN})
  if(NOT ARG_HEADERS)
    set(ARG_HEADERS RushlightStandardHeaders)
  endif()
  add_library(${name} STATIC ${ARG_SOURCES})
  rushlight_compile_by_folder(${name})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE .)
  target_link_libraries(${name} PUBLIC ${ARG_LINKS})
  if(ARG_PRECOMPILE)
    target_precompile_headers(${name} PRIVATE ${ARG_PRECOMPILE})
  else()
    target_precompile_headers(${name} REUSE_FROM ${ARG_HEADERS})
  endif()
endfunction()

# A program of GoogleTest cases. Optimising those would take far longer than running them.
function(rushlight_test_program name)
  add_executable(${name} ${ARGN})
  rushlight_compile_by_folder(${name})
  target_link_libraries(${name} PRIVATE GTest::gtest_main fmt::fmt)
  target_compile_options(${name} PRIVATE -O0)
  target_precompile_headers(${name} PRIVATE ${standard_headers} <gtest/gtest.h>)
endfunction()

if(NOT RUSHLIGHT_BUILD_COMPILER)
  return()
endif()

find_package(MLIR 22.1 CONFIG HINTS /usr/lib/llvm-22 $ENV{CONDA_PREFIX})
if(NOT MLIR_FOUND)
  file(READ ${PROJECT_SOURCE_DIR}/scripts/setup.sh setup)
  string(REGEX MATCH "build_packages=\\(([^)]*)" packages "${setup}")
  string(REGEX REPLACE "[ \n]+" " " packages "${CMAKE_MATCH_1}")
  message(FATAL_ERROR "MLIR 22.1 was not found. On Debian, install all that the build needs with\n"
    "  sudo apt-get install${packages}\n"
    "Elsewhere, run this in a checkout of Rushlight:\n"
    "  conda env create --file environment.yml && conda activate rushlight\n")
endif()

include(cmake/OnnxSchema.cmake)

add_library(RushlightMLIR INTERFACE)
target_include_directories(RushlightMLIR INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_include_directories(RushlightMLIR SYSTEM INTERFACE
  ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/include)
# A wheel brings its own LLVM. Every other build uses the system's, which is far quicker to link.
if(SKBUILD)
  include(cmake/StaticLLVM.cmake)
  target_link_libraries(RushlightMLIR INTERFACE RushlightStaticLLVM fmt::fmt)
else()
  target_link_libraries(RushlightMLIR INTERFACE MLIR LLVM fmt::fmt)
endif()

set(mlir_headers
  <mlir/Dialect/Arith/IR/Arith.h>
  <mlir/Dialect/Func/IR/FuncOps.h>
  <mlir/IR/Builders.h>
  <mlir/IR/BuiltinOps.h>
  <mlir/IR/DialectImplementation.h>
  <mlir/IR/PatternMatch.h>
  <mlir/Pass/Pass.h>
  <mlir/Pass/PassManager.h>
  <llvm/ADT/TypeSwitch.h>
  <fmt/format.h>)
add_library(RushlightPrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(RushlightPrecompiled PRIVATE RushlightMLIR)
target_precompile_headers(RushlightPrecompiled PRIVATE ${mlir_headers})

# A library built on MLIR, with the shared precompiled header. A large one repays a header of its
# own, which also has those in PRECOMPILE, and which the libraries above it name as their HEADERS.
function(rushlight_mlir_library name)
  cmake_parse_arguments(ARG "" "HEADERS" "SOURCES;LINKS;DEPENDS;PRECOMPILE" ${ARGN})
  if(NOT ARG_HEADERS)
    set(ARG_HEADERS RushlightPrecompiled)
  endif()
  if(ARG_PRECOMPILE)
    list(PREPEND ARG_PRECOMPILE ${mlir_headers})
  endif()
  rushlight_library(${name} SOURCES ${ARG_SOURCES} LINKS RushlightMLIR ${ARG_LINKS}
    HEADERS ${ARG_HEADERS} PRECOMPILE ${ARG_PRECOMPILE})
  if(ARG_DEPENDS)
    add_dependencies(${name} ${ARG_DEPENDS})
  endif()
endfunction()

# Runs mlir-tblgen on include/rushlight/<source>, once for each "<output> <flags...>" string. The
# outputs go beside the source's mirror in the build tree.
function(rushlight_tablegen target source)
  cmake_path(GET source PARENT_PATH folder)
  set(destination ${PROJECT_BINARY_DIR}/include/rushlight/${folder})
  file(MAKE_DIRECTORY ${destination})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  foreach(job IN LISTS ARGN)
    separate_arguments(job)
    list(POP_FRONT job output)
    add_custom_command(OUTPUT ${destination}/${output}
      COMMAND ${LLVM_TOOLS_BINARY_DIR}/mlir-tblgen ${job} ${includes}
              -I${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/include/rushlight/${source}
              --write-if-changed -o ${destination}/${output} -d ${destination}/${output}.d
      DEPENDS ${PROJECT_SOURCE_DIR}/include/rushlight/${source}
      DEPFILE ${destination}/${output}.d)
    list(APPEND outputs ${destination}/${output})
  endforeach()
  add_custom_target(${target} DEPENDS ${outputs})
endfunction()
