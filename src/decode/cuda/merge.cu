// merge_attention: a thread takes one channel of one query through all the parts.
#include "core/dispatch.hpp"
#include "core/indexer.hpp"
#include "cuda/launch.cuh"
#include "decode/results.hpp"

namespace warpfuse::cuda {
namespace {

using namespace decode;

struct Merging {
  Operand out;
  Operand outs;
  Operand lse;
  Operand lses;
  Dim parts;
  Dim channels;
  std::int64_t threads;
  Divisor by_channels;
  Indexer<> rows;
};

template <class Stored>
__global__ void __launch_bounds__(kBlock)
merge(const __grid_constant__ Merging p) {
  await_predecessor();
  if (global_thread() >= p.threads) return;
  const auto [row, channel] = p.by_channels.divide(global_thread());
  const Offsets at = advanced(p.rows(row), p.channels.strides, channel);
  const bool has_channels = p.channels.size > 0;
  const auto lse_of = [&](std::int64_t part) {
    return p.lses.apply_signs(
        p.lses.as<float>()[at[Merge::kLses] + part * p.parts.strides[Merge::kLses]]);
  };

  State state{kLowest<float>, 0};
#pragma unroll 4
  for (std::int64_t part = 0; part < p.parts.size; ++part)
    state.peak = fmaxf(state.peak, lse_of(part));
  float weighted = 0;
#pragma unroll 4
  for (std::int64_t part = 0; part < p.parts.size; ++part) {
    const Stored* element =
        p.outs.as<Stored>() + at[Merge::kOuts] + part * p.parts.strides[Merge::kOuts];
    const float value = has_channels ? convert<float>(*element) : 0;
    const float lse = lse_of(part);
    const float weight = exp_below(lse, state.peak);
    state.sum += weight;
    weighted += lse == kMinusInfinity<float> ? 0 : weight * value;
  }

  const Normalisation normal = normalisation(state);
  if (has_channels) {
    p.out.as<Stored>()[at[Merge::kOut]] =
        convert<Stored>(p.out.apply_signs(p.outs.apply_signs(weighted * normal.factor)));
  }
  if (channel == 0) p.lse.as<float>()[at[Merge::kLse]] = p.lse.apply_signs(normal.lse);
}

}  // namespace

template <>
void solve(const Context& context, const Merge& problem) {
  const std::int64_t channels = std::max<std::int64_t>(problem.channels.size, 1);
  const Merging merging{problem.out,
                        problem.outs,
                        problem.lse,
                        problem.lses,
                        problem.parts,
                        problem.channels,
                        channels * iteration_count(problem.rows),
                        Divisor(channels),
                        Indexer<>(problem.rows)};
  visit_float(problem.out.dtype, [&]<class Stored>(Tag<Stored>) {
    if constexpr (sizeof(Stored) <= 4)
      Launcher{context}(merge<Stored>, {ceil_div(merging.threads, kBlock)}, merging);
  });
}

}  // namespace warpfuse::cuda
