// The shallow kernel: outer products and others whose time goes into writing out.
#include <array>
#include <cstdint>
#include <type_traits>

#include "cuda/launch.cuh"
#include "matmul/cuda/kernels.hpp"
#include "matmul/cuda/nest.cuh"
#include "matmul/cuda/results.cuh"
#include "matmul/cuda/staged_runs.cuh"

namespace warpfuse::matmul_family {
namespace {

using Stores = Shallow::Stores;

template <class Stored>
struct ShallowFactor {
  ShallowFactor(const Product& product, Product::Slot slot, bool in_packs)
      : data(product.operand_in(slot).as<const Stored>()),
        stride((slot == kA ? product.rows : product.columns).strides[slot]),
        conjugate(product.operand_in(slot).conjugate),
        in_packs(in_packs) {
    std::int64_t filled = 1;
    const auto extend = [&](const Dim& dim) {
      for (std::int64_t k = filled; k < filled * dim.size; ++k) {
        offsets[k] = offsets[k - filled] + dim.strides[slot];
      }
      filled *= dim.size;
    };
    extend(product.depth);
    std::ranges::for_each(product.summed, extend);
  }

  __device__ __forceinline__ Computed<Stored> meant(Stored element) const {
    const auto value = convert<Computed<Stored>>(element);
    return conjugate ? warpfuse::conjugate(value) : value;
  }

  const Stored* data;
  std::int64_t stride;  ///< between a's rows, or b's columns
  bool conjugate;
  bool in_packs;
  std::int64_t offsets[Shallow::kMostDepth]{};  ///< of each step of the sum
};

template <class Stored>
struct ShallowParams {
  Shallow plan;
  int depth;
  SmallDivisor lanes;
  SmallDivisor column_tiles;
  SmallDivisor row_tiles;
  SmallDivisor packs_of_run;
  bool one_run;
  int staging_offset;
  Results<Stored> results;
  ShallowFactor<Stored> a;
  ShallowFactor<Stored> b;
  Nest nest;
};

template <class Stored, int Depth>
class ShallowBlock {
 public:
  __device__ __forceinline__ ShallowBlock(const ShallowParams<Stored>& params,
                                          unsigned char* shared)
      : p_(params), shared_(shared) {}

  __device__ __forceinline__ void run() {
    const auto [rest, column_tile] = p_.column_tiles.divide(blockIdx.x);
    const auto [matrix, row_tile] = p_.row_tiles.divide(rest);
    const std::int64_t row = std::int64_t{row_tile} * p_.plan.rows;
    const std::int64_t column = std::int64_t{column_tile} * p_.plan.columns;
    const Steps steps = p_.nest.to_matrix(matrix);
    rows_ = static_cast<int>(std::min<std::int64_t>(p_.plan.rows, p_.results.rows - row));
    columns_ =
        static_cast<int>(std::min<std::int64_t>(p_.plan.columns, p_.results.columns - column));
    out_ = p_.results.out + steps.out + row * p_.results.row_stride +
           column * p_.results.column_stride;
    const auto [team, lane] = p_.lanes.divide(threadIdx.x);
    const bool adjacent = p_.plan.stores == Stores::wide;
    first_column_ = adjacent ? lane * kColumns : lane;
    spacing_ = adjacent ? 1 : p_.plan.lanes;
    first_row_ = team < p_.plan.teams && first_column_ < columns_ ? team : rows_;
    cuda::await_predecessor();

    // They are converted later, so that a's loads need not wait for them.
    Stored loaded[kColumns][Depth];
    load_lines(p_.b, loaded, [&](int j) {
      return steps.b + (column + min(own_column(j), columns_ - 1)) * p_.b.stride;
    });
    share_rows(steps.a + row * p_.a.stride);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kColumns * Depth; ++i) {
      b_[i / Depth][i % Depth] = p_.b.meant(loaded[i / Depth][i % Depth]);
    }

    if constexpr (sizeof(Stored) <= Shallow::kLargestPackedElement) {
      if (p_.plan.stores == Stores::staged) return write_staged();
      if (adjacent) return p_.results.reads_out ? write_wide<true>() : write_wide<false>();
    }
    p_.results.reads_out ? write_narrow<true>() : write_narrow<false>();
  }

 private:
  using T = Computed<Stored>;
  static constexpr int kColumns = Shallow::columns_of_thread(sizeof(Stored), Depth);
  /// Of a row of a, in shared memory.
  static constexpr int kGroupSize = std::min<int>(Depth, cuda::kPackWidth<T>);
  using Group = Pack<T, kGroupSize>;
  using Sums = T[kColumns];

  __device__ __forceinline__ int own_column(int j) const { return first_column_ + j * spacing_; }

  __device__ __forceinline__ Group& group(int row, int k) const {
    return reinterpret_cast<Group*>(shared_)[k / kGroupSize * p_.plan.rows + row];
  }

  /// Rows of a or columns of b, of which number i starts at `start_of(i)`. Zeros fill what lies
  /// past the depth.
  template <int Count, class Start>
  __device__ __forceinline__ void load_lines(const ShallowFactor<Stored>& factor,
                                             Stored (&lines)[Count][Depth],
                                             const Start& start_of) const {
    const auto load_by = [&]<int Width>(std::integral_constant<int, Width>) {
      using Elements = Pack<Stored, Width>;
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        const Stored* first = factor.data + start_of(i);
#pragma unroll
        for (int k = 0; k < Depth; k += Width) {
          const Stored* from = first + (Width > 1 || k == 0 ? k : factor.offsets[k]);
          const Elements pack = 2 * k <= Depth || k < p_.depth
                                    ? *reinterpret_cast<const Elements*>(from)
                                    : Elements{};
#pragma unroll
          for (int e = 0; e < Width; ++e) lines[i][k + e] = pack.elements[e];
        }
      }
    };
    constexpr int kWidth = Shallow::loaded_at_once(sizeof(Stored), Depth);
    kWidth > 1 && factor.in_packs ? load_by(std::integral_constant<int, kWidth>{})
                                  : load_by(std::integral_constant<int, 1>{});
  }

  __device__ __forceinline__ void share_rows(std::int64_t first) const {
    constexpr int kAtOnce = std::max(4 / Depth, 1);
#pragma unroll 1
    for (int start = threadIdx.x; start < rows_; start += kAtOnce * blockDim.x) {
      Stored lines[kAtOnce][Depth];
      load_lines(p_.a, lines, [&](int i) {
        return first + min(start + i * blockDim.x, rows_ - 1) * p_.a.stride;
      });
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int row = start + i * blockDim.x;
#pragma unroll
        for (int k = 0; k < Depth; k += kGroupSize) {
          Group values;
#pragma unroll
          for (int e = 0; e < kGroupSize; ++e) values.elements[e] = p_.a.meant(lines[i][k + e]);
          if (row < rows_) group(row, k) = values;
        }
      }
    }
  }

  /// Calls `write(place, sums)` for this thread's rows, in a tile whose rows lie `pitch` apart.
  template <class Offset, class Write>
  __device__ __forceinline__ void for_each_row(Stored* first, Offset pitch,
                                               const Write& write) const {
    first += first_row_ * pitch;
#pragma unroll 2
    for (int row = first_row_; row < rows_; row += p_.plan.teams) {
      Sums sums{};
#pragma unroll
      for (int k = 0; k < Depth; k += kGroupSize) {
        const Group a = group(row, k);
#pragma unroll
        for (int i = 0; i < kGroupSize * kColumns; ++i) {
          const int e = i / kColumns;
          const int j = i % kColumns;
          sums[j] = multiply_add(a.elements[e], b_[j][k + e], sums[j]);
        }
      }
      write(first, sums);
      first += p_.plan.teams * pitch;
    }
  }

  template <bool kReads>
  __device__ __forceinline__ Stored finished(T sum, const Stored& old) const {
    return kReads ? p_.results.finished(sum, &old) : p_.results.finished(sum);
  }

  template <bool kReads>
  __device__ __forceinline__ void write_wide() const {
    using Elements = Pack<Stored, kColumns>;
    for_each_row(out_ + first_column_, p_.results.row_stride, [&](Stored* first, const Sums& sums) {
      auto& place = *reinterpret_cast<Elements*>(first);
      Elements pack = kReads ? place : Elements{};
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        pack.elements[j] = finished<kReads>(sums[j], pack.elements[j]);
      }
      place = pack;
    });
  }

  template <bool kReads, class Offset>
  __device__ __forceinline__ void write_elements(Stored* tile, Offset pitch, Offset stride) const {
    const Offset step = spacing_ * stride;
    for_each_row(tile + first_column_ * stride, pitch, [&](Stored* first, const Sums& sums) {
      Stored old[kColumns]{};
#pragma unroll
      for (int j = 0; kReads && j < kColumns; ++j) {
        if (own_column(j) < columns_) old[j] = load(first + j * step);
      }
#pragma unroll
      for (int j = 0; j < kColumns; ++j) {
        if (j == 0 || own_column(j) < columns_) {
          store(first + j * step, finished<kReads>(sums[j], old[j]));
        }
      }
    });
  }

  template <bool kReads>
  __device__ __forceinline__ void write_narrow() const {
    write_elements<kReads>(out_, p_.results.row_stride, p_.results.column_stride);
  }

  __device__ __forceinline__ void write_staged() const {
    auto* staging = reinterpret_cast<Stored*>(shared_ + p_.staging_offset);
    const int lead = reinterpret_cast<std::uintptr_t>(out_) % cuda::kPackBytes / sizeof(Stored);
    write_elements<false>(staging + lead, p_.plan.pitch, 1);
    __syncthreads();

    StagedRuns<Stored>{.staging = staging,
                       .lead = lead,
                       .pitch = p_.plan.pitch,
                       .out = out_,
                       .stride = p_.results.row_stride,
                       .count = p_.one_run ? 1 : rows_,
                       .length = p_.one_run ? rows_ * columns_ : columns_}
        .send(p_.packs_of_run);
  }

  const ShallowParams<Stored>& p_;
  unsigned char* shared_;
  Stored* out_;  ///< the tile's first element
  int rows_;     ///< of the tile
  int columns_;
  int first_row_;  ///< of this thread
  int first_column_;
  int spacing_;
  T b_[kColumns][Depth];
};

template <class Stored, int Depth>
__global__ void __launch_bounds__(cuda::kBlock, Shallow::resident_blocks(sizeof(Stored), Depth))
multiply_shallow(const __grid_constant__ ShallowParams<Stored> params) {
  extern __shared__ __align__(16) unsigned char shallow_memory[];
  ShallowBlock<Stored, Depth>(params, shallow_memory).run();
}

}  // namespace

template <class Stored>
void launch(const Job& job, const Shallow& shallow) {
  constexpr std::array kKernels{multiply_shallow<Stored, 1>, multiply_shallow<Stored, 2>,
                                multiply_shallow<Stored, 4>, multiply_shallow<Stored, 8>,
                                multiply_shallow<Stored, Shallow::kMostDepth>};
  const Product& product = job.product;
  const int run = shallow.columns * (shallow.is_one_run(product) ? shallow.rows : 1);
  const ShallowParams<Stored> params{
      .plan = shallow,
      .depth = static_cast<int>(product.depth.size * iteration_count(product.summed)),
      .lanes = SmallDivisor(shallow.lanes),
      .column_tiles =
          SmallDivisor(static_cast<int>(ceil_div(product.columns.size, shallow.columns))),
      .row_tiles = SmallDivisor(static_cast<int>(ceil_div(product.rows.size, shallow.rows))),
      .packs_of_run = SmallDivisor(std::max(run / cuda::pack_width(product.dtype()), 1)),
      .one_run = shallow.is_one_run(product),
      .staging_offset = static_cast<int>(
          round_up(shallow.rows * shallow.a_row_bytes(product.dtype()), cuda::kPackBytes)),
      .results = {product, nullptr},
      .a = {product, kA, shallow.a_in_packs},
      .b = {product, kB, shallow.b_in_packs},
      .nest = {product.batch, {}}};
  cuda::Launcher(job.context)(kKernels[ceil_log2(shallow.depth)],
                              {.blocks = shallow.tiles(product),
                               .shared_bytes = shallow.shared_bytes(product.dtype()),
                               .threads = shallow.threads()},
                              params);
}

template void launch<Half>(const Job&, const Shallow&);
template void launch<BFloat16>(const Job&, const Shallow&);
template void launch<float>(const Job&, const Shallow&);
template void launch<double>(const Job&, const Shallow&);
template void launch<Complex<float>>(const Job&, const Shallow&);
template void launch<Complex<double>>(const Job&, const Shallow&);

}  // namespace warpfuse::matmul_family
