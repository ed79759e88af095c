# The two shared libraries behind the commands and the Python package.
find_package(nlohmann_json 3.11 REQUIRED)

# All that runs a program, whose state must exist once in a process. Linked first, it keeps the
# static libraries that it holds out of its users.
add_library(RushlightBase SHARED $<TARGET_OBJECTS:RushlightSupport>
  $<TARGET_OBJECTS:RushlightRuntime> $<TARGET_OBJECTS:RushlightFormats>
  $<TARGET_OBJECTS:RushlightSession> $<TARGET_OBJECTS:RushlightRanks>)
target_link_libraries(RushlightBase PRIVATE RushlightRanks RushlightSession PUBLIC fmt::fmt)
target_include_directories(RushlightBase PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_options(RushlightBase PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(RushlightBase PROPERTIES OUTPUT_NAME rushlight-base)

add_library(RushlightCompiler SHARED CompilerLibrary.cpp)
target_link_libraries(RushlightCompiler
  PUBLIC RushlightBase nlohmann_json::nlohmann_json PRIVATE RushlightInspect)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
target_link_options(RushlightCompiler PRIVATE LINKER:--version-script=${exports} LINKER:-z,defs)
set_target_properties(RushlightCompiler PROPERTIES
  OUTPUT_NAME rushlight-compiler LINK_DEPENDS ${exports})

set_target_properties(RushlightBase RushlightCompiler PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/rushlight INSTALL_RPATH $ORIGIN)

# Only the release wheel links it.
add_library(RushlightOlderSystems OBJECT OlderSystems.cpp)
