#include "core/element_access.hpp"
#include "core/indexer.hpp"
#include "core/raw_element.hpp"
#include "cuda/launch.cuh"
#include "cuda/strided_copy.hpp"

namespace warpfuse::cuda {
namespace {

using enum StridedCopy::Slot;

struct Side {
  std::int64_t size;
  std::int64_t to_stride;
  std::int64_t from_stride;
};

Side side_of(const Dim& dim) { return {dim.size, dim.strides[kTo], dim.strides[kFrom]}; }

/// A thread of `copy_lines` has this many packs in flight.
constexpr int kPacksAtOnce = 2;

struct LinesParams {
  void* to;
  const void* from;
  SignFlip flip;
  Side line;
  std::int64_t packs;
  Divisor packs_per_line;
  Indexer<> outer;
};

/// Cuts each line where `to` is aligned, so that its stores are wide whatever `from`'s layout. The
/// L1 cache joins narrow loads, but nothing would join narrow stores.
template <class Bits>
__global__ void __launch_bounds__(kBlock)
copy_lines(const __grid_constant__ LinesParams p) {
  constexpr int kWidth = kPackWidth<Bits>;
  using Elements = Pack<Bits, kWidth>;
  struct Piece {
    Bits* to;
    const Bits* from;
    int begin;
    int end;
  } pieces[kPacksAtOnce];
#pragma unroll
  for (int i = 0; i < kPacksAtOnce; ++i) {
    const std::int64_t pack = (std::int64_t{blockIdx.x} * kPacksAtOnce + i) * kBlock + threadIdx.x;
    const auto [line, within] = p.packs_per_line.divide(pack);
    const Offsets offsets = p.outer(line);
    Bits* to = static_cast<Bits*>(p.to) + offsets[kTo];
    const int lead = p.line.to_stride != 1
                         ? 0
                         : reinterpret_cast<std::uintptr_t>(to) % kPackBytes / sizeof(Bits);
    const std::int64_t first = within * kWidth - lead;
    pieces[i] = {
        to + first * p.line.to_stride,
        static_cast<const Bits*>(p.from) + offsets[kFrom] + first * p.line.from_stride,
        within == 0 ? lead : 0,
        pack < p.packs ? static_cast<int>(std::min<std::int64_t>(kWidth, p.line.size - first)) : 0};
  }
  await_predecessor();

  Bits values[kPacksAtOnce][kWidth];
#pragma unroll
  for (int i = 0; i < kPacksAtOnce; ++i) {
#pragma unroll
    for (int e = 0; e < kWidth; ++e) {
      const bool inside = p.from != nullptr && e >= pieces[i].begin && e < pieces[i].end;
      values[i][e] = inside ? load(pieces[i].from + e * p.line.from_stride) : Bits{};
    }
  }
#pragma unroll
  for (int i = 0; i < kPacksAtOnce; ++i) {
    Elements elements;
#pragma unroll
    for (int e = 0; e < kWidth; ++e) elements.elements[e] = p.flip(values[i][e]);
    if (p.line.to_stride == 1 && pieces[i].end - pieces[i].begin == kWidth) {
      *reinterpret_cast<uint4*>(pieces[i].to) = __builtin_bit_cast(uint4, elements);
      continue;
    }
#pragma unroll
    for (int e = 0; e < kWidth; ++e) {
      if (e >= pieces[i].begin && e < pieces[i].end) {
        store(pieces[i].to + e * p.line.to_stride, elements.elements[e]);
      }
    }
  }
}

template <class Bits>
void launch_lines(const Context& context, const StridedCopy& copy) {
  constexpr int kWidth = kPackWidth<Bits>;
  const Loop outer = outer_dims(copy.loop);
  const bool aligned =
      reinterpret_cast<std::uintptr_t>(copy.to.data) % kPackBytes == 0 &&
      std::ranges::all_of(outer, [](const Dim& dim) { return dim.strides[kTo] % kWidth == 0; });
  const std::int64_t per_line = ceil_div(copy.loop[0].size + (aligned ? 0 : kWidth - 1), kWidth);
  const std::int64_t packs = per_line * iteration_count(outer);
  Launcher launch(context);
  launch(copy_lines<Bits>, {ceil_div(packs, kPacksAtOnce * kBlock)},
         LinesParams{copy.to.data, copy.from.data, SignFlip(copy.from, copy.to),
                     side_of(copy.loop[0]), packs, Divisor(per_line), Indexer<>(outer)});
}

/// A thread of `copy_turning` moves this many elements.
template <class Bits>
constexpr int kTurnedAtOnce = TurnedTile::elements_of_thread(sizeof(Bits));

struct TurningParams {
  void* to;
  const void* from;
  SignFlip flip;
  Side written;  ///< along which `to` steps least
  Side read;     ///< and `from`
  int written_log2;
  int read_log2;
  SmallDivisor written_tiles;
  SmallDivisor read_tiles;
  Indexer<> outer;
};

/// Calls `visit(i, fast, slow)` for each of this thread's elements in a tile whose faster side,
/// 2^fast_log2, is at most a block.
template <int Count, class Visit>
__device__ __forceinline__ void for_each_in_tile(int fast_log2, const Visit& visit) {
  const int fast = threadIdx.x & ((1 << fast_log2) - 1);
  const int slow = threadIdx.x >> fast_log2;
#pragma unroll
  for (int i = 0; i < Count; ++i) visit(i, fast, slow + i * (kBlock >> fast_log2));
}

/// Turns tiles in shared memory, so that both sides' accesses are coalesced.
template <class Bits>
__global__ void __launch_bounds__(kBlock)
copy_turning(const __grid_constant__ TurningParams p) {
  constexpr int kCount = kTurnedAtOnce<Bits>;
  constexpr int kPadding = sizeof(Bits) == 2 ? 2 : 1;
  __shared__ Bits tile[kBlock * (kCount + kPadding)];
  const int pitch = (1 << p.read_log2) + kPadding;

  const auto [rest, read_tile] = p.read_tiles.divide(blockIdx.x);
  const auto [outer, written_tile] = p.written_tiles.divide(rest);
  const std::int64_t x = std::int64_t{written_tile} << p.written_log2;
  const std::int64_t y = std::int64_t{read_tile} << p.read_log2;
  const Offsets offsets = p.outer(outer);
  Bits* to =
      static_cast<Bits*>(p.to) + offsets[kTo] + x * p.written.to_stride + y * p.read.to_stride;
  const Bits* from = static_cast<const Bits*>(p.from) + offsets[kFrom] + x * p.written.from_stride +
                     y * p.read.from_stride;
  const int written = static_cast<int>(std::min<std::int64_t>(kBlock, p.written.size - x));
  const int read = static_cast<int>(std::min<std::int64_t>(kBlock, p.read.size - y));
  await_predecessor();

  Bits values[kCount];
  const std::int64_t from_step = (kBlock >> p.read_log2) * p.written.from_stride;
  for_each_in_tile<kCount>(p.read_log2, [&](int i, int r, int w) {
    from += i == 0 ? r * p.read.from_stride + w * p.written.from_stride : from_step;
    values[i] = r < read && w < written ? load(from) : Bits{};
  });
  for_each_in_tile<kCount>(p.read_log2,
                           [&](int i, int r, int w) { tile[w * pitch + r] = p.flip(values[i]); });
  __syncthreads();
  const std::int64_t to_step = (kBlock >> p.written_log2) * p.read.to_stride;
  for_each_in_tile<kCount>(p.written_log2, [&](int i, int w, int r) {
    to += i == 0 ? r * p.read.to_stride + w * p.written.to_stride : to_step;
    if (r < read && w < written) store(to, tile[w * pitch + r]);
  });
}

template <class Bits>
void launch_turning(const Context& context, const StridedCopy& copy, int turned) {
  const Side written = side_of(copy.loop[0]);
  const Side read = side_of(copy.loop[turned]);
  Loop outer;
  for (int d = 1; d < copy.loop.size(); ++d) {
    if (d != turned) outer.push_back(copy.loop[d]);
  }
  const auto [written_log2, read_log2] = TurnedTile(copy, turned);
  const std::int64_t written_tiles = ceil_div(written.size, 1 << written_log2);
  const std::int64_t read_tiles = ceil_div(read.size, 1 << read_log2);
  Launcher launch(context);
  launch(copy_turning<Bits>, {written_tiles * read_tiles * iteration_count(outer)},
         TurningParams{copy.to.data, copy.from.data, SignFlip(copy.from, copy.to), written, read,
                       written_log2, read_log2, SmallDivisor(static_cast<int>(written_tiles)),
                       SmallDivisor(static_cast<int>(read_tiles)), Indexer<>(outer)});
}

}  // namespace

void launch_copy(const Context& context, const StridedCopy& copy) {
  visit_bits(itemsize(copy.to.dtype), [&]<class Bits>(Tag<Bits>) {
    if constexpr (sizeof(Bits) > 1) {
      const int turned = copy.turned_dimension();
      turned == 0 ? launch_lines<Bits>(context, copy) : launch_turning<Bits>(context, copy, turned);
    }
  });
}

}  // namespace warpfuse::cuda
