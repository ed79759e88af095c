find_package(GTest REQUIRED)
add_subdirectory(gpu)
add_subdirectory(runtime)
if(NOT RUSHLIGHT_BUILD_COMPILER)
  return()
endif()
if(TARGET gpu-sim)
  add_subdirectory(runtime/Cuda)
endif()
add_subdirectory(unit)
add_subdirectory(fuzz)
# test_arm.py builds it for AArch64. This is for the linter.
add_library(arm-runner OBJECT arm/Runner.cpp)
target_link_libraries(arm-runner PRIVATE RushlightFormats)

find_program(RUSHLIGHT_LIT lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
add_custom_target(check-lit
  COMMAND ${RUSHLIGHT_LIT} --succinct --verbose ${CMAKE_CURRENT_BINARY_DIR}
  DEPENDS rushlight-opt
  USES_TERMINAL)
