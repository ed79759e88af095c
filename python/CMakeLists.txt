find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
set(package ${CMAKE_CURRENT_BINARY_DIR}/rushlight)

# A wheel serves every Python from 3.11 on. For that it leaves the part of nanobind that differs
# between them to the package nanobind-backend. A build for one Python needs no such package.
if(SKBUILD)
  set(binding BACKEND_MODULE nanobind_backend)
else()
  set(binding NB_STATIC)
endif()

function(rushlight_extension name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINKS" ${ARGN})
  nanobind_add_module(rushlight-${name} ${binding} NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS
    NB_DOMAIN rushlight ${ARG_SOURCES})
  rushlight_compile_by_folder(rushlight-${name})
  target_link_libraries(rushlight-${name} PRIVATE RushlightBase ${ARG_LINKS})
  set_target_properties(rushlight-${name} PROPERTIES
    OUTPUT_NAME _${name} LIBRARY_OUTPUT_DIRECTORY ${package})
endfunction()

rushlight_extension(native SOURCES native/Arrays.cpp native/Caller.cpp native/Errors.cpp
  native/Module.cpp native/Threads.cpp native/Saving.cpp native/Logits.cpp native/Sampler.cpp
  native/LaunchWatcher.cpp native/Converting.cpp native/DeviceArray.cpp native/GpuCall.cpp)
# These let its loops over floats become vectors.
set_source_files_properties(native/Logits.cpp PROPERTIES
  COMPILE_OPTIONS "-fopenmp-simd;-fno-trapping-math")
rushlight_extension(compiler
  SOURCES native/Compiler.cpp native/Debugging.cpp native/Interruptible.cpp LINKS RushlightCompiler)

if(SKBUILD)
  include(Wheel.cmake)
  return()
endif()

# Makes this folder of the build tree work on PYTHONPATH, as if the package were installed.
file(MAKE_DIRECTORY ${package}/lib)
file(CREATE_LINK ../../../lib/rushlight ${package}/lib/rushlight SYMBOLIC)
file(GLOB sources CONFIGURE_DEPENDS LIST_DIRECTORIES true
  rushlight/*.py rushlight/*.pyi rushlight/py.typed rushlight/_torch rushlight/llm)
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  file(RELATIVE_PATH target ${package} ${source})
  file(CREATE_LINK ${target} ${package}/${name} SYMBOLIC)
endforeach()
# The command hands `generate` and the like to this Python.
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/interpreter.txt "${Python_EXECUTABLE}\n")
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/rushlight.dist-info)
file(WRITE ${metadata}/METADATA
  "Metadata-Version: 2.1\nName: rushlight\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt
  "[torch_dynamo_backends]\nrushlight = rushlight._torch.backend:compile_graph\n")
