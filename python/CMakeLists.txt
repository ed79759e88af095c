find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(rushlight-python NB_STATIC NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS
  native/Arrays.cpp native/Caller.cpp native/Interruptible.cpp native/Module.cpp)
target_link_libraries(rushlight-python PRIVATE RushlightDriver)
set(package ${CMAKE_CURRENT_BINARY_DIR}/rushlight)
set_target_properties(rushlight-python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  include(Wheel.cmake)
  return()
endif()

# Makes this folder of the build tree work on PYTHONPATH, as if the package were installed.
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS LIST_DIRECTORIES true
  rushlight/*.py rushlight/*.pyi rushlight/py.typed rushlight/_torch)
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  file(RELATIVE_PATH target ${package} ${source})
  file(CREATE_LINK ${target} ${package}/${name} SYMBOLIC)
endforeach()
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/rushlight.dist-info)
file(WRITE ${metadata}/METADATA
  "Metadata-Version: 2.1\nName: rushlight\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt
  "[torch_dynamo_backends]\nrushlight = rushlight._torch.backend:compile_graph\n")
