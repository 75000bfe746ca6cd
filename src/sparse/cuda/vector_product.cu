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

/// In place of a kind of column: x holds finished terms, from `first_term` on, and the columns
/// number them.
struct TermNumber {};

template <class Stored, class Column>
__device__ __forceinline__ void multiply_group(const RowParams& p, const Place& place,
                                               const Share& share, int first,
                                               Computed<Stored> (&terms)[kGroup]) {
  using T = Computed<Stored>;
  using Index = IndexOf<Column>;
  const std::int64_t column_count = p.rows.column_count;
  if constexpr (std::is_same_v<Column, TermNumber>) {
    const std::int64_t entry = share.first_entry + first;
    int numbers[kGroup];
    read_group(p.rows.columns.as<int>(), entry, 1, entry + kGroup <= p.rows.count,
               share.end - first, numbers);
    drop_outside(share, first, numbers);
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      const unsigned term = numbers[i] - static_cast<unsigned>(p.first_term);
      terms[i] = is_below(term, column_count) ? load(p.x.as<T>() + term) : T{};
    }
  } else {
    const EntryGroup<Stored, Column> group(p, place, share, first);
    const RowFinder<Stored, Index> x(p.x.as<Stored>() + place.x, p.x.row_stride);
    const auto counts = [&](int i) { return is_below(group.columns[i], column_count); };
    Stored gathered[kGroup] = {};
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      if (counts(i)) gathered[i] = load(x[group.columns[i]]);
    }
#pragma unroll
    for (int i = 0; i < kGroup; ++i) {
      terms[i] = convert<T>(gathered[i]);
      if (counts(i))
        terms[i] = (p.values.conjugate ? conjugate(group.values[i]) : group.values[i]) * terms[i];
    }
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

/// Few, so that many loads are in flight, but enough that narrow columns spill none. The largest
/// blocks need 64 or fewer.
template <class Stored, class Column>
constexpr int registers() {
  constexpr bool kAny = std::is_same_v<Column, AnyColumn>;
  constexpr bool kTerms = std::is_same_v<Column, TermNumber>;
  if (sizeof(Computed<Stored>) == 4) return kAny ? 64 : kTerms ? 40 : 48;
  return sizeof(Computed<Stored>) == 8 && !kAny ? 64 : 128;
}

template <class Stored, class Column>
__global__ void __maxnreg__((registers<Stored, Column>()))
    multiply_rows(const __grid_constant__ RowParams p) {
  using T = Computed<Stored>;
  using Index = IndexOf<Column>;
  extern __shared__ uint4 storage[];
  __shared__ Assignment work;
  __shared__ unsigned marks[kMostWarps * kWarpEntries / 32];
  __shared__ T tails[kMostWarps];
  __shared__ T overflows[kMostWarps];
  T* sums = reinterpret_cast<T*>(storage);
  const int thread = threadIdx.x;
  const int threads = blockDim.x;
  const int capacity = threads * kGroup;
  const bool adds_to_out = std::is_same_v<Column, TermNumber> && p.adds_to_out;
  unsigned char& own_marks = reinterpret_cast<unsigned char*>(marks)[thread];
  own_marks = 0;
  work.await(p);

  for (int turn = 0; turn < work.place.shares; ++turn) {
    const Share& share = work.shares[turn];
    work.prefetch_after(p, turn);
    const auto out_of = [&](int row) {
      const RowFinder<Stored, Index> out(p.out.as<Stored>() + work.place.out, p.out.row_stride);
      return out.writable(static_cast<Index>(share.first_row) + row);
    };
    // Most shares have no more rows than the block has threads, and those rows stay in registers.
    const bool has_row = thread < share.rows;
    Span own_span{};
    Stored earlier{};
    if (has_row) {
      own_span = p.raw_span<Index>(share, thread);
      if (adds_to_out) earlier = load_once(out_of(thread));
    }

    // Only the last row can overflow the block. Its later groups come first, and are just added up.
    T terms[kGroup] = {};
    T overflow{};
    const bool overflowing = share.end > capacity;
    int first = thread * kGroup;
    if (overflowing) first += (share.end - 1 - first) & -capacity;
    if (first < share.end) {
#pragma unroll 1
      for (;; first -= capacity) {
        multiply_group<Stored, Column>(p, work.place, share, first, terms);
        if (first < capacity) break;
#pragma unroll
        for (int i = 0; i < kGroup; ++i) overflow = overflow + terms[i];
      }
    }

    const auto span_of = [&](int row) { return p.span(share, row, p.raw_span<Index>(share, row)); };
    const auto mark = [&](Span span) {
      const unsigned last = min(span.end, capacity) - 1;
      if (span.begin < span.end) atomicOr(&marks[last / 32], 1U << last % 32);
    };
    if (has_row) {
      mark(own_span = p.span(share, thread, own_span));
#pragma unroll 1
      for (int row = thread + threads; row < share.rows; row += threads) mark(span_of(row));
    }
    __syncthreads();

    const T tail = add_runs(terms, std::exchange(own_marks, 0), sums + slot_of(thread * kGroup));
    if (threadIdx.x % kWarp == kWarp - 1) tails[threadIdx.x / kWarp] = tail;
    if (overflowing) {
      overflow = cuda::warp_sum(overflow);
      if (threadIdx.x % kWarp == 0) overflows[threadIdx.x / kWarp] = overflow;
    }
    __syncthreads();

    if (!has_row) continue;
#pragma unroll 1
    for (int row = thread;;) {
      T sum{};
      if (own_span.begin < own_span.end) {
        const unsigned last = min(own_span.end, capacity) - 1;
        sum = sums[slot_of(last)];
#pragma unroll 1
        for (unsigned warp = own_span.begin / kWarpEntries; warp < last / kWarpEntries; ++warp)
          sum = sum + tails[warp];
#pragma unroll 1
        for (int warp = 0; own_span.end > capacity && warp < threads / kWarp; ++warp)
          sum = sum + overflows[warp];
        if (p.values.negated) sum = -sum;
      }
      if (p.pieces != nullptr && share.piece_of(row) >= 0) {
        *p.piece<T>(work.place.panel, work.place.first_share + turn, share.piece_of(row)) = sum;
      } else {
        if (p.out.conjugate) sum = conjugate(sum);
        if (adds_to_out) sum = convert<T>(earlier) + sum;
        store_once(out_of(row), convert<Stored>(sum));
      }
      if ((row += threads) >= share.rows) break;
      if (adds_to_out) earlier = load_once(out_of(row));
      own_span = span_of(row);
    }
  }
}

template <class Stored, class Column>
void launch_rows(const Context& context, const RowPass& pass) {
  constexpr int kSize = sizeof(Computed<Stored>);
  const RowSchedule& plan = pass.plan;
  cuda::Grid grid{.blocks = plan.blocks_per_panel() * pass.panels,
                  .shared_bytes = static_cast<int>(slot_of(plan.threads * kGroup)) * kSize,
                  .threads = plan.threads};
  const cuda::Launcher launch(context);
  if (plan.wants_cache) {
    // Just under 64 KiB, which the driver rounds up to. Left alone, it takes twice that.
    grid.shared_percent = std::min(100 * (62 << 10) / launch.traits().shared_bytes, 100);
  }
  launch(multiply_rows<Stored, Column>, grid, RowParams(pass, plan.shares_per_block));
}

}  // namespace

void multiply_vector(const Context& context, const RowPass& pass) {
  visit_inexact(pass.plan.product.out.dtype, [&]<class Stored>(Tag<Stored>) {
    if constexpr (!kIs16Bit<Stored>) {
      if (pass.plan.terms_at_once > 0) return launch_rows<Stored, TermNumber>(context, pass);
    }
    visit_columns(pass.plan.product, true,
                  [&]<class Column>(Tag<Column>) { launch_rows<Stored, Column>(context, pass); });
  });
}

}  // namespace warpfuse::sparse_family
