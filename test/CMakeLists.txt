add_subdirectory(unit)

find_program(RUSHLIGHT_LIT lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
add_custom_target(check-lit
  COMMAND ${RUSHLIGHT_LIT} --succinct --verbose ${CMAKE_CURRENT_BINARY_DIR}
  DEPENDS rushlight-opt
  USES_TERMINAL)
