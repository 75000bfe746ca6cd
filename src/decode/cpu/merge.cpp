// merge_attention on the CPU.
#include <algorithm>
#include <array>
#include <cmath>

#include "core/dispatch.hpp"
#include "core/softmax_state.hpp"
#include "cpu/block.hpp"
#include "cpu/parallel.hpp"
#include "cpu/runs.hpp"
#include "decode/problems.hpp"

namespace warpfuse::cpu {
namespace {

using decode::Merge;

void merge_row(const Merge& problem, const Offsets& row) {
  const Dim& parts = problem.parts;
  const Dim& channels = problem.channels;
  const auto lse_of = [&](std::int64_t part) -> double {
    return decode::read_real(problem.lses, row[Merge::kLses] + part * parts.strides[Merge::kLses]);
  };
  double peak = kLowest<float>;
  for (std::int64_t part = 0; part < parts.size; ++part) peak = std::max(peak, lse_of(part));

  Block<float> outs(problem.outs, channels.strides[Merge::kOuts]);
  Block<float> out(problem.out, channels.strides[Merge::kOut]);
  std::array<double, kBlockLength<double>> sums;
  double total = 0;
  // A row without channels still has an lse.
  for (std::int64_t first = 0; first == 0 || first < channels.size; first += std::ssize(sums)) {
    const std::int64_t count = std::min<std::int64_t>(channels.size - first, std::ssize(sums));
    const Offsets start = advanced(row, channels.strides, first);
    std::fill_n(sums.begin(), count, 0);
    total = 0;
    for (std::int64_t part = 0; part < parts.size; ++part) {
      const double lse = lse_of(part);
      if (lse == kMinusInfinity<double>) continue;
      const double weight = std::exp(lse - peak);
      total += weight;
      const float* values =
          outs.read(start[Merge::kOuts] + part * parts.strides[Merge::kOuts], count);
      for (std::int64_t i = 0; i < count; ++i) sums[i] += weight * values[i];
    }
    const double factor = total == 0 ? 0 : 1 / total;
    out.write(start[Merge::kOut], count, [&](float* to) {
      for (std::int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(sums[i] * factor);
    });
  }
  store_element(problem.lse, row[Merge::kLse], static_cast<float>(peak + std::log(total)));
}

}  // namespace

template <>
void solve(const Context& /*context*/, const Merge& problem) {
  const Runs runs(problem.rows);
  const std::int64_t row_elements = (problem.parts.size + 1) * (problem.channels.size + 1);
  const std::int64_t in_task = ceil_div(kTaskBytes / sizeof(float), row_elements);
  parallel_ranges(runs.positions(), in_task, [&](std::int64_t begin, std::int64_t end) {
    runs.for_each(begin, end, 1,
                  [&](const Offsets& row, std::int64_t /*count*/) { merge_row(problem, row); });
  });
}

}  // namespace warpfuse::cpu
