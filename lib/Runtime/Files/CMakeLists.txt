find_package(nlohmann_json 3.11 REQUIRED)
# Debian's CMake package for libzip is unusable without libzip's command-line tools.
find_path(LIBZIP_INCLUDE_DIR zip.h REQUIRED)
find_library(LIBZIP_LIBRARY zip REQUIRED)

rushlight_library(RushlightFiles
  SOURCES Gguf.cpp InputFile.cpp Irpa.cpp Npy.cpp Npz.cpp OutputFiles.cpp Safetensors.cpp
          TensorFile.cpp WeightStore.cpp
  LINKS RushlightRuntime)
target_include_directories(RushlightFiles SYSTEM PRIVATE ${LIBZIP_INCLUDE_DIR})
target_link_libraries(RushlightFiles PRIVATE nlohmann_json::nlohmann_json ${LIBZIP_LIBRARY})
