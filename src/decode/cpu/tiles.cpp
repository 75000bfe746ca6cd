#include "decode/cpu/tiles.hpp"

#include <algorithm>
#include <cstring>

#include "cpu/transpose.hpp"
#include "decode/keys.hpp"

namespace warpfuse::cpu::attention {
namespace {

constexpr int kPackBytes = 16;

/// How many positions from `place` on lie in consecutive slots.
int run_from(const Placement& placement, const Place& place) {
  if (placement.kind == Placement::Kind::own_row) return kTileKeys;
  return placement.kind == Placement::Kind::pages ? placement.page_size - place.slot : 1;
}

void fill_offsets(const Array<4>& cache, const Place& place, int run, std::int64_t* offsets) {
  const int width = itemsize(cache.dtype);
  const std::int64_t stride = cache.strides[2] * width;
  std::int64_t offset = cache.offset(place.row, 0, place.slot) * width;
  for (int i = 0; i < run; ++i, offset += stride) offsets[i] = offset;
}

/// Moves the same `Bytes` of each row.
template <int Bytes>
void copy_column(const Rows from, std::int64_t offset, std::byte* to, std::int64_t to_pitch) {
  for (int i = 0; i < from.count; ++i) {
    std::memcpy(to + i * to_pitch, from.base + offset + from.offsets[i], Bytes);
  }
}

/// Whether each row starts `bytes` after the one before.
bool evenly_spaced(const Rows& rows, std::int64_t bytes) {
  const std::int64_t* end = rows.offsets + rows.count;
  return std::adjacent_find(rows.offsets, end, [=](auto a, auto b) { return b - a != bytes; }) ==
         end;
}

}  // namespace

void Tile::locate(const Attention& problem, const Job& job, int begin) {
  const int row = job.bundle.row;
  const int cached = job.bundle.span.cached;
  first = begin;
  count = std::min(job.end - begin, kTileKeys);
  if (count == 0) return;
  const Placement& placement = problem.placement;
  for (int i = 0; i < count;) {
    const Place place = first + i < cached ? place_of(placement, row, first + i)
                                           : place_to_append(placement, row, first + i);
    const int run = std::min(run_from(placement, place), count - i);
    fill_offsets(problem.k_cache.values, place, run, &keys[i]);
    fill_offsets(problem.v_cache.values, place, run, &values[i]);
    i += run;
  }
  std::fill(keys.begin() + count, keys.end(), keys[0]);
  std::fill(values.begin() + count, values.end(), values[0]);
}

CacheReader::CacheReader(const Cache& cache, int dim, int pitch)
    : cache_(cache),
      width_(itemsize(cache.values.dtype)),
      dim_(dim),
      pitch_(pitch),
      dense_(cache.values.strides[3] == 1 && cache.pack_stride * width_ == kPackBytes) {}

template <class Bits>
void CacheReader::gather(const Rows& rows, std::byte* to) const {
  constexpr int kWidth = sizeof(Bits);
  constexpr int kPack = kPackBytes / kWidth;
  const std::int64_t stride = cache_.values.strides[3];
  if (cache_.pack_stride == kPack * stride && std::min(rows.count, dim_) >= kTransposeSide<Bits> &&
      evenly_spaced(rows, kWidth)) {
    return transpose(reinterpret_cast<const Bits*>(rows.base + rows.offsets[0]), stride,
                     reinterpret_cast<Bits*>(to), pitch_, dim_, rows.count);
  }
  int channel = 0;
  for (; stride == 1 && channel + kPack <= dim_; channel += kPack) {
    copy_column<kPackBytes>(rows, channel_offset<Bits>(cache_, channel) * kWidth,
                            to + channel * kWidth, pitch_ * kWidth);
  }
  for (; channel < dim_; ++channel) {
    copy_column<kWidth>(rows, channel_offset<Bits>(cache_, channel) * kWidth, to + channel * kWidth,
                        pitch_ * kWidth);
  }
}

Rows CacheReader::read(int kv_head, const TileOffsets& offsets, int count, Stage& stage) const {
  const Rows rows = in_place(kv_head, offsets, count);
  if (reads_in_place()) return rows;
  std::byte* staged = stage.bytes.data();
  const int row_bytes = pitch_ * width_;
  for (int i = 0; i < kTileKeys; ++i) stage.offsets[i] = i < count ? i * row_bytes : 0;
  if (dim_ < pitch_) std::memset(staged, 0, count * row_bytes);
  if (dense_) {
    for (int i = 0; i < count; ++i) {
      std::memcpy(staged + i * row_bytes, rows.base + offsets[i], dim_ * width_);
    }
  } else {
    visit_unsigned(width_, [&]<class Bits>(Tag<Bits>) { gather<Bits>(rows, staged); });
  }
  return {staged, stage.offsets.data(), count};
}

Upcoming CacheReader::upcoming(int kv_head, const TileOffsets& offsets, int count) {
  if (dense_) return {in_place(kv_head, offsets, count), dim_ * width_};
  if (count == 0 || cache_.values.strides[2] * width_ != kPackBytes) return {};
  // Paddle's keys: each pack is a run across the tile.
  const int packs = dim_ * width_ / kPackBytes;
  for (int i = 0; i < packs; ++i) pack_offsets_[i] = offsets[0] + i * cache_.pack_stride * width_;
  return {{head(kv_head), pack_offsets_.data(), packs}, count * kPackBytes};
}

}  // namespace warpfuse::cpu::attention
