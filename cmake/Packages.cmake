# What `cmake --install` installs, and the Debian packages that `cpack` makes of each component.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Rushlight)
install(TARGETS rushlight_runtime EXPORT RushlightTargets
  LIBRARY COMPONENT runtime INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/rushlight/rushlight.h
  DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/rushlight COMPONENT runtime)
install(EXPORT RushlightTargets NAMESPACE Rushlight:: DESTINATION ${package_folder} COMPONENT runtime)
write_basic_package_version_file(RushlightConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/RushlightConfig.cmake ${PROJECT_BINARY_DIR}/RushlightConfigVersion.cmake
  DESTINATION ${package_folder} COMPONENT runtime)

# The paths are relative to the file, so that the tree may be moved.
set(pkgconfig_folder ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH includes_from_pkgconfig ${pkgconfig_folder} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/rushlight.pc.in rushlight.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/rushlight.pc
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT runtime)

set(documents ${CMAKE_INSTALL_DATAROOTDIR}/doc)
install(FILES LICENSE DESTINATION ${documents}/librushlight-runtime RENAME copyright COMPONENT runtime)
install(DIRECTORY examples/serve DESTINATION ${documents}/librushlight-runtime/examples
  COMPONENT runtime)

if(RUSHLIGHT_BUILD_COMPILER)
  install(TARGETS rushlight rushlight-opt RUNTIME COMPONENT compiler)
  install(TARGETS RushlightBase RushlightCompiler
    LIBRARY DESTINATION lib/rushlight COMPONENT compiler)
  set_target_properties(rushlight rushlight-opt RushlightBase RushlightCompiler
    PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(FILES LICENSE DESTINATION ${documents}/rushlight RENAME copyright COMPONENT compiler)
  install(DIRECTORY docs/ DESTINATION ${documents}/rushlight COMPONENT compiler)
endif()
if(TARGET rushlight-mpi)
  install(TARGETS rushlight-mpi LIBRARY DESTINATION lib/rushlight COMPONENT mpi)
  set_target_properties(rushlight-mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(FILES LICENSE DESTINATION ${documents}/rushlight-mpi RENAME copyright COMPONENT mpi)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Rushlight project")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_NAME librushlight-runtime)
set(CPACK_DEBIAN_RUNTIME_PACKAGE_RECOMMENDS libdlpack-dev)
set(CPACK_DEBIAN_RUNTIME_DESCRIPTION "The C library that runs compiled programs, and its header.")
set(CPACK_DEBIAN_COMPILER_PACKAGE_NAME rushlight)
set(CPACK_DEBIAN_COMPILER_PACKAGE_SUGGESTS "graphviz, rushlight-mpi")
set(CPACK_DEBIAN_COMPILER_DESCRIPTION "The commands rushlight and rushlight-opt.")
set(CPACK_DEBIAN_MPI_PACKAGE_NAME rushlight-mpi)
set(CPACK_DEBIAN_MPI_PACKAGE_DEPENDS "rushlight (= ${PROJECT_VERSION}), openmpi-bin")
set(CPACK_DEBIAN_MPI_DESCRIPTION "Lets rushlight split a sharded program under mpirun.")
include(CPack)
