// Chooses between tiles and teams, and orders the backward passes.
#include "pair_attention/cuda/exact.hpp"

#include <cmath>

#include "core/scratch.hpp"
#include "pair_attention/cuda/exact_task.cuh"

namespace warpfuse::pair_attention {
namespace {

/// Enough waves that the last one's idle multiprocessors matter little.
constexpr int kBlocksPerMultiprocessor = 24;
/// A part must save more than it costs to write and read its sums.
constexpr int kFewestTermsPerPart = 4;
/// Blocks of the queries' pass on each multiprocessor.
constexpr int kResidentQueryTiles = 3;

/// How the matrices that add up to a bias's gradient may be dealt out.
struct BiasTerms {
  BiasTerms(const Inputs& inputs, AxisBits own_axes)
      : own(matrix_count(inputs.batch, own_axes)), terms(inputs.matrices() / own) {
    const std::int64_t elements = own * inputs.queries * inputs.keys;
    affordable_parts =
        std::max<std::int64_t>(partial_sums_limit(elements, terms, inputs.dtype()) /
                                   itemsize(compute_dtype(inputs.dtype())) / elements,
                               1);
  }

  std::int64_t own;    ///< the gradient's matrices
  std::int64_t terms;  ///< of each
  std::int64_t affordable_parts;
};

std::int64_t parts_of_own_pass(const Inputs& inputs, const BiasTerms& bias,
                               cuda::DeviceTraits traits) {
  const double blocks = static_cast<double>(bias.own) *
                        (is_short(inputs) ? exact::bias_gradient_blocks_in_teams(inputs)
                                          : exact::bias_gradient_blocks_in_tiles(inputs));
  const auto useful = static_cast<std::int64_t>(
      std::ceil(traits.multiprocessors * kBlocksPerMultiprocessor / blocks));
  return std::max<std::int64_t>(
      std::min({bias.affordable_parts, useful, bias.terms / kFewestTermsPerPart}), 1);
}

/// In how many parts the queries' pass should sum the gradient, or 0 if a pass of its own is
/// faster. That computes two more products, but can spread them over the keys too. On an H100 the
/// backward pass of f32 [128, 4, 256, 32] takes 642 µs this way, and 844 that way.
std::int64_t parts_with_queries(const Inputs& inputs, const Stack& gradient,
                                cuda::DeviceTraits traits) {
  if (!gradient.given() || gradient.elements.dtype != compute_dtype(inputs.dtype()) ||
      gradient.elements.negated) {
    return 0;
  }
  // In the time of one product for one tile of queries.
  constexpr double kAlone = 3;
  constexpr double kWithSums = 3.3;
  constexpr double kOwnPass = 2.3;
  constexpr std::int64_t kMostWaves = 8;
  const BiasTerms bias(inputs, axes_of(gradient));
  const std::int64_t slots = traits.multiprocessors * kResidentQueryTiles;
  const std::int64_t tiles = bias.own * exact::query_tiles(inputs);
  double least =
      kAlone * ceil_div(tiles * bias.terms, slots) + kOwnPass * tiles * bias.terms / slots;
  std::int64_t best = 0;
  for (std::int64_t waves = 1; waves <= kMostWaves; ++waves) {
    const std::int64_t parts =
        std::clamp<std::int64_t>(waves * slots / tiles, 1, bias.affordable_parts);
    const double time = kWithSums * ceil_div(tiles * parts, slots) * ceil_div(bias.terms, parts);
    if (time >= least) continue;
    least = time;
    best = parts;
  }
  return best;
}

using BiasPass = void (*)(const cuda::Launcher&, const exact::BiasTask&);

/// `gradient` may be absent, if `own_axes` are all.
void sum_in_parts(const Context& context, const Backward& problem, const Stack& mean_slopes,
                  const Stack& gradient, AxisBits own_axes, std::int64_t most_parts,
                  BiasPass pass) {
  const Inputs& in = problem.inputs;
  const BiasTerms bias(in, own_axes);
  const std::int64_t terms_per_part = ceil_div(bias.terms, most_parts);
  const std::int64_t parts = ceil_div(bias.terms, terms_per_part);
  const std::int64_t size = std::int64_t{in.queries} * in.keys;

  const auto sum_parts = [&](const Stack& target) {
    pass(cuda::Launcher(context), {{problem, mean_slopes, ~own_axes},
                                   target,
                                   bias.own * size,
                                   bias.terms,
                                   terms_per_part,
                                   Divisor(bias.own),
                                   bias.own * parts});
  };
  if (parts == 1) return sum_parts(gradient);

  const DType computed = compute_dtype(in.dtype());
  const Scratch scratch(context, parts * bias.own * size * itemsize(computed));
  const Stack partial = dense_stack({scratch.as(), computed}, in.batch, own_axes, size, in.keys);
  sum_parts(partial);
  add_parts(context, in, partial, parts, gradient);
}

}  // namespace

void solve_exactly(const Context& context, const Forward& problem) {
  const cuda::Launcher launch(context);
  const exact::Task task(problem);
  if (is_short(problem.inputs)) return exact::attend_in_teams(launch, task);
  exact::attend_in_tiles(launch, task);
}

void solve_exactly(const Context& context, const Backward& problem) {
  const cuda::Launcher launch(context);
  const Inputs& in = problem.inputs;
  const Scratch scratch(context, exact_scratch(in));
  const Stack mean_slopes =
      dense_stack({scratch.as(), compute_dtype(in.dtype())}, in.batch, kAllAxes, in.queries, 1);
  const exact::BackwardTask task(problem, mean_slopes);
  exact::find_mean_slopes(launch, task);

  const Stack* summed = nullptr;
  if (is_short(in)) {
    exact::differentiate_in_teams(launch, task);
  } else {
    exact::differentiate_keys_in_tiles(launch, task);
    const Stack& first = problem.grad_biases[problem.grad_biases[0].given() ? 0 : 1];
    const std::int64_t parts = parts_with_queries(in, first, launch.traits());
    if (parts > 0) summed = &first;
    sum_in_parts(context, problem, mean_slopes, parts > 0 ? first : Stack{},
                 parts > 0 ? axes_of(first) : kAllAxes, std::max<std::int64_t>(parts, 1),
                 exact::differentiate_queries_in_tiles);
  }
  for (const Stack& gradient : problem.grad_biases) {
    if (!gradient.given() || &gradient == summed) continue;
    const AxisBits own_axes = axes_of(gradient);
    sum_in_parts(
        context, problem, mean_slopes, gradient, own_axes,
        parts_of_own_pass(in, BiasTerms(in, own_axes), launch.traits()),
        is_short(in) ? exact::sum_bias_gradient_in_teams : exact::sum_bias_gradient_in_tiles);
  }
}

}  // namespace warpfuse::pair_attention
