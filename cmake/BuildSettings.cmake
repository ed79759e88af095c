set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# A copy of a build folder then uses its own libraries.
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# NDEBUG matches the packaged LLVM. RUSHLIGHT_ASSERT checks our own invariants in every build.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
                    -Wno-sign-compare)

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  add_link_options(-fuse-ld=lld)
  # Lets ccache reuse objects that were built on a precompiled header.
  add_compile_options("SHELL:-Xclang -fno-pch-timestamp")
endif()

if(RUSHLIGHT_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG -fno-omit-frame-pointer")
  add_compile_options(-fsanitize=${RUSHLIGHT_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${RUSHLIGHT_SANITIZE})
  # Python must load the sanitizer before our extensions, and its child processes inherit that.
  if(RUSHLIGHT_SANITIZE MATCHES address AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    # -frtlib-add-rpath misses the folder that Debian keeps it in.
    execute_process(
      COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so
      OUTPUT_VARIABLE sanitizer_library OUTPUT_STRIP_TRAILING_WHITESPACE)
    cmake_path(GET sanitizer_library PARENT_PATH sanitizer_folder)
    add_link_options(-shared-libsan -frtlib-add-rpath)
    if(sanitizer_folder)
      add_link_options(LINKER:-rpath,${sanitizer_folder})
    endif()
  endif()
endif()

find_program(RUSHLIGHT_CCACHE ccache)
if(RUSHLIGHT_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      ${RUSHLIGHT_CCACHE})
endif()
