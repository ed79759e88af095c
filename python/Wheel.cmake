# What a wheel holds beside the Python sources: the extensions, the commands, and every library that
# they load except those of the base system.

set(binaries rushlight-native rushlight-compiler rushlight rushlight-opt)
foreach(binary IN LISTS binaries ITEMS rushlight-base)
  # Unlike a RUNPATH, an RPATH also serves the bundled libraries, and outranks LD_LIBRARY_PATH.
  target_link_options(${binary} PRIVATE LINKER:--disable-new-dtags)
endforeach()
set_target_properties(rushlight-native rushlight-compiler PROPERTIES INSTALL_RPATH $ORIGIN/lib)
set_target_properties(rushlight rushlight-opt PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS ${binaries} LIBRARY DESTINATION rushlight RUNTIME DESTINATION rushlight/bin)
# MPI is not bundled, as it must be that of the machine's mpirun.
if(TARGET rushlight-mpi)
  set_target_properties(rushlight-mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS rushlight-mpi LIBRARY DESTINATION rushlight/lib/rushlight)
endif()

# The loader shares libraries by name. Under its own name, a bundled libcrypto would also be given to
# Python's ssl module, and another package's LLVM to us.
find_program(RUSHLIGHT_PATCHELF patchelf REQUIRED)
install(CODE "set(patchelf \"${RUSHLIGHT_PATCHELF}\")")
install(CODE [[
  file(GET_RUNTIME_DEPENDENCIES
    MODULES $<TARGET_FILE:rushlight-compiler>
    PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|z)\\.so"
    RESOLVED_DEPENDENCIES_VAR libraries
    CONFLICTING_DEPENDENCIES_PREFIX ambiguous)
  foreach(name IN LISTS ambiguous_FILENAMES)
    list(GET ambiguous_${name} 0 library)
    list(APPEND libraries ${library})
  endforeach()

  set(package ${CMAKE_INSTALL_PREFIX}/rushlight)
  file(MAKE_DIRECTORY ${package}/lib)
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    string(REPLACE ".so" "-rushlight.so" own_name ${name})
    file(COPY_FILE ${library} ${package}/lib/${own_name})
    execute_process(COMMAND ${patchelf} --set-soname ${own_name} ${package}/lib/${own_name}
      COMMAND_ERROR_IS_FATAL ANY)
    # On Debian, the package that a library came from has its licence.
    execute_process(COMMAND dpkg-query --search "*/${name}" OUTPUT_VARIABLE owner ERROR_QUIET)
    string(REGEX MATCH "^[^:,]+" owner "${owner}")
    if(EXISTS /usr/share/doc/${owner}/copyright)
      file(COPY_FILE /usr/share/doc/${owner}/copyright ${package}/lib/${owner}.copyright)
    endif()
    list(APPEND renamings --replace-needed ${name} ${own_name})
  endforeach()
  file(GLOB binaries ${package}/*.so ${package}/bin/* ${package}/lib/*.so*)
  foreach(binary IN LISTS binaries)
    execute_process(COMMAND ${patchelf} ${renamings} ${binary} COMMAND_ERROR_IS_FATAL ANY)
  endforeach()
]])
