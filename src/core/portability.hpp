// Marks the code that the CPU and the GPU share.
#pragma once

#ifdef __CUDACC__
#define WARPFUSE_SHARED __host__ __device__ __forceinline__
// Before a shared template whose callback may run on one side only.
#define WARPFUSE_EITHER_SIDE _Pragma("nv_exec_check_disable")
#else
#define WARPFUSE_SHARED inline __attribute__((always_inline))
#define WARPFUSE_EITHER_SIDE
#endif
