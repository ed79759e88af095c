add_executable(rushlight-opt Main.cpp)
target_link_libraries(rushlight-opt PRIVATE RushlightCompiler)
set_target_properties(rushlight-opt PROPERTIES INSTALL_RPATH $ORIGIN/../lib/rushlight)
