rushlight_library(RushlightRanks SOURCES Ranks.cpp LINKS RushlightFormats)

if(RUSHLIGHT_BUILD_MPI)
  find_package(MPI COMPONENTS C)
endif()
if(MPI_C_FOUND)
  add_library(rushlight-mpi MODULE MpiTransport.cpp)
  target_include_directories(rushlight-mpi PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_compile_definitions(rushlight-mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(rushlight-mpi PRIVATE MPI::MPI_C)
  set_target_properties(rushlight-mpi PROPERTIES
    PREFIX "" OUTPUT_NAME mpi LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/rushlight)
endif()
