# The CUDA device, on the stand-ins for the driver and cuBLAS.
find_package(nlohmann_json 3.11 REQUIRED)

foreach(name IN ITEMS control counter dice server)
  set(source ${CMAKE_CURRENT_SOURCE_DIR}/../${name}.mlir)
  add_custom_command(OUTPUT ${name}.rush DEPENDS rushlight ${source}
    COMMAND rushlight compile ${source} --gpu=sm_80 -o ${name}.rush)
  list(APPEND programs ${CMAKE_CURRENT_BINARY_DIR}/${name}.rush)
endforeach()

rushlight_test_program(rushlight-cuda-tests
  ApiTest.cpp Declarations.cpp LaunchTest.cpp MemoryTest.cpp ProgramTest.cpp Simulated.cpp
  ${programs})
target_compile_definitions(rushlight-cuda-tests PRIVATE
  PROGRAM_FOLDER="${CMAKE_CURRENT_BINARY_DIR}" CUBLAS_FILE="$<TARGET_FILE:gpu-sim-cublas>")
target_link_libraries(rushlight-cuda-tests
  PRIVATE rushlight_runtime RushlightFormats gpu-sim-driver nlohmann_json::nlohmann_json)
add_dependencies(rushlight-cuda-tests gpu-sim)
