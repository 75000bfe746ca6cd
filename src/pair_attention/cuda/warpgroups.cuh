// The Hopper kernel. A block stays for many items. Its teams are warpgroups, and one more serves
// them: a feeder, and three scrubbers.
#pragma once

#include "cuda/launch.cuh"
#include "pair_attention/cuda/feeder.cuh"
#include "pair_attention/cuda/scrubber.cuh"
#include "pair_attention/cuda/warpgroup_engine.cuh"

namespace warpfuse::pair_attention {

template <class Chosen>
__global__ void __launch_bounds__((Chosen::kTuning.teams + 1) * kTeam, 1)
attend_in_warpgroups([[maybe_unused]] const __grid_constant__ WarpgroupParams params) {
#if __CUDA_ARCH__ >= 900
  constexpr int kTeams = Chosen::kTuning.teams;
  const PassParams& p = params.pass;
  const Rings<Chosen> rings;
  if (threadIdx.x == 0) rings.open();
  if (threadIdx.x == cuda::kWarp) {
    cuda::prefetch(params.sides[0][0].map);
    if (Chosen::kPass != Pass::forward) cuda::prefetch(params.sides[0][1].map);
    for (const Map& other : params.sides[1]) cuda::prefetch(other.map);
  }
  rings.write_constants();
  cuda::publish_stores();
  __syncthreads();
  // A pass may start as soon as the one before has, but must not end before it.
  if (!p.follows_pass) cuda::only_await_predecessor();
  cuda::admit_successor();

  const auto for_each_item = [&](const auto& f) {
#pragma unroll 1
    for (int index = blockIdx.x; index < p.work.items(); index += gridDim.x) f(p.work.item(index));
  };
  const int warp = cuda::warp_index();
  const int team = warp / 4;
  if (team == kTeams) {
    cuda::give_registers<kTeams == 2 ? 40 : 32>();
    if (warp % 4 == 0) {
      Feeder<Chosen> feeder(params);
      for_each_item([&](const Item& item) { feeder.feed(item); });
      cuda::only_await_predecessor();
    } else if (Rings<Chosen>::scrubs(p)) {
      Scrubber<Chosen> scrubber;
      for_each_item([&](const Item& item) { scrubber.scrub(item, warp % 4 - 1); });
    }
  } else {
    cuda::take_registers<kTeams == 2 ? 232 : 160>();
    WarpgroupEngine<Chosen> engine(p, team);
    while (engine.has_item()) {
      const Item item = engine.item();
      if (team < item.teams) {
        run_pass(engine, p, item, team);
      } else {
        engine.sit_out(item);
      }
    }
  }
#endif
}

template <class Chosen>
void launch_variant(const Context& context, const BatchSizes& batch, const PassParams& pass) {
  const auto of_side = [&](const SideStacks& side, const Stack& stack) {
    return map_of(stack, batch, side.length, pass.width, Chosen::kWidth);
  };
  const SideStacks& queries = Chosen::kPass == Pass::keys ? pass.other : pass.own;
  const SideStacks& keys = Chosen::kPass == Pass::keys ? pass.own : pass.other;
  const WarpgroupParams params{
      {{of_side(pass.own, pass.own.first), of_side(pass.own, pass.own.second)},
       {of_side(pass.other, pass.other.first), of_side(pass.other, pass.other.second)}},
      map_of(pass.streamed, batch, queries.length, keys.length, kTile),
      pass};
  constexpr int kBytes = Chosen::kLayout.end + kControlBytes;
  static_assert(kBytes <= 227 << 10);
  const cuda::Launcher launch(context);
  launch(attend_in_warpgroups<Chosen>,
         {.blocks = params.pass.work.resident_blocks(launch.traits().multiprocessors),
          .shared_bytes = kBytes,
          .threads = (Chosen::kTuning.teams + 1) * kTeam},
         params);
}

template <class Stored>
void launch_in_warpgroups(const Context& context, Pass pass, Tuning tuning, const BatchSizes& batch,
                          const PassParams& params) {
  visit_variant(pass, params.width, [&]<Pass ThePass, int Width> {
    const auto launch = [&]<int Padded, Tuning Chosen> {
      launch_variant<Variant<Stored, ThePass, Padded, Chosen, 2 * Padded>>(context, batch, params);
    };
    if constexpr (ThePass != Pass::bias && Width <= kWidestStreaming) {
      constexpr int kPadded = std::max(Width, kNarrowestStreaming);
      if (tuning.streams_bias)
        return launch.template operator()<kPadded, streaming_tuning(ThePass, kPadded)>();
    }
    if constexpr (suits_two_teams(ThePass, Width, 1)) {
      if (tuning == kKeysInTwoTeams) return launch.template operator()<Width, kKeysInTwoTeams>();
    }
    launch.template operator()<Width, hopper_tuning(ThePass, Width)>();
  });
}

}  // namespace warpfuse::pair_attention
