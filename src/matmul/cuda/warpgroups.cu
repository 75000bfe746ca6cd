// The warpgroups kernel, for Hopper. One thread keeps a ring of stages filled through the copy
// engine. Two warpgroups take the block's items in turns, so that one multiplies while the other
// writes its tile.
#include <utility>

#include "cuda/launch.cuh"
#include "cuda/warp.cuh"
#include "cuda/warpgroup.cuh"
#include "matmul/cuda/warpgroup_items.cuh"

namespace warpfuse::matmul_family {
namespace {

using cuda::kWarp;
using cuda::kWarpgroup;

constexpr int kBox = Warpgroups::kBox;
constexpr int kColumns = Warpgroups::kColumns;
constexpr int kBoxBytes = 2 * kBox * kBox;
constexpr int kRingBoxes = 24;
constexpr int kMostStages = 8;
constexpr int kTeams = 2;  // the warpgroups that multiply
constexpr int kThreads = (kTeams + 1) * kWarpgroup;

struct Buffers {
  unsigned char boxes[kRingBoxes][kBoxBytes];  ///< of each stage, a's and then b's
  unsigned char strips[kTeams * kWarpgroup / kWarp][strip_bytes(kColumns)];
};
constexpr int kSharedBytes = sizeof(Buffers) + 2 * kMostStages * sizeof(std::uint64_t);

#if __CUDA_ARCH__ >= 900

struct Shared : Buffers {
  cuda::Barrier filled[kMostStages];
  cuda::Barrier emptied[kMostStages];
};
static_assert(sizeof(Shared) == kSharedBytes);

template <bool kAcross>
__device__ __forceinline__ void fetch_box(void* target, const CUtensorMap& map, int side, int k,
                                          std::int64_t axes, cuda::Barrier& barrier) {
  const auto axis = [&](int i) {
    return static_cast<int>(axes >> i * Warpgroups::kAxisBits) & ((1 << Warpgroups::kAxisBits) - 1);
  };
  cuda::copy_box(target, map, {kAcross ? side : k, kAcross ? k : side, axis(0), axis(1), axis(2)},
                 barrier);
}

// Without turns, a team could mistake a stage's earlier lap for the one that it waits for.
__device__ __forceinline__ void await_turn(int team) {
  cuda::sync_at<kTeams * kWarpgroup>(1 + team);
}
__device__ __forceinline__ void give_turn(int team) {
  cuda::arrive_at<kTeams * kWarpgroup>(1 + team);
}

template <class Stored, int RowBoxes, bool kAcrossA, bool kAcrossB>
class Ring {
 public:
  __device__ __forceinline__ Ring(const WarpgroupParams<Stored>& params, Shared& shared)
      : p_(params), shared_(shared) {}

  /// By one thread.
  __device__ __forceinline__ void fill() {
    cuda::prefetch(p_.a);
    cuda::prefetch(p_.b);
    for (int index = blockIdx.x; index < p_.items; index += gridDim.x) {
      const WarpgroupItem item(p_, index);
      const RowBox rows[]{{p_, item, item.row_tile * RowBoxes},
                          {p_, item, item.row_tile * RowBoxes + 1}};
      const int first = p_.steps.first(item.split);
      const int end = first + p_.steps.count(item.split);
      if (index == blockIdx.x) cuda::only_await_predecessor();
      for (int step = first; step < end; ++step, advance()) {
        const auto [term, k] = p_.steps.template locate<kBox>(p_.nest, step);
        cuda::Barrier& filled = shared_.filled[stage_];
        if (lap_ > 0) shared_.emptied[stage_].await(lap_ - 1);
        filled.expect(kStageBoxes * kBoxBytes);
#pragma unroll
        for (int i = 0; i < RowBoxes; ++i) {
          fetch_box<kAcrossA>(box(i), p_.a, rows[i].row, k, rows[i].steps.a + term.a, filled);
        }
#pragma unroll
        for (int i = 0; i < kColumns / kBox; ++i) {
          fetch_box<kAcrossB>(box(RowBoxes + i), p_.b, item.column + i * kBox, k,
                              item.steps.b + term.b, filled);
        }
      }
    }
  }

  /// By each team.
  __device__ __forceinline__ void drain(int team) {
    Sums sums{};
    for (int index = blockIdx.x, turn = 0; index < p_.items; index += gridDim.x, turn ^= 1) {
      const WarpgroupItem item(p_, index);
      const int steps = p_.steps.count(item.split);
      if (index == blockIdx.x) cuda::await_predecessor();
      if (turn != team) {
        lap_ += (stage_ + steps) / kStages;
        stage_ = (stage_ + steps) % kStages;
        continue;
      }
      if (index != blockIdx.x) await_turn(team);
      int before = 0;
      for (int step = 0; step < steps; ++step, advance()) {
        shared_.filled[stage_].await(lap_);
        start_step(sums, step > 0);
        cuda::await_products<1>();
        if (step > 0) release(before);
        before = stage_;
      }
      if (index + gridDim.x < p_.items) give_turn(team ^ 1);
      cuda::await_products<0>();
#pragma unroll
      for (auto& strip : sums) cuda::pin(strip);
      release(before);
      write_tile(item, sums);
    }
  }

 private:
  static constexpr int kStageBoxes = RowBoxes + kColumns / kBox;
  static constexpr int kStages = kRingBoxes / kStageBoxes;
  using Sums = float[RowBoxes][kColumns / 8][4];

  __device__ __forceinline__ void advance() {
    if (++stage_ < kStages) return;
    stage_ = 0;
    ++lap_;
  }

  __device__ __forceinline__ void* box(int i) const {
    return shared_.boxes[stage_ * kStageBoxes + i];
  }

  __device__ __forceinline__ void release(int stage) const {
    if (threadIdx.x % kWarp == 0) shared_.emptied[stage].arrive();
  }

  __device__ __forceinline__ void start_step(Sums& sums, bool adds) const {
    const std::uint64_t first = cuda::matrix_descriptor(cuda::shared_address(box(0)), kBoxBytes);
    // A descriptor counts 16 bytes.
    const auto at = [&](int box, bool across, int k) {
      return first + (box * kBoxBytes + (across ? 2 * kBox * k : 2 * k)) / 16;
    };
    cuda::begin_products();
#pragma unroll
    for (int k = 0; k < kBox; k += 16) {
#pragma unroll
      for (int i = 0; i < RowBoxes; ++i) {
        cuda::start_product<Stored, kAcrossA, kAcrossB>(sums[i], at(i, kAcrossA, k),
                                                        at(RowBoxes, kAcrossB, k), adds || k > 0);
      }
    }
    cuda::commit_products();
  }

  __device__ __forceinline__ void write_tile(const WarpgroupItem& item, Sums& sums) const {
#pragma unroll 1
    for (int i = 0; i < RowBoxes; ++i) {
      const RowBox rows(p_, item, item.row_tile * RowBoxes + i);
      const Destination to =
          p_.results.moved(p_.results.matrix(item.split, item.matrix, rows.steps.out),
                           rows.row + threadIdx.x % kWarpgroup / kWarp * kStripRows, item.column);
      Strip<Stored, kColumns>::write(p_.results, to, sums[0], shared_.strips[threadIdx.x / kWarp]);
      if constexpr (RowBoxes > 1) drop_first_strip(sums);
    }
  }

  const WarpgroupParams<Stored>& p_;
  Shared& shared_;
  int stage_ = 0;
  int lap_ = 0;
};

#endif

template <class Stored, int RowBoxes, bool kAcrossA, bool kAcrossB>
__global__ void __launch_bounds__(kThreads, 1)
multiply_in_warpgroups([[maybe_unused]] const __grid_constant__ WarpgroupParams<Stored> params) {
#if __CUDA_ARCH__ >= 900
  extern __shared__ __align__(1024) unsigned char warpgroups_memory[];
  Shared& shared = *reinterpret_cast<Shared*>(warpgroups_memory);
  if (threadIdx.x == 0) {
    for (cuda::Barrier& barrier : shared.filled) barrier.open(1);
    for (cuda::Barrier& barrier : shared.emptied) barrier.open(kWarpgroup / kWarp);
  }
  __syncthreads();
  Ring<Stored, RowBoxes, kAcrossA, kAcrossB> ring(params, shared);
  const int team = cuda::uniform(threadIdx.x / kWarpgroup);
  if (team == kTeams) {
    cuda::give_registers<72>();
    if (threadIdx.x % kWarpgroup == 0) ring.fill();
  } else {
    cuda::take_registers<216>();
    ring.drain(team);
  }
#endif
}

}  // namespace

template <class Stored>
void launch(const Job& job, const Warpgroups& warpgroups) {
  constexpr auto kKernels = []<int... I>(std::integer_sequence<int, I...>) {
    return std::array{multiply_in_warpgroups<Stored, I / 4 + 1, I / 2 % 2 == 1, I % 2 == 1>...};
  }
  (std::make_integer_sequence<int, 8>{});
  const int which = 4 * (warpgroups.row_boxes - 1) + 2 * lines_of(job.product, kA).across +
                    lines_of(job.product, kB).across;
  const WarpgroupParams<Stored> params = warpgroup_params<Stored>(job, warpgroups);
  const cuda::Launcher launcher(job.context);
  launcher(kKernels[which],
           {.blocks = std::min(params.items, launcher.traits().multiprocessors),
            .shared_bytes = kSharedBytes,
            .threads = kThreads},
           params);
}

template void launch<Half>(const Job&, const Warpgroups&);
template void launch<BFloat16>(const Job&, const Warpgroups&);

}  // namespace warpfuse::matmul_family
