# It measures the machine that builds it.
find_package(Threads REQUIRED)
add_executable(rushlight-limits Limits.cpp)
target_compile_options(rushlight-limits PRIVATE -O2 -march=native -ffp-contract=fast)
target_link_libraries(rushlight-limits PRIVATE Threads::Threads)

# `cmake --build build --target rushlight-dispatch-bench`, where oneTBB is installed.
find_package(TBB CONFIG QUIET)
if(TBB_FOUND)
  add_executable(rushlight-dispatch-bench EXCLUDE_FROM_ALL Dispatch.cpp)
  target_link_libraries(rushlight-dispatch-bench PRIVATE RushlightRuntime TBB::tbb)
  find_package(OpenMP QUIET COMPONENTS CXX)
  if(OpenMP_CXX_FOUND)
    target_link_libraries(rushlight-dispatch-bench PRIVATE OpenMP::OpenMP_CXX)
  endif()
endif()
