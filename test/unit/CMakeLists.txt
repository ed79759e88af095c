file(GLOB sources CONFIGURE_DEPENDS *Test.cpp)
rushlight_test_program(rushlight-unit-tests ${sources})
target_include_directories(rushlight-unit-tests PRIVATE ../runtime)
target_link_libraries(rushlight-unit-tests
  PRIVATE RushlightDriver RushlightTool RushlightTorch RushlightRuntime)
