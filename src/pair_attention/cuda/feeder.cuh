// The warp that keeps the rings filled, through the copy engine.
#pragma once

#include "pair_attention/cuda/rings.cuh"

namespace warpfuse::pair_attention {

static_assert(kMappedAxes == cuda::kMapRank - 2);

struct Map {
  CUtensorMap map;
  /// All ones along the batch axes that the map has, and 0 along those that it is broadcast over.
  int moves[kMappedAxes];
};

struct WarpgroupParams {
  Map sides[2][2];  ///< of the own side and the other, each its first matrix and its second
  Map streamed;
  PassParams pass;
};

inline Map map_of(const Stack& stack, const BatchSizes& batch, int rows, int columns,
                  int box_columns) {
  if (!stack.given()) return {};
  constexpr std::uint64_t kUnusedStride = 16;
  const auto bytes = [](std::int64_t stride) { return stride == 0 ? kUnusedStride : 2 * stride; };
  cuda::MappedArray array{stack.elements.data,
                          {static_cast<std::uint64_t>(columns), static_cast<std::uint64_t>(rows)},
                          {bytes(stack.row_stride)}};
  Map result{};
  for (int axis = 0; axis < kMappedAxes; ++axis) {
    const bool moves = stack.steps[axis] != 0;
    array.sizes[2 + axis] = moves ? batch[axis] : 1;
    array.strides[1 + axis] = bytes(stack.steps[axis]);
    result.moves[axis] = moves ? ~0 : 0;
  }
  result.map = cuda::tensor_map(array, kTile, line_bytes(box_columns));
  return result;
}

#if __CUDA_ARCH__ >= 900

/// Each lane finds where one member lies. The copies are uniform, which keeps them cheap.
template <class Chosen>
class Feeder : Rings<Chosen> {
  using Base = Rings<Chosen>;
  using Base::control, Base::kLayout, Base::kPass, Base::other_, Base::own_;

 public:
  __device__ __forceinline__ explicit Feeder(const WarpgroupParams& params) : p_(params) {}

  __device__ __forceinline__ void feed(const Item& item) {
    if constexpr (kPass != Pass::bias) feed_own(item);
#pragma unroll 1
    for (int round = 0; round < Base::rounds_of(item); ++round, other_.advance()) {
      const unsigned sides = Base::round(other_.slot);
      cuda::Barrier& filled = control().filled[other_.slot];
      if (kPass == Pass::bias && round % cuda::kWarp == 0) find(item, round);
      if (other_.lap > 0) control().emptied[other_.slot].await(other_.lap - 1);
      __syncwarp();
      if (cuda::lane_index() == 0) {
        filled.expect(Base::sides_of(item) * kLayout.other_bytes + item.teams * kLayout.team_bytes);
      }
#pragma unroll 1
      for (int i = 0; i < Base::sides_of(item); ++i) {
        copy_side<kOther>(Base::other_side(sides, Base::first_side(item) + i),
                          kPass == Pass::bias ? round : i,
                          kPass == Pass::bias ? item.other_tile + i : round, filled);
      }
#pragma unroll 1
      for (int team = 0; kLayout.team_bytes > 0 && team < item.teams; ++team) {
        const unsigned part = Base::team_part(sides, team);
        if constexpr (kPass == Pass::bias) {
          copy_side<kOwn>(part, round, item.own_tile + team, filled);
        } else {
          copy_bias(part, item.own_tile + team, round, filled);
        }
      }
    }
  }

 private:
  enum Which : int { kOwn, kOther };

  __device__ __forceinline__ void find(const Item& item, int first_member) {
    p_.pass.positions.for_each_axis(
        item.matrix + min(first_member + cuda::lane_index(), item.members - 1),
        [&](int axis, int index) {
#pragma unroll
          for (int i = 0; i < kMappedAxes; ++i) indices_[i] = axis == i ? index : indices_[i];
        });
  }

  static __device__ __forceinline__ std::int64_t offset(const Stack& stack,
                                                        const int (&indices)[kMappedAxes]) {
    return indices[0] * stack.steps[0] + indices[1] * stack.steps[1] + indices[2] * stack.steps[2];
  }

  /// Calls `f(indices)` in one lane.
  template <class F>
  __device__ __forceinline__ void with_member(int member, const F& f) const {
    int at[kMappedAxes];
#pragma unroll
    for (int i = 0; i < kMappedAxes; ++i) at[i] = cuda::shuffle(indices_[i], member);
    if (cuda::is_elected()) f(at);
  }

  static __device__ __forceinline__ void copy_box(unsigned target, const Map& from, int column,
                                                  int row, const int (&at)[kMappedAxes],
                                                  cuda::Barrier& barrier) {
    cuda::copy_box(
        Base::template at<void>(target), from.map,
        {column, row, at[0] & from.moves[0], at[1] & from.moves[1], at[2] & from.moves[2]},
        barrier);
  }

  __device__ __forceinline__ void copy_bias(unsigned target, int own_tile, int other_tile,
                                            cuda::Barrier& barrier) const {
    const int key_tile = kPass == Pass::keys ? own_tile : other_tile;
    const int query_tile = kPass == Pass::keys ? other_tile : own_tile;
    with_member(0, [&](const auto& at) {
      copy_box(target, p_.streamed, key_tile * kTile, query_tile * kTile, at, barrier);
    });
  }

  template <Which kWhich>
  __device__ __forceinline__ void copy_side(unsigned side, int member, int tile,
                                            cuda::Barrier& barrier) const {
    constexpr bool kWhole = kWhich == kOther || kPass != Pass::forward;
    with_member(member, [&](const auto& at) {
#pragma unroll
      for (int box = 0; box < (1 + kWhole) * Base::kBoxes; ++box) {
        copy_box(side + box * Base::kBoxBytes / Base::kUnit, p_.sides[kWhich][box / Base::kBoxes],
                 box % Base::kBoxes * Base::kLineBytes / 2, tile * kTile, at, barrier);
      }
      if constexpr (kWhole) {
        const Stack& records = (kWhich == kOwn ? p_.pass.own : p_.pass.other).records;
        cuda::copy_range(Base::template at<void>(Base::records(side)),
                         records_in(records, offset(records, at)) + tile * kTile, kTileRecordsBytes,
                         barrier);
      }
    });
  }

  __device__ __forceinline__ void feed_own(const Item& item) {
    const PassParams& p = p_.pass;
    const int first = first_held<Chosen>(item);
    find(item, 0);
    if (own_.lap > 0) control().own_emptied[own_.slot].await(own_.lap - 1);
    if (cuda::lane_index() < item.members) {
      control().offsets[own_.slot][first + cuda::lane_index()] = {offset(p.targets[0], indices_),
                                                                  offset(p.targets[1], indices_),
                                                                  offset(p.row_results, indices_)};
    }
    cuda::Barrier& filled = control().own_filled[own_.slot];
    filled.arrive_if(cuda::lane_index() != 0);
    if (cuda::lane_index() == 0) filled.expect(item.members * item.teams * kLayout.own_bytes);
#pragma unroll 1
    for (int member = 0; member < item.members; ++member) {
#pragma unroll 1
      for (int team = 0; team < item.teams; ++team) {
        copy_side<kOwn>(Base::own_side(Base::own_set(own_.slot, team), first + member), member,
                        item.own_tile + team, filled);
      }
    }
    own_.advance();
  }

  const WarpgroupParams& p_;
  int indices_[kMappedAxes]{};
};

#endif

}  // namespace warpfuse::pair_attention
