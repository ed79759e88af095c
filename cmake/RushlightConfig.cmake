# Defines the target Rushlight::runtime.
include(CMakeFindDependencyMacro)
find_dependency(dlpack)
include(${CMAKE_CURRENT_LIST_DIR}/RushlightTargets.cmake)
