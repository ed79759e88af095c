# It shares structures with PyTorch, so it needs the runtime's headers too.
if(NOT EXISTS ${RUSHLIGHT_CUDA_INCLUDE}/cuda_runtime_api.h)
  return()
endif()
add_library(gpu-sim-torch MODULE Runtime.cpp)
target_include_directories(gpu-sim-torch SYSTEM PRIVATE ${RUSHLIGHT_CUDA_INCLUDE})
target_link_libraries(gpu-sim-torch PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(gpu-sim-torch PROPERTIES OUTPUT_NAME torch-runtime
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/gpu-sim)
add_dependencies(gpu-sim gpu-sim-torch)
