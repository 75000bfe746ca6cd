// A sparse matrix times a vector. Every thread does the same work, however long the rows are.
//
// Each thread multiplies a group of neighbouring entries, while a thread for each row marks where
// that row ends. Each thread then adds up its terms, and a warp passes on what its lanes have left
// of a row, so that each row's sum lands in shared memory at its mark. The row's thread fetches
// that, adds what the row left in earlier warps, and writes it out beside its neighbours'.
#include "sparse/cuda/entry_group.cuh"
#include "sparse/cuda/segments.cuh"

namespace warpfuse::sparse_family {
namespace {

constexpr int kMostWarps = 32;
constexpr unsigned kWarpEntries = kGroup * kWarp;

/// A gap after each group spreads the lanes over the banks.
__host__ __device__ constexpr unsigned slot_of(unsigned entry) { return entry + entry / kGroup; }

template <class Stored, class Column>
__device__ __forceinline__ void multiply_group(const RowParams& p, const Place& place,
                                               const Share& share, int first,
                                               Computed<Stored> (&terms)[kGroup]) {
  using T = Computed<Stored>;
  using Index = IndexOf<Column>;
  using Unsigned = std::make_unsigned_t<Index>;
  EntryGroup<Stored, Column> group(p, place, share, first);
  const RowFinder<Stored, Index> x(p.x.as<Stored>() + place.x, p.x.row_stride);
  const auto first_column = static_cast<Unsigned>(sizeof(Column) == 2 ? 0 : p.first_column);
  Stored gathered[kGroup] = {};
#pragma unroll
  for (int i = 0; i < kGroup; ++i) {
    const Unsigned column = static_cast<Unsigned>(group.columns[i]) - first_column;
    const bool valid = column < static_cast<Unsigned>(p.rows.column_count);
    if (valid) gathered[i] = load(x[static_cast<Index>(column)]);
    group.values[i] = valid ? group.values[i] : T{};
  }
#pragma unroll
  for (int i = 0; i < kGroup; ++i) {
    const T value = p.values.conjugate ? conjugate(group.values[i]) : group.values[i];
    terms[i] = value * convert<T>(gathered[i]);
  }
}

/// Leaves the sum of each marked run at its mark. The last lane returns the sum after the last
/// mark.
template <class T>
__device__ __forceinline__ T add_runs(const T (&terms)[kGroup], unsigned marks, T* sums) {
  T run{};
#pragma unroll
  for (int i = 0; i < kGroup; ++i) {
    run = run + terms[i];
    if ((marks >> i & 1U) != 0) sums[i] = std::exchange(run, T{});
  }
  run = running_sum_within(__ballot_sync(cuda::kAllLanes, marks != 0), run);
  const T before = cuda::shuffle_up(run, 1);
  if (marks != 0 && threadIdx.x % kWarp > 0) {
    T& first = sums[__ffs(marks) - 1];
    first = before + first;
  }
  return run;
}

/// Few, so that many loads are in flight. The largest blocks need 64 or fewer.
template <class Stored, class Column>
constexpr int registers() {
  constexpr bool kAny = std::is_same_v<Column, AnyColumn>;
  if (sizeof(Computed<Stored>) == 4) return kAny ? 64 : 40;
  return sizeof(Computed<Stored>) == 8 && !kAny ? 64 : 128;
}

template <class Stored, class Column>
__global__ void __maxnreg__((registers<Stored, Column>()))
    multiply_rows(const __grid_constant__ RowParams p) {
  using T = Computed<Stored>;
  extern __shared__ uint4 storage[];
  __shared__ Assignment work;
  __shared__ unsigned marks[kMostWarps * kWarpEntries / 32];
  __shared__ T tails[kMostWarps];
  __shared__ T overflows[kMostWarps];
  T* sums = reinterpret_cast<T*>(storage);
  const int thread = threadIdx.x;
  const int threads = blockDim.x;
  const int capacity = threads * kGroup;
  unsigned char& own_marks = reinterpret_cast<unsigned char*>(marks)[thread];
  own_marks = 0;
  work.await(p);

  for (int turn = 0; turn < work.place.shares; ++turn) {
    const Share& share = work.shares[turn];
    Span first_span{};
    if (thread < share.rows) first_span = p.raw_span(share, thread);

    // Only the last row can overflow the block. Its later groups come first, and are just added up.
    T terms[kGroup] = {};
    T overflow{};
    const bool overflowing = share.end > capacity;
    int first = thread * kGroup;
    if (overflowing) first += (share.end - 1 - first) / capacity * capacity;
    if (first < share.end) {
#pragma unroll 1
      for (;; first -= capacity) {
        multiply_group<Stored, Column>(p, work.place, share, first, terms);
        if (first < capacity) break;
#pragma unroll
        for (int i = 0; i < kGroup; ++i) overflow = overflow + terms[i];
      }
    }

    const auto span_of = [&](int row) {
      return p.span(share, row, row == thread ? first_span : p.raw_span(share, row));
    };
#pragma unroll 1
    for (int row = thread; row < share.rows; row += threads) {
      const Span span = span_of(row);
      const unsigned last = min(span.end, capacity) - 1;
      if (span.begin < span.end) atomicOr(&marks[last / 32], 1U << last % 32);
    }
    __syncthreads();

    const T tail = add_runs(terms, std::exchange(own_marks, 0), sums + slot_of(thread * kGroup));
    if (thread % kWarp == kWarp - 1) tails[thread / kWarp] = tail;
    if (overflowing) {
      overflow = cuda::warp_sum(overflow);
      if (thread % kWarp == 0) overflows[thread / kWarp] = overflow;
    }
    __syncthreads();

#pragma unroll 1
    for (int row = thread; row < share.rows; row += threads) {
      const Span span = span_of(row);
      T sum{};
      if (span.begin < span.end) {
        const unsigned last = min(span.end, capacity) - 1;
        sum = sums[slot_of(last)];
#pragma unroll 1
        for (unsigned warp = span.begin / kWarpEntries; warp < last / kWarpEntries; ++warp)
          sum = sum + tails[warp];
#pragma unroll 1
        for (int warp = 0; span.end > capacity && warp < threads / kWarp; ++warp)
          sum = sum + overflows[warp];
        if (p.values.negated) sum = -sum;
      }
      if (p.pieces != nullptr && share.piece_of(row) >= 0) {
        *p.piece<T>(work.place.panel, work.place.first_share + turn, share.piece_of(row)) = sum;
        continue;
      }
      Stored* address =
          p.out.as<Stored>() + work.place.out + (share.first_row + row) * p.out.row_stride;
      if (p.out.conjugate) sum = conjugate(sum);
      if (p.adds_to_out) sum = convert<T>(load(address)) + sum;
      store(address, convert<Stored>(sum));
    }
  }
}

}  // namespace

void multiply_vector(const Context& context, const RowPass& pass) {
  const RowSchedule& plan = pass.plan;
  const bool may_be_narrow =
      std::abs(plan.product.x.row_stride) < 1 << 26 && pass.first_column < 1 << 30;
  visit_values(plan.product.out.dtype, [&]<class Stored>(Tag<Stored>) {
    visit_columns(plan.product, may_be_narrow, [&]<class Column>(Tag<Column>) {
      constexpr int kSize = sizeof(Computed<Stored>);
      const cuda::Grid grid{
          .blocks = plan.blocks_per_panel() * pass.panels,
          .shared_bytes = static_cast<int>(slot_of(plan.threads * kGroup)) * kSize,
          .threads = plan.threads};
      cuda::Launcher{context}(multiply_rows<Stored, Column>, grid,
                              RowParams(pass, plan.shares_per_block));
    });
  });
}

}  // namespace warpfuse::sparse_family
