# The tests that need no LLVM, and so also run under ThreadSanitizer.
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

file(GLOB sources CONFIGURE_DEPENDS *Test.cpp)
add_executable(rushlight-runtime-tests DeferredDevice.cpp ${sources} ${programs})
target_compile_definitions(rushlight-runtime-tests
  PRIVATE PROGRAM_FOLDER="${CMAKE_CURRENT_BINARY_DIR}"
          OLD_PROGRAM="${PROJECT_SOURCE_DIR}/test/python/data/version1.rush")
target_link_libraries(rushlight-runtime-tests
  PRIVATE rushlight_runtime RushlightFormats GTest::gtest_main)
