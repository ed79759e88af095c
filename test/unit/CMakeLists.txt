find_package(GTest REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *Test.cpp)
add_executable(rushlight-unit-tests ${sources})
target_link_libraries(rushlight-unit-tests
  PRIVATE RushlightDriver RushlightTool RushlightTorch RushlightRuntime GTest::gtest_main)
