#include "pair_attention/arguments.hpp"

#include <cmath>

#include "core/batch.hpp"
#include "core/loop.hpp"

namespace warpfuse::pair_attention {

CheckedInputs::CheckedInputs(const Checks& checks, const View& q, const View& k, const View& v,
                             const PairAttentionOptions& options)
    : q_(q), k_(k), v_(v), options_(options) {
  check_factors(checks);
  check_terms(checks);
}

void CheckedInputs::check_factors(const Checks& checks) {
  checks.dtype("q", q_.dtype, kRealDTypes);
  for (const auto& [name, view] : Arguments{{"q", &q_}, {"k", &k_}, {"v", &v_}}) {
    checks.input({name, view}, {q_.dtype});
    if (view->rank() < 2) {
      checks.fail(name, " has shape ", view->shape, "; expected [..., heads, length, head size]");
    }
    if (size_from_end(*view, 2) > kMaxPairLength) {
      checks.fail(name, " has shape ", view->shape, "; expected a length of at most 2^30");
    }
    if (size_from_end(*view, 1) != width()) {
      checks.fail(name, " has shape ", view->shape, "; expected q's head size, ", width());
    }
  }
  if (width() > kMaxPairHeadSize) {
    checks.fail("q has shape ", q_.shape, "; expected a head size of at most ", kMaxPairHeadSize);
  }
  if (size_from_end(v_, 2) != keys()) {
    checks.fail("v has shape ", v_.shape, "; expected k's length, ", keys());
  }

  const auto refuse = [&](const Named& factor, const Named& earlier) {
    checks.fail(factor.name, " has shape ", factor.view->shape,
                "; expected leading axes that broadcast with those of ", earlier.name, "'s shape ",
                earlier.view->shape);
  };
  batch_ = broadcast_batch({{{"q", &q_}, 2}, {{"k", &k_}, 2}, {{"v", &v_}, 2}}, refuse);
  checks.countable("the broadcast of q", shape(queries(), std::max<std::int64_t>(width(), 2)));
  checks.countable("the broadcast of k", shape(keys(), width()));
  checks.countable("the score matrix", shape(queries(), keys()));
}

void CheckedInputs::check_terms(const Checks& checks) const {
  const View scores(nullptr, q_.dtype, shape(queries(), keys()));
  const Named target{"the score matrix", &scores};
  if (options_.mask) checks.mask(mask(), target);
  for (int i = 0; i < options_.biases.size(); ++i) check_bias(checks, target, bias(i));
  if (options_.scale) checks.finite("scale", *options_.scale, compute_dtype(q_.dtype));
}

Shape CheckedInputs::shape(std::int64_t rows, std::int64_t columns) const {
  Shape whole = batch_;
  whole.push_back(rows);
  whole.push_back(columns);
  return whole;
}

void CheckedInputs::lay_out(Inputs& inputs, std::initializer_list<Placed> others) const {
  inputs.queries = static_cast<int>(queries());
  inputs.keys = static_cast<int>(keys());
  inputs.width = static_cast<int>(width());
  inputs.scale = options_.scale.value_or(1 / std::sqrt(static_cast<double>(width())));
  inputs.empty_rows = options_.empty_rows;

  constexpr int kMostStacks = 16;
  InlineVector<Placed, kMostStacks> placed;
  const std::initializer_list<Placed> own{{&q_, &inputs.q},
                                          {&k_, &inputs.k},
                                          {&v_, &inputs.v},
                                          {mask().view, &inputs.mask},
                                          {bias(0).view, &inputs.biases[0]},
                                          {bias(1).view, &inputs.biases[1]}};
  const int rank = batch_.size() + 2;
  for (const auto& list : {own, others}) {
    for (const auto& [view, stack] : list) {
      if (view == nullptr) continue;
      *stack = {.elements = operand(*view),
                .row_stride = broadcast_stride(*view, rank, rank - 2),
                .column_stride = broadcast_stride(*view, rank, rank - 1)};
      // `describe` may have no data, but must count the operand as given.
      alignas(kScratchAlignment) static char nowhere;
      if (view->data == nullptr) stack->elements.data = &nowhere;
      placed.push_back({view, stack});
    }
  }

  BatchSizes& sizes = inputs.batch;
  for (int axis = batch_.size() - 1; axis >= 0; --axis) {
    if (batch_[axis] == 1) continue;
    const auto stride = [&](const Placed& p) { return broadcast_stride(*p.view, rank, axis); };
    const auto continues = [&](const Placed& p) {
      return stride(p) == p.stack->steps[sizes.size() - 1] * sizes.back();
    };
    if (!sizes.empty() && std::ranges::all_of(placed, continues)) {
      sizes.back() *= batch_[axis];
      continue;
    }
    for (const Placed& p : placed) p.stack->steps[sizes.size()] = stride(p);
    sizes.push_back(batch_[axis]);
  }
}

}  // namespace warpfuse::pair_attention
