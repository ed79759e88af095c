find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

# All of the command that needs no compiler, so that unit tests can reach it.
rushlight_library(RushlightTool
  SOURCES Benchmark.cpp CommandLine.cpp Comparison.cpp Console.cpp Elements.cpp ExportedProgram.cpp
          Inputs.cpp Installation.cpp LoadingProgress.cpp Outputs.cpp PythonCommands.cpp
          Sessions.cpp ValueSyntax.cpp
  LINKS RushlightSession)
target_include_directories(RushlightTool PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(RushlightTool PRIVATE CLI11::CLI11 PUBLIC nlohmann_json::nlohmann_json)
target_compile_definitions(RushlightTool PRIVATE RUSHLIGHT_VERSION="${PROJECT_VERSION}")

add_executable(rushlight Commands.cpp CompileCommand.cpp Invocation.cpp KeptValues.cpp Main.cpp)
rushlight_compile_by_folder(rushlight)
target_link_libraries(rushlight PRIVATE RushlightBase RushlightTool RushlightReports)
set_target_properties(rushlight PROPERTIES INSTALL_RPATH $ORIGIN/../lib/rushlight)
# It loads the compiler only when it has something to compile.
add_dependencies(rushlight RushlightCompiler)
