# What a wheel holds beside the Python sources. Its folder `rushlight` is laid out as a prefix is.

target_link_libraries(RushlightCompiler PRIVATE RushlightOmittedTargets)
target_link_options(RushlightCompiler PRIVATE LINKER:--gc-sections)

set_target_properties(rushlight-native rushlight-compiler PROPERTIES
  INSTALL_RPATH $ORIGIN/lib/rushlight)
install(TARGETS rushlight-native rushlight-compiler LIBRARY DESTINATION rushlight)
install(TARGETS rushlight rushlight-opt RUNTIME DESTINATION rushlight/bin)
install(TARGETS RushlightBase RushlightCompiler LIBRARY DESTINATION rushlight/lib/rushlight)
if(TARGET rushlight-mpi)
  install(TARGETS rushlight-mpi LIBRARY DESTINATION rushlight/lib/rushlight)
endif()

if(NOT RUSHLIGHT_RELEASE_WHEEL)
  return()
endif()

target_link_libraries(RushlightCompiler PRIVATE RushlightOlderSystems)
# The shared libgcc has the conversions of halves only from GCC 12 on.
foreach(binary IN ITEMS RushlightBase RushlightCompiler rushlight rushlight-native)
  target_link_libraries(${binary} PRIVATE -lgcc)
endforeach()

# The notices of the Debian packages whose code we link, or whose libraries auditwheel adds.
set(notices ${SKBUILD_METADATA_DIR}/licenses/bundled)
foreach(package IN ITEMS libbz2-1.0 libcli11-dev libfmt9 liblld-22-dev libmlir-22-dev
                         libprotobuf-lite32 libssl3 libzip4 libzstd1 llvm-22-dev nlohmann-json3-dev)
  file(REAL_PATH /usr/share/doc/${package}/copyright notice)
  install(FILES ${notice} DESTINATION ${notices} RENAME ${package}.txt)
endforeach()
file(GLOB notice ${NB_DIR}-*.dist-info/licenses/LICENSE)
install(FILES "${notice}" DESTINATION ${notices} RENAME nanobind.txt)
foreach(name IN ITEMS LICENSE NOTICE)
  file(GLOB notice ${onnx_package}-*.dist-info/licenses/${name})
  install(FILES "${notice}" DESTINATION ${notices} RENAME onnx-${name}.txt)
endforeach()
