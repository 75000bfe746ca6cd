#include "core/overlap.hpp"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <numeric>

#include "core/integer_math.hpp"
#include "core/loop.hpp"
#include "core/offset_range.hpp"

namespace warpfuse {
namespace {

constexpr int kSearchSteps = 100'000;

/// Stands for step·k, with any k in [0, most].
struct Term {
  std::int64_t step;
  std::int64_t most;
};

using Terms = InlineVector<Term, 2 * kMaxRank>;

/// Decides whether a sum of terms can land in a range, trying the largest steps first.
class SumSearch {
 public:
  explicit SumSearch(Terms terms) {
    std::sort(terms.begin(), terms.end(), [](Term a, Term b) { return a.step > b.step; });
    for (const Term term : terms) {
      if (term.step == 0 || term.most == 0) continue;
      if (!terms_.empty() && terms_.back().step == term.step) {
        terms_.back().most += term.most;
      } else {
        terms_.push_back(term);
      }
    }
  }

  bool reaches(std::int64_t low, std::int64_t high, int first = 0) {
    if (high < 0) return false;
    low = std::max<std::int64_t>(low, 0);
    if (low == 0 || --steps_left_ < 0) return true;
    if (first == terms_.size()) return false;

    const Term term = terms_[first];
    std::int64_t divisor = term.step;
    std::int64_t rest = 0;
    for (int i = first + 1; i < terms_.size(); ++i) {
      divisor = std::gcd(divisor, terms_[i].step);
      rest += terms_[i].step * terms_[i].most;
    }
    if (round_up(low, divisor) > high) return false;

    const std::int64_t least = ceil_div(std::max<std::int64_t>(low - rest, 0), term.step);
    for (std::int64_t k = least; k <= std::min(term.most, high / term.step); ++k) {
      if (reaches(low - k * term.step, high - k * term.step, first + 1)) return true;
    }
    return false;
  }

 private:
  Terms terms_;
  int steps_left_ = kSearchSteps;
};

/// The addresses of a view's lowest and highest bytes.
OffsetRange span_of(const View& view) {
  const auto base = reinterpret_cast<std::intptr_t>(view.data);
  OffsetRange span{base, base + itemsize(view.dtype) - 1};
  for (int axis = 0; axis < view.rank(); ++axis) {
    span.extend(view.shape[axis], view.strides[axis] * itemsize(view.dtype));
  }
  return span;
}

}  // namespace

bool overlaps(const View& a, const View& b) {
  if (a.size() == 0 || b.size() == 0) return false;
  const OffsetRange span_a = span_of(a);
  const OffsetRange span_b = span_of(b);
  if (span_a.highest < span_b.lowest || span_b.highest < span_a.lowest) return false;

  // Walking up from a's lowest byte and down from b's highest, can the two meet?
  Terms terms;
  for (const View* view : {&a, &b}) {
    for (int axis = 0; axis < view->rank(); ++axis) {
      terms.push_back(
          {std::abs(view->strides[axis]) * itemsize(view->dtype), view->shape[axis] - 1});
    }
  }
  const std::int64_t distance = span_b.highest - span_a.lowest;
  const std::int64_t within_elements = itemsize(a.dtype) - 1 + itemsize(b.dtype) - 1;
  return SumSearch(terms).reaches(distance - within_elements, distance);
}

bool overlaps_itself(const View& view) {
  if (view.size() <= 1) return false;
  Terms axes;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1) axes.push_back({std::abs(view.strides[axis]), view.shape[axis] - 1});
  }
  std::sort(axes.begin(), axes.end(), [](Term a, Term b) { return a.step < b.step; });

  // Can one or more steps along an axis be undone by steps, either way, along the finer ones?
  Terms both_ways;
  std::int64_t reach = 0;
  for (const Term axis : axes) {
    if (axis.step <= reach) {
      Terms terms = both_ways;
      terms.push_back({axis.step, axis.most - 1});
      if (SumSearch(terms).reaches(reach - axis.step, reach - axis.step)) return true;
    }
    both_ways.push_back({axis.step, 2 * axis.most});
    reach += axis.step * axis.most;
  }
  return false;
}

bool same_elements(const View& input, const View& output) {
  if (input.data != output.data || itemsize(input.dtype) != itemsize(output.dtype) ||
      input.size() != output.size()) {
    return false;
  }
  // Folding each alone also matches an array with its own flattened view.
  const Loop read = folded(make_loop(input.shape, {&input}));
  const Loop written = folded(make_loop(output.shape, {&output}));
  return std::equal(
      read.begin(), read.end(), written.begin(), written.end(),
      [](const Dim& a, const Dim& b) { return a.size == b.size && a.strides == b.strides; });
}

}  // namespace warpfuse
