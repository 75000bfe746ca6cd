#include "matmul/cuda/costs/terms.hpp"

#include <algorithm>

#include "matmul/cuda/costs/costs.hpp"

namespace warpfuse::matmul_family {

double least_microseconds() { return cost_figures().launch; }

double coldness(double bytes) {
  return bytes / (bytes + cost_figures().memory.cached_megabytes * kMillion);
}

double memory_microseconds(double read_bytes, double written_bytes) {
  const auto& f = cost_figures().memory;
  const double cold = coldness(read_bytes + written_bytes);
  return (read_bytes * f.read + written_bytes * f.write) / kMillion *
         (cold + (1 - cold) * f.cached_share);
}

double memory_microseconds(const Survey& survey, bool writes_out, std::int64_t splits) {
  return memory_microseconds(
      survey.a_bytes + survey.b_bytes,
      writes_out ? survey.out_bytes : real(PartialSums(survey.product, splits).bytes));
}

double rereading_microseconds(const Survey& survey, int tile_rows, int tile_columns,
                              double tiles_at_once, std::int64_t splits) {
  const auto& f = cost_figures().memory;
  const Product& product = survey.product;
  const double passes =
      real(ceil_div(product.rows.size, tile_rows)) *
      std::min(real(ceil_div(product.columns.size, tile_columns)) / tiles_at_once, 1.0);
  const double megabytes = real(product.columns.size) * real(product.depth.size * survey.terms) *
                           itemsize(product.dtype()) / kMillion;
  return std::max(passes - 1, 0.0) * real(survey.matrices) * megabytes * f.reread *
         onset(megabytes / real(splits) / f.kept_megabytes);
}

double finishing_microseconds(const Survey& survey, std::int64_t splits) {
  const auto& f = cost_figures().finishing;
  const double elements = real(survey.matrices * survey.out.length * survey.out.count);
  const bool scattered = !survey.out.dense || survey.out.across;
  return f.start + f.joining * ceil_log2(splits) +
         blended(elements * (scattered ? f.scattered_elements : f.elements),
                 real(PartialSums(survey.product, splits).bytes) * f.megabytes) /
             kMillion;
}

void Footprint::repeat(double count, std::int64_t stride) {
  if (count <= 1 || stride == 0) return;
  axes_.push_back({real(std::abs(stride)), count});
  for (int i = axes_.size() - 1; i > 0 && axes_[i].stride < axes_[i - 1].stride; --i) {
    std::swap(axes_[i], axes_[i - 1]);
  }
}

double Footprint::pieces(double bytes) const {
  double span = width_;
  double spans = 1;
  for (const Axis& axis : axes_) {
    if (axis.stride < span + bytes - width_) {
      span += (axis.count - 1) * axis.stride;
    } else {
      spans *= axis.count;
    }
  }
  // Half of the spans are taken to start where a piece does.
  return spans * std::max(1.0, (span + std::min(span - width_, bytes) / 2) / bytes);
}

}  // namespace warpfuse::matmul_family
