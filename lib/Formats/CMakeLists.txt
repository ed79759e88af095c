find_package(nlohmann_json 3.11 REQUIRED)
# Debian's CMake package for libzip is unusable without libzip's command-line tools.
find_path(LIBZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(LIBZIP_LIBRARY zip REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB_RECURSE fingerprinted CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/include/*.h ${PROJECT_SOURCE_DIR}/include/*.td
  ${PROJECT_SOURCE_DIR}/lib/*.h ${PROJECT_SOURCE_DIR}/lib/*.cpp)
add_custom_command(OUTPUT Release.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DOUTPUT=Release.cpp
          -DVERSION=${PROJECT_VERSION} -DLLVM_VERSION=${LLVM_PACKAGE_VERSION}
          -P ${PROJECT_SOURCE_DIR}/cmake/WriteRelease.cmake
  DEPENDS ${fingerprinted} ${PROJECT_SOURCE_DIR}/cmake/WriteRelease.cmake)

rushlight_library(RushlightFormats
  SOURCES CacheFolder.cpp DeferredSignals.cpp FileKind.cpp Gguf.cpp InputFile.cpp Irpa.cpp Npy.cpp
          Npz.cpp OpenProgram.cpp OutputFiles.cpp PlanBytes.cpp PrivatePaths.cpp ProgramFile.cpp
          Safetensors.cpp Saving.cpp TensorFile.cpp WeightStore.cpp Release.cpp
  LINKS RushlightRuntime)
target_include_directories(RushlightFormats SYSTEM PRIVATE ${LIBZIP_INCLUDE_DIR})
target_link_libraries(RushlightFormats
  PRIVATE nlohmann_json::nlohmann_json ${LIBZIP_LIBRARY} ZLIB::ZLIB)
