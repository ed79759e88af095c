// Kernels in which threads part and meet. test_simulator_threads.py knows what each should give.
#include <cuda_pipeline_primitives.h>

#define KERNEL extern "C" __global__ void

constexpr unsigned warp = ~0U;

KERNEL shuffles(const int *in, int (*out)[64]) {
  int i = threadIdx.x, x = in[i];
  out[0][i] = __shfl_sync(warp, x, i * 7);
  out[1][i] = __shfl_sync(warp, x, 3, 8);
  out[2][i] = __shfl_up_sync(warp, x, 3, 16);
  out[3][i] = __shfl_down_sync(warp, x, 5, 8);
  out[4][i] = __shfl_xor_sync(warp, x, 21);
  out[5][i] = __ballot_sync(warp, x & 1);
  out[6][i] = __all_sync(warp, i != 40) + 2 * __any_sync(warp, i == 40) + 4 * __uni_sync(warp, i < 8);
  out[7][i] = __reduce_add_sync(warp, x);
  out[8][i] = __reduce_min_sync(0xffffU << (i & 16), x);
  out[9][i] = __reduce_max_sync(warp, unsigned(x));
  out[10][i] = __match_any_sync(warp, x & 3);
  out[11][i] = __syncthreads_count(x > 0) + 100 * __syncthreads_and(i) + 200 * __syncthreads_or(i);
}

struct Walk {
  long long value;
  int steps;
};

__device__ __noinline__ Walk step(Walk walk) {
  return {walk.value & 1 ? 3 * walk.value + 1 : walk.value / 2, walk.steps + 1};
}

// Lanes leave the loop one by one, and must all be together again after it.
KERNEL collatz(int *steps, unsigned *active) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  Walk walk = {i + 1, 0};
  while (walk.value != 1) {
    walk = step(walk);
    if (walk.value > 1000)
      break;
  }
  active[i] = __activemask();
  steps[i] = walk.steps;
}

__constant__ int primes[] = {2, 3, 5, 7, 11};
__device__ int spare = 13;
__device__ int *sparePointer = &spare;

__device__ __noinline__ int follow(const int *generic) { return *generic; }

struct Options {
  char flag;
  int table[5];
};

KERNEL spaces(const __grid_constant__ Options options, int *out) {
  __shared__ int shared[32];
  int i = threadIdx.x, local[8];
  for (int k = 0; k < 8; ++k)
    local[k] = 100 * i + k;
  shared[31 - i] = i;
  __syncwarp();
  const int *pointers[] = {shared + i, local + i % 8, primes + i % 5, sparePointer,
                           options.table + i % 5};
  out[i] = follow(pointers[i / 2 % 5]) + options.flag;
}

KERNEL atomics(const int *in, int *bins, float *total, unsigned long long *product) {
  __shared__ int own[8];
  int x = in[blockIdx.x * blockDim.x + threadIdx.x];
  if (threadIdx.x < 8)
    own[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&own[x & 7], 1);
  __syncthreads();
  if (threadIdx.x < 8)
    atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
  atomicMin(&bins[8], x);
  atomicXor(&bins[9], x);
  atomicAdd(total, x);
  for (unsigned long long seen = 0, expected = 1; seen != expected;) {
    expected = seen;
    seen = atomicCAS(product, expected, expected * (x | 1));
  }
}

// Each row passes through shared memory, loses its last bytes, and comes out reversed.
KERNEL pipeline(const int4 (*in)[64], int4 (*out)[64], int rows) {
  __shared__ int4 stages[2][64];
  int i = threadIdx.x;
  for (int row = 0; row <= rows; ++row) {
    if (row < rows)
      __pipeline_memcpy_async(&stages[row % 2][i], &in[row][i], 16, 6);
    __pipeline_commit();
    __pipeline_wait_prior(1);
    __syncthreads();
    if (row > 0)
      out[row - 1][i] = stages[(row - 1) % 2][63 - i];
    __syncthreads();
  }
}

KERNEL positions(int *out) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  int size = blockDim.x * blockDim.y * blockDim.z;
  out[block * size + thread] = block * size + __shfl_sync(__activemask(), thread, 0) + thread % 32;
}
