rushlight_library(RushlightRanks SOURCES Ranks.cpp LINKS RushlightFormats)

if(RUSHLIGHT_BUILD_MPI)
  find_package(MPI COMPONENTS C)
endif()
if(MPI_C_FOUND)
  add_library(rushlight-mpi MODULE MpiTransport.cpp)
  target_include_directories(rushlight-mpi PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(rushlight-mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  if(RUSHLIGHT_RELEASE_WHEEL)
    # Such a wheel may link only the libraries that it holds, and MPI must be that of the machine's
    # mpirun. So it is opened by the name that it has from Open MPI 3 to 5.
    target_include_directories(rushlight-mpi SYSTEM PRIVATE ${MPI_C_INCLUDE_DIRS})
    set_source_files_properties(Ranks.cpp PROPERTIES
      COMPILE_DEFINITIONS RUSHLIGHT_OPEN_MPI="libmpi.so.40")
  else()
    target_link_libraries(rushlight-mpi PRIVATE MPI::MPI_C)
  endif()
  set_target_properties(rushlight-mpi PROPERTIES
    PREFIX "" OUTPUT_NAME mpi LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/rushlight)
endif()
