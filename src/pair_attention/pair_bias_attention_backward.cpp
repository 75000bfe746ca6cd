#include <optional>

#include "core/batch.hpp"
#include "core/dispatch.hpp"
#include "core/scratch.hpp"
#include "core/zeros.hpp"
#include "pair_attention/arguments.hpp"
#include "pair_attention/results.hpp"
#include "warpfuse/pair_attention.hpp"

namespace warpfuse {
namespace {

using pair_attention::Backward;
using pair_attention::CheckedInputs;

constexpr Checks kChecks("pair_bias_attention_backward");
constexpr int kFactors = 3;
constexpr int kGradients = kFactors + kMaxBiases;

/// Those of q, k, v and the biases. One that is not wanted is null.
using Gradients = std::array<const View*, kGradients>;

/// Decides where the back end leaves each gradient: in place, or in scratch to be added up.
class Destinations {
 public:
  Destinations(const CheckedInputs& arguments, const Gradients& gradients) : gradients_(gradients) {
    const DType dtype = gradients[0]->dtype;
    for (int i = 0; i < kFactors; ++i) {
      const Shape whole =
          arguments.shape(i == 0 ? arguments.queries() : arguments.keys(), arguments.width());
      if (element_count(whole) != gradients[i]->size()) terms_[i].emplace(nullptr, dtype, whole);
    }
    for (int i = kFactors; i < kGradients; ++i) {
      if (varies_along_keys(i) && size_from_end(*gradients[i], 2) == 1) {
        terms_[kKeySums].emplace(nullptr, compute_dtype(dtype),
                                 arguments.shape(1, arguments.keys()));
      }
    }
  }

  [[nodiscard]] std::int64_t bytes() const {
    std::int64_t total = 0;
    for (const auto& terms : terms_) total += bytes_of(terms);
    return total;
  }

  void place(std::byte* scratch, Device device) {
    for (auto& terms : terms_) {
      if (!terms) continue;
      terms->data = scratch;
      terms->device = device;
      scratch += bytes_of(terms);
    }
  }

  [[nodiscard]] Backward problem(const CheckedInputs& arguments, const View& grad,
                                 const PairAttentionResults& forward) const {
    const auto of_factor = [&](int i) { return terms_[i] ? &*terms_[i] : gradients_[i]; };
    const auto of_bias = [&](int i) { return varies_along_both(i) ? gradients_[i] : nullptr; };
    Backward problem{};
    arguments.lay_out(problem.inputs, {{&forward.out, &problem.out},
                                       {&forward.state, &problem.state},
                                       {&grad, &problem.grad},
                                       {of_factor(0), &problem.grad_q},
                                       {of_factor(1), &problem.grad_k},
                                       {of_factor(2), &problem.grad_v},
                                       {pointer_to(terms_[kKeySums]), &problem.key_sums},
                                       {of_bias(kFactors), &problem.grad_biases[0]},
                                       {of_bias(kFactors + 1), &problem.grad_biases[1]}});
    return problem;
  }

  /// Writes the gradients that the back end has not.
  void finish(const Context& context) const {
    for (int i = 0; i < kFactors; ++i) {
      if (const auto& terms = terms_[i]) pair_attention::sum_into(context, *terms, *gradients_[i]);
    }
    for (int i = kFactors; i < kGradients; ++i) {
      if (gradients_[i] == nullptr || varies_along_both(i)) continue;
      if (const auto& key_sums = terms_[kKeySums]; key_sums && varies_along_keys(i)) {
        pair_attention::sum_into(context, *key_sums, *gradients_[i]);
      } else {
        // A bias that is the same for all keys does not change the softmax.
        set_to_zero(context, *gradients_[i]);
      }
    }
  }

 private:
  static constexpr int kKeySums = kFactors;

  static std::int64_t bytes_of(const std::optional<View>& view) {
    return view ? round_up(view->size() * itemsize(view->dtype), kScratchAlignment) : 0;
  }

  [[nodiscard]] bool varies_along_keys(int i) const {
    return gradients_[i] != nullptr && size_from_end(*gradients_[i], 1) > 1;
  }
  [[nodiscard]] bool varies_along_both(int i) const {
    return varies_along_keys(i) && size_from_end(*gradients_[i], 2) > 1;
  }

  Gradients gradients_;
  std::optional<View> terms_[kFactors + 1];
};

Description results_of(const CheckedInputs& arguments, const View& grad, const View& q,
                       const View& k, const View& v, const PairAttentionResults& forward,
                       std::array<bool, kMaxBiases> wanted_biases) {
  kChecks.matches(grad, {"grad", q.dtype, arguments.out_shape()});
  kChecks.matches(forward.out, {"out", q.dtype, arguments.out_shape()});
  kChecks.matches(forward.state, {"state", compute_dtype(q.dtype), arguments.state_shape()});
  Description description{
      {{"grad_q", q.dtype, q.shape}, {"grad_k", k.dtype, k.shape}, {"grad_v", v.dtype, v.shape}}};
  for (int i = 0; i < kMaxBiases; ++i) {
    if (!wanted_biases[i]) continue;
    const View* bias = arguments.bias(i).view;
    if (bias == nullptr)
      kChecks.fail(kBiasGradientNames[i], " is wanted, but there is no such bias");
    description.results.push_back({kBiasGradientNames[i], bias->dtype, bias->shape});
  }
  return description;
}

std::int64_t scratch_limit(const Backward& problem) {
  const pair_attention::Inputs& inputs = problem.inputs;
  std::int64_t partial_sums = 0;
  for (const pair_attention::Stack& gradient : problem.grad_biases) {
    if (!gradient.given()) continue;
    const std::int64_t own = pair_attention::matrix_count(inputs.batch, axes_of(gradient));
    partial_sums = std::max(
        partial_sums, pair_attention::partial_sums_limit(own * inputs.queries * inputs.keys,
                                                         inputs.matrices() / own, inputs.dtype()));
  }
  const std::int64_t longest_sum =
      inputs.matrices() * std::max(inputs.queries, inputs.keys) * inputs.width + partial_sums;
  return std::max(cpu_scratch(problem), cuda_scratch(problem)) +
         round_up(partial_sums, kScratchAlignment) + pair_attention::sum_scratch(longest_sum);
}

}  // namespace

Description pair_attention::backward_results(const View& grad, const View& q, const View& k,
                                             const View& v, const PairAttentionResults& forward,
                                             const PairAttentionOptions& options,
                                             std::array<bool, kMaxBiases> wanted_biases) {
  return results_of(CheckedInputs(kChecks, q, k, v, options), grad, q, k, v, forward,
                    wanted_biases);
}

Description describe::pair_bias_attention_backward(const View& grad, const View& q, const View& k,
                                                   const View& v,
                                                   const PairAttentionResults& forward,
                                                   const PairAttentionOptions& options,
                                                   std::array<bool, kMaxBiases> wanted_biases) {
  const CheckedInputs arguments(kChecks, q, k, v, options);
  Description description = results_of(arguments, grad, q, k, v, forward, wanted_biases);
  if (arguments.empty()) return description;

  View dense[kGradients];
  Gradients gradients{};
  for (int i = 0, result = 0; i < kGradients; ++i) {
    if (i >= kFactors && !wanted_biases[i - kFactors]) continue;
    const ResultSpec& spec = description.results[result++];
    dense[i] = unallocated(spec);
    gradients[i] = &dense[i];
  }
  const Destinations destinations(arguments, gradients);
  description.scratch_bytes =
      destinations.bytes() + scratch_limit(destinations.problem(arguments, grad, forward));
  return description;
}

void pair_bias_attention_backward(const Context& context, const View& grad, const View& q,
                                  const View& k, const View& v, const PairAttentionResults& forward,
                                  const PairAttentionGradients& gradients,
                                  const PairAttentionOptions& options) {
  const CheckedInputs arguments(kChecks, q, k, v, options);
  const View* first = pointer_to(gradients.biases[0]);
  const View* second = pointer_to(gradients.biases[1]);
  kChecks.arrays(
      context,
      {{"grad", &grad},
       {"q", &q},
       {"k", &k},
       {"v", &v},
       {"out", &forward.out},
       {"state", &forward.state},
       arguments.mask(),
       arguments.bias(0),
       arguments.bias(1)},
      results_of(arguments, grad, q, k, v, forward, {first != nullptr, second != nullptr}),
      {&gradients.q, &gradients.k, &gradients.v, first != nullptr ? first : second, second});

  const Gradients wanted{&gradients.q, &gradients.k, &gradients.v, first, second};
  if (arguments.empty()) {
    for (const View* gradient : wanted) {
      if (gradient != nullptr) set_to_zero(context, *gradient);
    }
    return;
  }
  Destinations destinations(arguments, wanted);
  const Scratch scratch(context, destinations.bytes());
  destinations.place(scratch.as<std::byte>(), context.device);
  dispatch(context, destinations.problem(arguments, grad, forward));
  destinations.finish(context);
}

}  // namespace warpfuse
