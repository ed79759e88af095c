// Some of CUB's algorithms, for test_simulator_threads.py.
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_scan.cuh>

extern "C" __global__ void sortAndScan(float (*keys)[4], long long *sums) {
  using Sort = cub::BlockRadixSort<float, 128, 4>;
  using Scan = cub::BlockScan<long long, 128, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Sort::TempStorage sortStorage;
  __shared__ Scan::TempStorage scanStorage;
  float own[4];
  memcpy(own, keys[threadIdx.x], sizeof(own));
  Sort(sortStorage).Sort(own);
  memcpy(keys[threadIdx.x], own, sizeof(own));
  Scan(scanStorage).InclusiveSum(sums[threadIdx.x], sums[threadIdx.x]);
}
