# The tests that need no LLVM, and so also run under ThreadSanitizer.
find_package(nlohmann_json 3.11 REQUIRED)

if(TARGET rushlight)
  set(compiler rushlight)
else()
  set(RUSHLIGHT_COMPILER ${PROJECT_SOURCE_DIR}/build/bin/rushlight CACHE FILEPATH
    "A rushlight built from the same sources, to compile the programs of the tests")
  set(compiler ${RUSHLIGHT_COMPILER})
endif()
foreach(name IN ITEMS control counter dice server)
  add_custom_command(OUTPUT ${name}.rush DEPENDS ${compiler} ${name}.mlir
    COMMAND ${compiler} compile ${CMAKE_CURRENT_SOURCE_DIR}/${name}.mlir -o ${name}.rush)
  list(APPEND programs ${CMAKE_CURRENT_BINARY_DIR}/${name}.rush)
endforeach()
set(frozen ${PROJECT_SOURCE_DIR}/test/frozen)
foreach(name IN ITEMS format1)
  add_custom_command(OUTPUT ${name}-migrated.rush DEPENDS ${compiler} ${frozen}/${name}.rush
    COMMAND ${compiler} compile ${frozen}/${name}.rush --cpu=host -o ${name}-migrated.rush)
  list(APPEND programs ${CMAKE_CURRENT_BINARY_DIR}/${name}-migrated.rush)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS *Test.cpp)
rushlight_test_program(rushlight-runtime-tests DeferredDevice.cpp ${sources} ${programs})
# It must see only the public header.
set_source_files_properties(ReleasedApiTest.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(rushlight-runtime-tests
  PRIVATE PROGRAM_FOLDER="${CMAKE_CURRENT_BINARY_DIR}" FROZEN_FOLDER="${frozen}")
target_link_libraries(rushlight-runtime-tests
  PRIVATE rushlight_runtime RushlightFormats nlohmann_json::nlohmann_json)
