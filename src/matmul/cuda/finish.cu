// Adds up the partial sums of a route that cuts its sums, always in the same order.
#include "cuda/launch.cuh"
#include "matmul/cuda/kernels.hpp"
#include "matmul/cuda/nest.cuh"
#include "matmul/cuda/results.cuh"
#include "matmul/cuda/team_sum.cuh"

namespace warpfuse::matmul_family {
namespace {

/// A thread has this many loads in flight.
constexpr int kSplitsAtOnce = 8;
/// Beyond this many threads, more lanes for each element add nothing.
constexpr std::int64_t kEnoughThreads = 1 << 17;

template <class Stored>
struct FinishParams {
  Results<Stored> results;
  cuda::Teams teams;
  std::int64_t elements;
  std::int64_t splits;
  Divisor rows;
  Divisor columns;
  Nest nest;
};

template <class Stored>
__global__ void __launch_bounds__(cuda::kBlock)
finish_sums(const __grid_constant__ FinishParams<Stored> p) {
  using T = Computed<Stored>;
  const int lane = p.teams.lane_of(threadIdx.x);
  const std::int64_t element =
      std::int64_t{blockIdx.x} * p.teams.per_block() + p.teams.team_of(threadIdx.x);
  const bool working = element < p.elements;
  const auto [rest, column] = p.columns.divide(element);
  const auto [matrix, row] = p.rows.divide(rest);
  const T* partials = p.results.partial_row(0, matrix, row) + column;
  Stored* place = p.results.out + p.nest.to_matrix(matrix).out + row * p.results.row_stride +
                  column * p.results.column_stride;
  cuda::await_predecessor();

  T sum[1]{};
  for (std::int64_t first = lane; working && first < p.splits;
       first += kSplitsAtOnce * p.teams.lanes()) {
    T terms[kSplitsAtOnce];
#pragma unroll
    for (int i = 0; i < kSplitsAtOnce; ++i) {
      const std::int64_t split = first + i * p.teams.lanes();
      terms[i] = split < p.splits ? load(partials + split * p.results.layout.split_stride) : T{};
    }
#pragma unroll
    for (const T term : terms) sum[0] = sum[0] + term;
  }
  sum_over_team(sum, p.teams);
  if (working && lane == 0) store(place, p.results.finished(sum[0], place));
}

}  // namespace

void launch_finish(const Job& job) {
  const Product& product = job.product;
  const std::int64_t elements =
      iteration_count(product.batch) * product.rows.size * product.columns.size;
  // Eight neighbouring teams read a whole sector.
  const int most_lanes_log2 = cuda::kBlockLog2 - std::min(3, ceil_log2(elements));
  const int lanes_log2 = std::min({ceil_log2(ceil_div(job.splits, kSplitsAtOnce)),
                                   ceil_log2(ceil_div(kEnoughThreads, elements)), most_lanes_log2});
  const cuda::Teams teams{lanes_log2, cuda::kBlockLog2 - lanes_log2};
  visit_inexact(product.dtype(), [&]<class Stored>(Tag<Stored>) {
    cuda::Launcher(job.context)(finish_sums<Stored>, {ceil_div(elements, teams.per_block())},
                                FinishParams<Stored>{{product, job.partials},
                                                     teams,
                                                     elements,
                                                     job.splits,
                                                     Divisor(product.rows.size),
                                                     Divisor(product.columns.size),
                                                     {product.batch, {}}});
  });
}

}  // namespace warpfuse::matmul_family
