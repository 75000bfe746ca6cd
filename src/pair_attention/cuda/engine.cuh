// The passes are written once, over an *engine* that brings sides to shared memory and multiplies
// them. There are two: `WarpEngine` for every card, and `WarpgroupEngine` for Hopper.
//
//     take_own, release_own    wait for an item's own sides, and let them go
//     take_round, end_round    the same for a round, which stays until `release_previous`
//     start_scores             scores = a·bᵀ, and slopes likewise from the sides' second matrices
//     add_records              adds the product of two tiles of records
//     start_sums               sums += weights·b
//     await_scores, _sums      wait for all products
//     await_turn               until the team before has had its share of the exponentials
//     look_ahead               the item's last step is over
#pragma once

#include "core/element.hpp"
#include "cuda/async_copy.cuh"
#include "pair_attention/cuda/backward_passes.cuh"
#include "pair_attention/cuda/forward_pass.cuh"

namespace warpfuse::pair_attention {

/// What a kernel is compiled for.
template <class Element, Pass ThePass, int Width, Tuning TheTuning, int RowBytes>
struct Variant {
  using Stored = Element;
  static constexpr Pass kPass = ThePass;
  static constexpr int kWidth = Width;
  static constexpr Tuning kTuning = TheTuning;
  static constexpr int kRowBytes = RowBytes;
  static constexpr SideLayout kLayout{ThePass, TheTuning, RowBytes};
};

extern __shared__ __align__(1024) unsigned char side_memory[];

/// Finds things in shared memory.
template <class Chosen>
struct Sides : Chosen {
  using Chosen::kLayout;
  /// In 16-byte words, as the tensor cores count.
  using Address = unsigned;
  static constexpr int kUnit = 16;

  static __device__ __forceinline__ Address second(Address side) {
    return side + kLayout.matrix_bytes / kUnit;
  }
  static __device__ __forceinline__ Address records(Address side) {
    return side + 2 * kLayout.matrix_bytes / kUnit;
  }
  static __device__ __forceinline__ Address own_side(Address set, int held) {
    return set + held * (Chosen::kTuning.teams * kLayout.own_bytes / kUnit);
  }
  static __device__ __forceinline__ Address other_side(Address round, int held) {
    return round + held * (kLayout.other_bytes / kUnit);
  }
  static __device__ __forceinline__ Address team_part(Address round, int team) {
    return other_side(round, Chosen::kTuning.held) + team * (kLayout.team_bytes / kUnit);
  }
  __device__ __forceinline__ Address own_set(int set, int team) const {
    return origin + kLayout.kOwnSets / kUnit + set * (kLayout.own_set_bytes / kUnit) +
           team * (kLayout.own_bytes / kUnit);
  }
  __device__ __forceinline__ Address round(int stage) const {
    return origin + kLayout.rounds / kUnit + stage * (kLayout.round_bytes / kUnit);
  }
  __device__ __forceinline__ Address constant(Constant which) const {
    return origin +
           (which == kLastOnes ? kLayout.last_constant : which * kTileRecordsBytes) / kUnit;
  }

  /// The 16 channels of a tile of records.
  struct Halves {
    Address first;
    Address second;
  };
  __device__ __forceinline__ Halves of_queries(Address records) const {
    return {records, constant(kLastOnes)};
  }
  __device__ __forceinline__ Halves of_keys(Address side) const {
    return {constant(kFirstOnes), records(side)};
  }
  __device__ __forceinline__ Halves of_pickers() const {
    return {constant(kPickers), constant(kZeros)};
  }

  /// By the whole block.
  __device__ __forceinline__ void write_constants() const {
    for (int i = threadIdx.x; i < (kLastOnes + 1) * kTile; i += blockDim.x) {
      const auto which = static_cast<Constant>(i / kTile);
      at<Record>(constant(which))[i % kTile] = constant_record(which);
    }
  }

  template <class T>
  static __device__ __forceinline__ T* at(Address address) {
    return static_cast<T*>(__cvta_shared_to_generic(address * kUnit));
  }

  /// Through a shuffle, or the compiler would read a special register for it at each step.
  Address origin = cuda::uniform(cuda::shared_address(side_memory) / kUnit);
};

template <class Engine>
__device__ __forceinline__ void run_pass(Engine& engine, const PassParams& p, const Item& item,
                                         int team) {
  if constexpr (Engine::kPass == Pass::forward) {
    attend(engine, p, item, item.own_tile + team);
  } else if constexpr (Engine::kPass == Pass::bias) {
    differentiate_bias(engine, p, item, item.own_tile + team);
  } else {
    differentiate_rows(engine, p, item, item.own_tile + team);
  }
}

/// Calls `f.operator()<pass, padded width>()`.
template <class F>
void visit_variant(Pass pass, int width, const F& f) {
  const auto visit_if_chosen = [&]<Pass ThePass, int Width> {
    if (pass == ThePass && padded_width(width) == Width) f.template operator()<ThePass, Width>();
  };
  [&]<int... I>(std::integer_sequence<int, I...>) {
    (visit_if_chosen.template operator()<static_cast<Pass>(I / 4), 16 << I % 4>(), ...);
  }
  (std::make_integer_sequence<int, 16>{});
}

}  // namespace warpfuse::pair_attention
