// Adds up the pieces of each split row, in a fixed order. The share in which the row begins does
// so.
#include "cuda/warp.cuh"
#include "sparse/cuda/shares.cuh"

namespace warpfuse::sparse_family {
namespace {

constexpr int kPiecesAtOnce = 8;

/// A warp's lanes are spread over neighbouring columns and then over pieces. A few warps may share
/// a slice's columns.
struct JoinParams {
  RowParams product;
  int columns_log2;
  int warps_log2;
  std::int64_t warps;
};

template <class Stored>
__global__ void __launch_bounds__(kBlock)
join_rows(const __grid_constant__ JoinParams params) {
  using T = Computed<Stored>;
  const RowParams& p = params.product;
  const std::int64_t warp = cuda::global_thread() / kWarp;
  const bool exists = warp < params.warps;
  const Place place = p.place(exists ? static_cast<int>(warp >> params.warps_log2) : 0);
  const int share = place.first_share;
  // The product awaited whoever wrote the cuts before it let this kernel start.
  const Cut cut = p.cut(share + 1);
  const bool begins_row = exists && p.boundary(cut, share + 1).splits_row &&
                          cut.begin + cut.row >= std::int64_t{share} * p.step;
  const auto last =
      begins_row ? static_cast<int>(clamped((cut.end - 1 + cut.row) / p.step, 0, p.shares - 1)) : 0;
  cuda::await_predecessor();
  if (!begins_row) return;

  const int lane = threadIdx.x % kWarp;
  const int columns = 1 << params.columns_log2;
  const int piece_lanes = kWarp >> params.columns_log2;
  const int group = static_cast<int>(warp) & ((1 << params.warps_log2) - 1);
  for (int column = group * columns + (lane & (columns - 1)); column < p.slices.width;
       column += columns << params.warps_log2) {
    T sum{};
    for (int first = share + (lane >> params.columns_log2); first <= last;
         first += piece_lanes * kPiecesAtOnce) {
      T pieces[kPiecesAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kPiecesAtOnce; ++i) {
        const int other = first + i * piece_lanes;
        if (other <= last) pieces[i] = p.piece<T>(place.panel, other, other == share)[column];
      }
      T batch{};
#pragma unroll
      for (int i = 0; i < kPiecesAtOnce; ++i) batch = batch + pieces[i];
      sum = sum + batch;
    }
    for (int mask = columns; mask < kWarp; mask *= 2) sum = sum + cuda::shuffle_xor(sum, mask);
    if (lane >= columns || place.first_column + column >= p.width) continue;
    Stored* address = p.out.as<Stored>() + place.out + cut.row * p.out.row_stride +
                      (place.first_column + column) * p.out.column_stride;
    if (p.out.conjugate) sum = conjugate(sum);
    if (p.adds_to_out) sum = convert<T>(load(address)) + sum;
    store(address, convert<Stored>(sum));
  }
}

}  // namespace

void join_pieces(const Context& context, const RowPass& pass) {
  const RowSchedule& plan = pass.plan;
  const std::int64_t blocks = plan.shares * pass.panels;
  const int slice_log2 = ceil_log2(plan.slices.width);
  // A small job waits on the chain of loads down its longest row, so it spreads out.
  const int spread = plan.product.longest_row > 32 * plan.step ? 3 : 5;
  const int columns_log2 = std::min(slice_log2, blocks <= 1024 ? spread : 5);
  const int warps_log2 = blocks <= 4096 ? slice_log2 - columns_log2 : 0;
  const JoinParams params{RowParams(pass, 1), columns_log2, warps_log2, blocks << warps_log2};
  visit_values(plan.product.out.dtype, [&]<class Stored>(Tag<Stored>) {
    cuda::Launcher{context}(join_rows<Stored>, {ceil_div(params.warps, cuda::kWarpsPerBlock)},
                            params);
  });
}

}  // namespace warpfuse::sparse_family
