// Writes the 16 rows of sums that a warp's tensor cores hold, with 16-byte stores at any alignment.
//
// The rows pass through shared memory, where each lies at the same place in its 16 bytes as it
// will in out.
#pragma once

#include <cstdint>

#include "cuda/pairs.cuh"
#include "cuda/tiling.hpp"
#include "cuda/warp.cuh"
#include "matmul/cuda/results.cuh"
#include "matmul/cuda/staging.hpp"

namespace warpfuse::matmul_family {

/// Where some rows of sums go. There may be none.
struct Destination {
  void* first;  ///< in out, or among the partial sums
  int rows;     ///< from `first` to the matrix's edges
  int columns;
};

template <class Stored>
struct StripResults : Results<Stored> {
  StripResults(const Product& product, void* partial_sums)
      : Results<Stored>(product, partial_sums) {
    const Lines lines = lines_of(product, kOut);
    in_rows = lines.dense && !lines.across;
    aligned = !in_rows || lines.aligned();
    const bool whole = partial_sums == nullptr;
    plain = whole && in_rows && aligned && !this->reads_out && lines.length % 8 == 0;
    row_bytes = whole ? 2 * this->row_stride : 4 * this->layout.pitch;
    column_bytes = whole ? 2 * this->column_stride : 4;
  }

  /// The whole of a matrix, which starts `offset` elements into out.
  __device__ __forceinline__ Destination matrix(int split, int index, std::int64_t offset) const {
    void* first = this->out + offset;
    if (this->partials != nullptr) first = this->partial_row(split, index, 0);
    return {first, static_cast<int>(this->rows), static_cast<int>(this->columns)};
  }

  __device__ __forceinline__ Destination moved(const Destination& to, unsigned rows,
                                               unsigned columns) const {
    return {static_cast<char*>(to.first) + rows * row_bytes + columns * column_bytes,
            to.rows - static_cast<int>(rows), to.columns - static_cast<int>(columns)};
  }

  std::int64_t row_bytes;
  std::int64_t column_bytes;
  bool in_rows;  ///< a row's elements are neighbours
  bool aligned;  ///< or not `in_rows`: either way rows are staged at multiples of 16 bytes
  bool plain;    ///< out is only written, in whole and aligned packs
};

template <class Stored, int Width>
class Strip {
 public:
  /// As `multiply_add` leaves them.
  using Sums = float[Width / 8][4];

  /// The whole warp calls it. `staging` has strip_bytes(Width).
  static __device__ __forceinline__ void write(const StripResults<Stored>& results,
                                               const Destination& to, const Sums& sums,
                                               unsigned char* staging) {
    if (to.rows <= 0 || to.columns <= 0) return;
    __builtin_assume(__isGlobal(to.first));
    const Strip strip(results, to, staging);
    if (results.plain) return strip.write_plainly(sums);
    if (results.partials != nullptr)
      return strip.write_partials(static_cast<float*>(to.first), sums);
    if (results.reads_out) {
      strip.for_each_element([](const Stored* out, Stored* staged) { *staged = *out; });
      __syncwarp();
    }
    strip.stage(sums);
    __syncwarp();
    strip.send();
    __syncwarp();
  }

 private:
  static constexpr int kPitch = line_bytes(Width);
  static constexpr int kPack = cuda::kPackWidth<Stored>;

  __device__ __forceinline__ Strip(const StripResults<Stored>& results, const Destination& to,
                                   unsigned char* staging)
      : results_(results),
        out_(static_cast<Stored*>(to.first)),
        staging_(staging),
        rows_(min(kStripRows, to.rows)),
        columns_(min(Width, to.columns)),
        one_run_(!results.aligned && results.row_stride == columns_) {}

  static __device__ __forceinline__ int past_alignment(const Stored* address) {
    return reinterpret_cast<std::uintptr_t>(address) % cuda::kPackBytes;
  }

  __device__ __forceinline__ Stored* staged_row(int row) const {
    int offset = row * kPitch;
    if (!results_.aligned) {
      offset = one_run_ ? past_alignment(out_) + row * columns_ * static_cast<int>(sizeof(Stored))
                        : offset + past_alignment(out_ + row * results_.row_stride);
    }
    return reinterpret_cast<Stored*>(staging_ + offset);
  }

  /// The two sums that this lane holds of a square's upper or lower half.
  __device__ __forceinline__ std::uint32_t rounded(const float (&square)[4], int half) const {
    return cuda::round_pair<Stored>(results_.alpha * square[2 * half],
                                    results_.alpha * square[2 * half + 1]);
  }

  __device__ __forceinline__ void write_plainly(const Sums& sums) const {
    auto* pairs = reinterpret_cast<std::uint32_t*>(staging_ + cuda::lane_index() / 4 * kPitch) +
                  cuda::lane_index() % 4;
#pragma unroll
    for (int j = 0; j < Width / 8; ++j) {
      pairs[4 * j] = rounded(sums[j], 0);
      pairs[4 * j + 8 * kPitch / 4] = rounded(sums[j], 1);
    }
    __syncwarp();
    constexpr int kLanes = Width / kPack;  // for each row
    const int first_row = cuda::lane_index() / kLanes;
    const int column = cuda::lane_index() % kLanes * kPack;
    const int rows_left = column < columns_ ? rows_ - first_row : 0;
    Stored* to = out_ + first_row * results_.row_stride + column;
    const unsigned char* from = staging_ + first_row * kPitch + 2 * column;
#pragma unroll
    for (int row = 0; row < kStripRows; row += cuda::kWarp / kLanes) {
      const uint4 pack = *reinterpret_cast<const uint4*>(from + row * kPitch);
      if (row < rows_left) *reinterpret_cast<uint4*>(to + row * results_.row_stride) = pack;
    }
    __syncwarp();
  }

  __device__ __forceinline__ void write_partials(float* partials, const Sums& sums) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = cuda::lane_index() / 4 + 8 * half;
      const int column = 2 * (cuda::lane_index() % 4);
      float* first = partials + row * results_.layout.pitch + column;
#pragma unroll
      for (int j = 0; j < Width / 8; ++j) {
        if (row < rows_ && column + 8 * j < columns_) {
          *reinterpret_cast<float2*>(first + 8 * j) = {sums[j][2 * half], sums[j][2 * half + 1]};
        }
      }
    }
  }

  /// With lanes along whichever axis is closer in out.
  template <class Move>
  __device__ __forceinline__ void for_each_element(const Move& move) const {
    const bool down = abs(results_.row_stride) < abs(results_.column_stride) && rows_ > 1;
#pragma unroll 4
    for (int i = cuda::lane_index(); i < (down ? kStripRows * columns_ : rows_ * Width);
         i += cuda::kWarp) {
      const int row = down ? i % kStripRows : i / Width;
      const int column = down ? i / kStripRows : i % Width;
      if (row < rows_ && column < columns_) {
        move(out_ + row * results_.row_stride + column * results_.column_stride,
             staged_row(row) + column);
      }
    }
  }

  __device__ __forceinline__ void stage(const Sums& sums) const {
    const int column = 2 * (cuda::lane_index() % 4);
    // In one run, what lies past a row's end is the next row.
    const int room = (one_run_ ? columns_ : Width) - column;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Stored* first = staged_row(cuda::lane_index() / 4 + 8 * half) + column;
      if (results_.reads_out) {
#pragma unroll
        for (int j = 0; j < Width / 8; ++j) {
#pragma unroll
          for (int e = 0; e < 2; ++e) {
            Stored* staged = first + 8 * j + e;
            if (8 * j + e < room) *staged = results_.finished(sums[j][2 * half + e], staged);
          }
        }
      } else {
#pragma unroll
        for (int j = 0; j < Width / 8; ++j) {
          const std::uint32_t both = rounded(sums[j], half);
          if (8 * j < room) first[8 * j].bits = static_cast<std::uint16_t>(both);
          if (8 * j + 1 < room) first[8 * j + 1].bits = static_cast<std::uint16_t>(both >> 16U);
        }
      }
    }
  }

  /// By `Lanes` lanes, of which this is number `member`.
  template <int Lanes>
  static __device__ __forceinline__ void send_run(Stored* to, const Stored* from, int count,
                                                  int member) {
    const int head = min(count, (kPack - past_alignment(to) / 2) % kPack);
    const int tail = head + (count - head) / kPack * kPack;
#pragma unroll 1
    for (int i = head + member * kPack; i < tail; i += Lanes * kPack) {
      *reinterpret_cast<uint4*>(to + i) = *reinterpret_cast<const uint4*>(from + i);
    }
#pragma unroll 1
    for (int i = member; i < head + count - tail; i += Lanes) {
      const int element = i < head ? i : i - head + tail;
      to[element] = from[element];
    }
  }

  __device__ __forceinline__ void send() const {
    if (!results_.in_rows) {
      for_each_element([](Stored* out, const Stored* staged) { *out = *staged; });
    } else if (one_run_) {
      send_run<cuda::kWarp>(out_, staged_row(0), rows_ * columns_, cuda::lane_index());
    } else {
      constexpr int kFewer = std::min(Width / kPack, 8);  // the ends of a row occupy eight
#pragma unroll 1
      for (int row = cuda::lane_index() / kFewer; row < rows_; row += cuda::kWarp / kFewer) {
        send_run<kFewer>(out_ + row * results_.row_stride, staged_row(row), columns_,
                         cuda::lane_index() % kFewer);
      }
    }
  }

  const StripResults<Stored>& results_;
  Stored* out_;
  unsigned char* staging_;
  int rows_;
  int columns_;
  bool one_run_;  ///< the rows follow each other without a gap
};

/// Moves each strip up by one, and zeros in behind. A loop over strips then needs no unrolling.
template <int Strips, int Squares>
__device__ __forceinline__ void drop_first_strip(float (&sums)[Strips][Squares][4]) {
#pragma unroll
  for (int i = 0; i < Strips; ++i) {
#pragma unroll
    for (int e = 0; e < 4 * Squares; ++e) {
      sums[i][e / 4][e % 4] = i + 1 < Strips ? sums[(i + 1) % Strips][e / 4][e % 4] : 0;
    }
  }
}

}  // namespace warpfuse::matmul_family
