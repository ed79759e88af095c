add_executable(rushlight-opt Main.cpp)
target_link_libraries(rushlight-opt PRIVATE RushlightDriver)
