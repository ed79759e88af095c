# Defines RushlightOnnxSchema: the classes that protoc makes of ONNX's own schema.
#
# Debian's libonnx-dev is years behind the files that people have, so the schema comes from the
# Python package `onnx`. Nothing else of that package is used.

set(RUSHLIGHT_ONNX_PACKAGE "" CACHE PATH "The folder of the Python package onnx, if it is not found")
set(least_onnx_version 1.24)

function(rushlight_find_onnx_package result)
  set(cache $ENV{XDG_CACHE_HOME})
  if(NOT cache)
    set(cache $ENV{HOME}/.cache)
  endif()
  # The two in the cache are those that scripts/setup.sh makes.
  foreach(python IN ITEMS ${Python_EXECUTABLE} ${cache}/rushlight/oracle/bin/python
                          ${cache}/rushlight/tools/bin/python python3)
    execute_process(COMMAND ${python} -c "if True:
      import importlib.metadata
      package = importlib.metadata.distribution('onnx')
      print(package.version, package.locate_file('onnx'), sep=';', end='')"
      OUTPUT_VARIABLE found ERROR_QUIET)
    list(POP_FRONT found version folder)
    if("${version}" VERSION_GREATER_EQUAL least_onnx_version)
      set(${result} ${folder} PARENT_SCOPE)
      return()
    endif()
  endforeach()
  message(FATAL_ERROR "ONNX's schema was not found. scripts/quickstart installs it, as does\n"
    "  python3 -m pip install --no-deps 'onnx>=${least_onnx_version}'\n")
endfunction()

set(onnx_package ${RUSHLIGHT_ONNX_PACKAGE})
if(NOT onnx_package)
  rushlight_find_onnx_package(onnx_package)
endif()

# Only protobuf's own package file knows of Abseil, which its later releases need. Debian has none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()

# The copy outlasts the temporary environment in which pip builds.
set(schema_folder ${PROJECT_BINARY_DIR}/onnx)
file(MAKE_DIRECTORY ${schema_folder})
file(COPY_FILE ${onnx_package}/onnx-ml.proto ${schema_folder}/onnx-ml.proto ONLY_IF_DIFFERENT)
add_custom_command(OUTPUT ${schema_folder}/onnx-ml.pb.cc ${schema_folder}/onnx-ml.pb.h
  COMMAND protobuf::protoc --cpp_out=lite:. onnx-ml.proto
  WORKING_DIRECTORY ${schema_folder}
  DEPENDS ${schema_folder}/onnx-ml.proto)

add_library(RushlightOnnxSchema STATIC ${schema_folder}/onnx-ml.pb.cc)
target_include_directories(RushlightOnnxSchema SYSTEM PUBLIC ${schema_folder})
# Debian's static protobuf is not position-independent, so a wheel bundles the shared one.
target_link_libraries(RushlightOnnxSchema PUBLIC protobuf::libprotobuf-lite)
target_compile_options(RushlightOnnxSchema PRIVATE -O1 -w)
