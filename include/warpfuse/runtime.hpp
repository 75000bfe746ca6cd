// What this build and this machine can do.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace warpfuse {

std::string_view version();

/// The instruction set that the CPU kernels chose, such as "AVX2".
std::string_view simd_target();

inline constexpr int kMaxThreads = 1024;

/// CPU threads a call may use: set_num_threads, else WARPFUSE_NUM_THREADS, else OpenMP's default.
/// Always 1 in a forked child, where OpenMP's threads no longer exist.
int get_num_threads();
void set_num_threads(int count);

struct Card {
  std::string name;
  int major = 0;
  int minor = 0;
  std::int64_t memory_bytes = 0;
  int multiprocessors = 0;
  bool hopper_kernels = false;  ///< else the portable ones
};

struct CudaStatus {
  std::string architectures;  ///< those compiled in; empty in a CPU-only build
  std::string off_reason;     ///< empty when a card can be used
  std::vector<Card> cards;
};

CudaStatus cuda_status();

}  // namespace warpfuse
