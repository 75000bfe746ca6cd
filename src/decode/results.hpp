// From a query's softmax state and weighted values to its results.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/softmax_state.hpp"
#include "decode/keys.hpp"

namespace warpfuse::decode {

using State = SoftmaxState<float>;

/// What turns Σ e^(score - state.peak)·value into the result, and the log of the denominator.
struct Normalisation {
  float factor;
  float lse;
};

WARPFUSE_SHARED Normalisation normalisation(State state) {
  if (state.sum == 0) return {0, kMinusInfinity<float>};
#ifdef __CUDA_ARCH__
  return {__fdividef(1, state.sum), state.peak + __logf(state.sum)};
#else
  return {1 / state.sum, state.peak + std::log(state.sum)};
#endif
}

/// With the head's sink, unless there was nothing to attend to.
WARPFUSE_SHARED Normalisation normalisation(const Scoring& scoring, int head, State state) {
  if (!scoring.sinks.given() || state.sum == 0) return normalisation(state);
  const State all = state.merged({read_real(scoring.sinks, scoring.sinks.offset(head)), 1});
  return {all.normaliser(state.peak), normalisation(all).lse};
}

WARPFUSE_SHARED void write_lse(const Results& results, int row, int token, int head, float lse) {
  results.lse.as<float>()[results.lse.offset(row, token, head)] = results.lse.apply_signs(lse);
}

/// Paddle's shift and smooth. A skipped row does without them, and so stays zero.
WARPFUSE_SHARED float smoothed(const Attention& problem, int head, int channel, float value) {
  const Results& results = problem.results;
  const float shift = read_real(results.shift, results.shift.offset(head, channel));
  const float smooth = read_real(results.smooth, results.smooth.offset(head, channel));
  return rounded_to(problem.dtype, rounded_to(problem.dtype, value) + shift) * smooth;
}

/// NaN becomes 0.
WARPFUSE_SHARED std::int8_t quantised(const Quantisation& quantisation, float value) {
  const float scaled = quantisation.scale * value;
  if (scaled != scaled) return 0;
  const float nearest = quantisation.ties_to_even ? std::rint(scaled) : std::round(scaled);
  return static_cast<std::int8_t>(std::clamp(nearest, quantisation.lowest, quantisation.highest));
}

/// Writes one channel of a query's normalised result, `offset` elements into `out`.
WARPFUSE_SHARED void write_out(const Attention& problem, std::int64_t offset, int head, int channel,
                               bool skipped, float value) {
  const Results& results = problem.results;
  const Operand& out = results.out;
  if (results.shift.given() && !skipped) value = smoothed(problem, head, channel, value);
  if (out.dtype == DType::i8) {
    out.as<std::int8_t>()[offset] =
        skipped ? std::int8_t{0}
                : quantised(results.quantisation, rounded_to(problem.dtype, value));
  } else {
    store_element(out, offset, value);
  }
}

}  // namespace warpfuse::decode
