add_executable(rushlight-opt Main.cpp Registration.cpp)
target_link_libraries(rushlight-opt PRIVATE RushlightTorch RushlightTrace)
