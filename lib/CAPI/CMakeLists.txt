find_package(dlpack REQUIRED)

add_library(rushlight_runtime SHARED Descriptions.cpp Errors.cpp Program.cpp Tensors.cpp)
rushlight_compile_by_folder(rushlight_runtime)
add_library(Rushlight::runtime ALIAS rushlight_runtime)
target_include_directories(rushlight_runtime PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(rushlight_runtime PRIVATE RushlightSession PUBLIC dlpack::dlpack)
# It is never unloaded, as its threads and its handlers for fork may outlast any one user.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
target_link_options(rushlight_runtime PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(rushlight_runtime PROPERTIES
  EXPORT_NAME runtime VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS ${exports}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
