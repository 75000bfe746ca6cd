// A sparse matrix times a vector. Every thread does the same work, however long the rows are.
//
// A warp reads 224 neighbouring entries, coalesced, and leaves their terms in shared memory, while
// a thread for each row marks where that row ends. Each lane then adds up seven neighbouring terms,
// and leaves each row's sum where its last term was. The row's thread fetches that, adds what the
// row left in earlier warps, and writes it out, coalesced again.
#include "sparse/cuda/segments.cuh"
#include "sparse/cuda/shares.cuh"

namespace warpfuse::sparse_family {
namespace {

constexpr int kMostWarps = 32;

template <class Stored, class Index>
__device__ __forceinline__ void gather_terms(
    const RowParams& p, const Place& place,
    LoadedEntries<Computed<Stored>, Index, kTermsPerLane>& entries) {
  using T = Computed<Stored>;
  using Unsigned = std::make_unsigned_t<Index>;
  const Stored* x = p.x.as<Stored>() + place.offsets[kIn];
  const auto stride = static_cast<Index>(p.x.row_stride);
  Stored gathered[kTermsPerLane] = {};
#pragma unroll
  for (int i = 0; i < kTermsPerLane; ++i) {
    const Unsigned column =
        static_cast<Unsigned>(entries.columns[i]) - static_cast<Unsigned>(p.first_column);
    if (column < static_cast<Unsigned>(p.rows.column_count)) {
      gathered[i] = load(x + std::int64_t{static_cast<Index>(column)} * stride);
    } else {
      entries.values[i] = {};
    }
  }
#pragma unroll
  for (int i = 0; i < kTermsPerLane; ++i)
    entries.values[i] = p.values.apply_signs(entries.values[i]) * convert<T>(gathered[i]);
}

/// Leaves the sum of each marked run in its last place, and returns the sum after the last mark.
/// `terms` and `marks` are the lane's own, and the last lane has the warp's result.
template <class T>
__device__ __forceinline__ T add_runs(T* terms, unsigned marks) {
  T run{};
#pragma unroll
  for (int i = 0; i < kTermsPerLane; ++i) {
    run = run + terms[i];
    if ((marks >> i & 1U) != 0) {
      terms[i] = run;
      run = {};
    }
  }
  run = running_sum_within(__ballot_sync(cuda::kAllLanes, marks != 0), run);
  const T before = cuda::shuffle_up(run, 1);
  if (marks != 0 && threadIdx.x % kWarp > 0) {
    T& first = terms[__ffs(marks) - 1];
    first = before + first;
  }
  return run;
}

template <class Stored, class Index, int Registers>
__global__ void __maxnreg__(Registers) multiply_rows(const __grid_constant__ RowParams p) {
  using T = Computed<Stored>;
  using Loaded = LoadedEntries<T, Index, kTermsPerLane>;
  using Span = RowParams::Span;
  extern __shared__ uint4 storage[];
  __shared__ unsigned marks[kMostWarps * kWarp / 4];  // a byte for each thread
  __shared__ T tails[kMostWarps];
  __shared__ T overflows[kMostWarps];
  T* terms = reinterpret_cast<T*>(storage);
  const int thread = threadIdx.x;
  const int threads = blockDim.x;
  const int warp = thread / kWarp;
  const int own = warp * kTermsPerWarp + thread % kWarp;
  const int capacity = threads * kTermsPerLane;

  if (thread < threads / 4) marks[thread] = 0;
  const Place place = p.place(blockIdx.x);
  const Share share = p.await_share(place);
  if (share.rows == 0) return;
  // Starting early keeps each warp's loads within as few sectors as can hold them.
  const int lead = static_cast<int>(share.first_entry) & (kWarp - 1);
  const int end = lead + share.entries;
  const auto load_from = [&](int first) {
    return Loaded(p, share, place.offsets, share.first_entry - lead + first, lead - first,
                  end - first);
  };

  const Span first_span = p.span(share, thread);
  Loaded entries = load_from(own);
  gather_terms<Stored>(p, place, entries);

  const auto span_of = [&](int row) { return row == thread ? first_span : p.span(share, row); };
  const auto last_term = [&](Span span) { return min(lead + span.end, capacity) - 1; };
  for (int row = thread; row < share.rows; row += threads) {
    const Span span = span_of(row);
    if (span.begin >= span.end) continue;
    const unsigned last = last_term(span);
    const unsigned owner = last / kTermsPerLane;
    atomicOr(&marks[owner / 4], 1U << (owner % 4 * 8 + last - owner * kTermsPerLane));
  }
#pragma unroll
  for (int i = 0; i < kTermsPerLane; ++i) terms[own + i * kWarp] = entries.values[i];

  // Only the last row can overflow the block.
  if (end > capacity) {
    T sum{};
    for (int first = own + capacity; first < end; first += capacity) {
      Loaded more = load_from(first);
      gather_terms<Stored>(p, place, more);
#pragma unroll
      for (int i = 0; i < kTermsPerLane; ++i) sum = sum + more.values[i];
    }
    sum = cuda::warp_sum(sum);
    if (thread % kWarp == 0) overflows[warp] = sum;
  }
  __syncthreads();

  const T tail = add_runs(terms + thread * kTermsPerLane,
                          reinterpret_cast<const unsigned char*>(marks)[thread]);
  if (thread % kWarp == kWarp - 1) tails[warp] = tail;
  __syncthreads();

  Stored* out = p.out.as<Stored>() + place.offsets[kOut] + share.first_row * p.out.row_stride;
  for (int row = thread; row < share.rows; row += threads) {
    const Span span = span_of(row);
    T sum{};
    if (span.begin < span.end) {
      const unsigned last = last_term(span);
      for (unsigned w = unsigned(lead + span.begin) / kTermsPerWarp; w < last / kTermsPerWarp; ++w)
        sum = sum + tails[w];
      sum = sum + terms[last];
      if (lead + span.end > capacity) {
        for (int w = 0; w < threads / kWarp; ++w) sum = sum + overflows[w];
      }
    }
    if (const int piece = share.piece_of(row); piece >= 0 && p.pieces != nullptr) {
      *p.piece<T>(place.panel, place.share, piece) = sum;
      continue;
    }
    Stored* address = out + row * p.out.row_stride;
    if (p.out.conjugate) sum = conjugate(sum);
    if (p.adds_to_out) sum = convert<T>(load(address)) + sum;
    store(address, convert<Stored>(sum));
  }
}

}  // namespace

void multiply_vector(const Context& context, const RowPass& pass) {
  const RowSchedule& plan = pass.plan;
  const bool narrow = has_narrow_indices(plan.product) &&
                      std::abs(plan.product.x.row_stride) <= INT32_MAX &&
                      pass.first_column < 1 << 28;
  visit_values(plan.product.out.dtype, [&]<class Stored>(Tag<Stored>) {
    constexpr int kSize = sizeof(Computed<Stored>);
    auto kernel = narrow ? multiply_rows<Stored, std::int32_t,
                                         (kSize == 4   ? 40
                                          : kSize == 8 ? 64
                                                       : 128)>
                         : multiply_rows<Stored, std::int64_t, (kSize == 4 ? 64 : 128)>;
    if constexpr (std::is_same_v<Stored, float>) {  // TUNING
      if (tunable("V_REGS", 0) == 32) kernel = multiply_rows<Stored, std::int32_t, 32>;
      if (tunable("V_REGS", 0) == 48) kernel = multiply_rows<Stored, std::int32_t, 48>;
    }
    const cuda::Grid grid{.blocks = plan.shares * pass.panels,
                          .shared_bytes = plan.threads * kTermsPerLane * kSize,
                          .threads = plan.threads};
    cuda::Launcher{context}(kernel, grid, RowParams(pass));
  });
}

}  // namespace warpfuse::sparse_family
