# The stand-ins for NVIDIA's driver and cuBLAS. They are built against the real headers, so that
# their signatures are checked, and they are never installed.
# Without the toolkit, those that come with PyTorch will do, once nvidia-cuda-crt is beside them.
get_filename_component(python_folder "${Python_EXECUTABLE}" DIRECTORY)
file(GLOB python_toolkits ${python_folder}/../lib/python3*/site-packages/nvidia/cu1*)
find_path(RUSHLIGHT_CUDA_INCLUDE crt/host_defines.h HINTS ENV CUDA_HOME ENV CUDA_PATH
  PATHS /usr/local/cuda ${python_toolkits} PATH_SUFFIXES include NO_SYSTEM_ENVIRONMENT_PATH
  NO_CMAKE_SYSTEM_PATH DOC "The headers of CUDA 12 or later, for the GPU simulator")
if(NOT EXISTS ${RUSHLIGHT_CUDA_INCLUDE}/cublas_api.h)
  message(STATUS "The CUDA headers were not found, so the GPU simulator is left out")
  return()
endif()

# A warp's lanes run in the host's vectors, so it pays to use the widest.
include(CheckCXXSourceRuns)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"avx512vl\"); }" HOST_HAS_AVX512)
check_cxx_source_runs("int main() { return !__builtin_cpu_supports(\"avx2\"); }" HOST_HAS_AVX2)
if(HOST_HAS_AVX512)
  set(vector_flags -march=x86-64-v4 -mprefer-vector-width=512)
elseif(HOST_HAS_AVX2)
  set(vector_flags -march=x86-64-v3)
endif()

function(stand_in target name version)
  add_library(${target} SHARED ${ARGN})
  rushlight_compile_by_folder(${target})
  target_include_directories(${target} PRIVATE . ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(${target} SYSTEM PUBLIC ${RUSHLIGHT_CUDA_INCLUDE})
  target_compile_options(${target} PRIVATE ${vector_flags} -fwrapv -fno-strict-aliasing
    -ffp-contract=off -fno-math-errno -fno-semantic-interposition -fvisibility-inlines-hidden
    -Wno-unknown-pragmas -Wno-pass-failed)
  target_link_libraries(${target} PRIVATE fmt::fmt Threads::Threads)
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic LINKER:-z,nodelete)
  # Only the versioned name exists, so nothing links to it by accident.
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SUFFIX .so.${version}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/gpu-sim)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS Driver/*.cpp Instructions/*.cpp Machine/*.cpp Ptx/*.cpp)
stand_in(gpu-sim-driver cuda 1 Refusal.cpp ${sources})
target_precompile_headers(gpu-sim-driver PRIVATE ${standard_headers} <cmath> <deque> <random>
  <thread> <cuda.h>)
# PyTorch loads the real libcublas.so.13, so this is version 12, and the driver is too old for 13.
stand_in(gpu-sim-cublas cublas 12 Cublas.cpp)
target_link_libraries(gpu-sim-cublas PRIVATE gpu-sim-driver)

add_custom_target(gpu-sim DEPENDS gpu-sim-driver gpu-sim-cublas)

add_subdirectory(Torch)
