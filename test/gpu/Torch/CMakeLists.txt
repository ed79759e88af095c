# It shares structures with PyTorch, so it needs the runtime's headers, of the same version.
if(EXISTS ${RUSHLIGHT_CUDA_INCLUDE}/cuda_runtime_api.h)
  file(STRINGS ${RUSHLIGHT_CUDA_INCLUDE}/cuda_runtime_api.h is_13 REGEX "define CUDART_VERSION +13")
endif()
if(NOT is_13)
  return()
endif()
add_library(gpu-sim-torch MODULE Runtime.cpp)
target_include_directories(gpu-sim-torch SYSTEM PRIVATE ${RUSHLIGHT_CUDA_INCLUDE})
target_link_libraries(gpu-sim-torch PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(gpu-sim-torch PROPERTIES OUTPUT_NAME torch-runtime
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/gpu-sim)
add_dependencies(gpu-sim gpu-sim-torch)
