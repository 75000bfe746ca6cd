// Adds up the pieces of each split row, in a fixed order. The share in which the row begins does
// so.
#include "cuda/warp.cuh"
#include "sparse/cuda/shares.cuh"

namespace warpfuse::sparse_family {
namespace {

constexpr int kPiecesAtOnce = 8;

struct JoinParams {
  RowParams product;
  std::int64_t workers;  ///< threads or warps
  int columns_log2 = 0;
  int warps_log2 = 0;
};

/// The row, if any, that begins in a share and ends in a later one.
struct SplitRow {
  Place place;
  std::int64_t number;
  int last_share = -1;

  /// The product awaited whoever wrote the cuts before it let this kernel start.
  __device__ __forceinline__ SplitRow(const RowParams& p, std::int64_t block, bool exists)
      : place(p.place(exists ? static_cast<int>(block) : 0)) {
    const int share = place.first_share;
    const Cut cut = p.cut(share + 1);
    number = cut.row;
    if (exists && p.boundary(cut, share + 1).splits_row &&
        cut.begin + cut.row >= std::int64_t{share} * p.step) {
      last_share = static_cast<int>(clamped((cut.end - 1 + cut.row) / p.step, 0, p.shares - 1));
    }
  }

  template <class Stored>
  __device__ __forceinline__ void write(const RowParams& p, int column,
                                        Computed<Stored> sum) const {
    Stored* address = p.out.as<Stored>() + place.out + number * p.out.row_stride +
                      (place.first_column + column) * p.out.column_stride;
    if (p.out.conjugate) sum = conjugate(sum);
    if (p.adds_to_out) sum = convert<Computed<Stored>>(load(address)) + sum;
    store(address, convert<Stored>(sum));
  }
};

/// Of every `gap`-th piece of a row that lies in shares `first` to `last`, but for `skipped`.
template <class T>
__device__ __forceinline__ T add_pieces(const RowParams& p, int panel, int first, int last,
                                        int skipped, int gap, int column) {
  T sum{};
  for (int next = first + skipped; next <= last; next += gap * kPiecesAtOnce) {
    T pieces[kPiecesAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kPiecesAtOnce; ++i) {
      const int share = next + i * gap;
      if (share <= last) pieces[i] = p.piece<T>(panel, share, share == first)[column];
    }
    T batch{};
#pragma unroll
    for (int i = 0; i < kPiecesAtOnce; ++i) batch = batch + pieces[i];
    sum = sum + batch;
  }
  return sum;
}

/// A thread for each share. Its warp helps with a row of many pieces.
template <class Stored>
__global__ void __launch_bounds__(kBlock)
join_numbers(const __grid_constant__ JoinParams params) {
  using T = Computed<Stored>;
  const RowParams& p = params.product;
  const SplitRow row(p, cuda::global_thread(), cuda::global_thread() < params.workers);
  const int first = row.place.first_share;
  const int lane = threadIdx.x % kWarp;
  const bool is_long = row.last_share - first >= 2 * kPiecesAtOnce;
  cuda::await_predecessor();
  T sum = add_pieces<T>(p, row.place.panel, first, is_long ? -1 : row.last_share, 0, 1, 0);
  for (unsigned left = __ballot_sync(cuda::kAllLanes, is_long); left != 0; left &= left - 1) {
    const int owner = __ffs(left) - 1;
    const T whole = cuda::warp_sum(
        add_pieces<T>(p, cuda::shuffle(row.place.panel, owner), cuda::shuffle(first, owner),
                      cuda::shuffle(row.last_share, owner), lane, kWarp, 0));
    if (lane == owner) sum = whole;
  }
  if (row.last_share >= 0) row.write<Stored>(p, 0, sum);
}

/// A warp's lanes are spread over neighbouring columns and then over pieces. A few warps may share
/// a slice's columns.
template <class Stored>
__global__ void __launch_bounds__(kBlock)
join_slices(const __grid_constant__ JoinParams params) {
  using T = Computed<Stored>;
  const RowParams& p = params.product;
  const std::int64_t warp = cuda::global_thread() / kWarp;
  const SplitRow row(p, warp >> params.warps_log2, warp < params.workers);
  cuda::await_predecessor();
  if (row.last_share < 0) return;

  const int lane = threadIdx.x % kWarp;
  const int columns = 1 << params.columns_log2;
  const int piece_lanes = kWarp >> params.columns_log2;
  const int group = static_cast<int>(warp) & ((1 << params.warps_log2) - 1);
  for (int column = group * columns + (lane & (columns - 1)); column < p.slices.width;
       column += columns << params.warps_log2) {
    T sum = add_pieces<T>(p, row.place.panel, row.place.first_share, row.last_share,
                          lane >> params.columns_log2, piece_lanes, column);
    for (int mask = columns; mask < kWarp; mask *= 2) sum = sum + cuda::shuffle_xor(sum, mask);
    if (lane < columns && row.place.first_column + column < p.width)
      row.write<Stored>(p, column, sum);
  }
}

}  // namespace

void join_pieces(const Context& context, const RowPass& pass) {
  const RowSchedule& plan = pass.plan;
  const cuda::Launcher launch(context);
  const std::int64_t blocks = plan.shares * pass.panels;
  JoinParams params{RowParams(pass, 1), blocks};
  visit_inexact(plan.product.out.dtype, [&]<class Stored>(Tag<Stored>) {
    if (plan.product.width == 1)
      return launch(join_numbers<Stored>, {ceil_div(blocks, kBlock)}, params);
    const int slice_log2 = ceil_log2(plan.slices.width);
    // A small job waits on the chain of loads down its longest row, so it spreads out.
    const bool spreads = blocks <= 1024 && plan.product.longest_row > 32 * plan.step;
    params.columns_log2 = std::min(slice_log2, spreads ? 3 : 5);
    params.warps_log2 = blocks <= 4096 ? slice_log2 - params.columns_log2 : 0;
    params.workers <<= params.warps_log2;
    launch(join_slices<Stored>, {ceil_div(params.workers, cuda::kWarpsPerBlock)}, params);
  });
}

}  // namespace warpfuse::sparse_family
