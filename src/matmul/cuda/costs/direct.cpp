#include <algorithm>

#include "core/promotion.hpp"
#include "matmul/cuda/costs/costs.hpp"
#include "matmul/cuda/costs/terms.hpp"

namespace warpfuse::matmul_family {
namespace {

using Access = Direct::Access;

/// How the kernel's threads reach one operand.
class Reach {
 public:
  Reach(const Survey& survey, const Direct& direct, Product::Slot slot)
      : product_(survey.product), direct_(direct), slot_(slot) {}

  /// Loads for each step, or stores for each tile.
  [[nodiscard]] double accesses() const {
    return real(std::min(side(product_.rows, direct_.rows), product_.rows.size) *
                std::min(side(product_.columns, direct_.columns), product_.columns.size) *
                (slot_ == kOut ? 1 : std::min<std::int64_t>(run(), product_.depth.size))) /
           width();
  }

  /// Of one access by a warp.
  [[nodiscard]] double lines() const {
    return spread(Footprint(width() * size()), cuda::kWarp, false, 0).pieces(kCacheLineBytes);
  }

  /// Likewise.
  [[nodiscard]] double sectors() const {
    return spread(Footprint(width() * size()), cuda::kWarp, false, 0).pieces(kSectorBytes);
  }

  /// All that a block touches over a `depth`.
  [[nodiscard]] Footprint of_block(double depth) const {
    return spread(Footprint(size()), cuda::kBlock, true, depth);
  }

 private:
  [[nodiscard]] int size() const { return itemsize(product_.dtype()); }
  [[nodiscard]] int run() const { return Direct::run_of(size()); }
  [[nodiscard]] int width() const {
    const bool wide =
        slot_ == kOut ? direct_.wide_stores : (slot_ == kA ? direct_.a : direct_.b) != Access::none;
    return wide ? run() : 1;
  }
  [[nodiscard]] std::int64_t side(const Dim& dim, int count) const {
    return dim.strides[slot_] == 0 ? 1 : count;
  }

  [[nodiscard]] Footprint spread(Footprint footprint, double threads, bool whole,
                                 double depth) const {
    const auto repeat = [&](const Dim& dim, double count, int step) {
      footprint.repeat(count, dim.strides[slot_] * step * size());
    };
    const auto take = [&](std::int64_t count) {
      const double taken = std::min(threads, real(count));
      threads /= taken;
      return taken;
    };
    const auto tiles = [&](const Dim& dim, int count, bool adjacent) {
      const std::int64_t all = ceil_div(dim.size, count);
      const double taken = take(all);
      if (whole && (adjacent || taken == real(all))) {
        repeat(dim, std::min(taken * count, real(dim.size)), 1);
        return;
      }
      repeat(dim, taken, adjacent ? count : 1);
      if (whole) footprint.repeat(count, dim.strides[slot_] * all * size());
    };

    const cuda::Teams& teams = direct_.teams;
    const double lanes = teams.shift == 0 ? std::min<double>(threads, teams.lanes())
                                          : std::max(threads / teams.per_block(), 1.0);
    threads /= lanes;
    whole ? repeat(product_.depth, depth, 1)
          : repeat(product_.depth, lanes, direct_.interleaved_lanes(product_) > 1 ? 1 : run());
    const Loop& batch = product_.batch;
    if (direct_.batch_first) repeat(batch[0], take(batch[0].size), 1);
    tiles(product_.columns, direct_.columns, direct_.b == Access::across || direct_.wide_stores);
    tiles(product_.rows, direct_.rows, direct_.a == Access::across);
    for (int d = direct_.batch_first ? 1 : 0; d < batch.size() && threads > 1; ++d) {
      repeat(batch[d], take(batch[d].size), 1);
    }
    return footprint;
  }

  const Product& product_;
  const Direct& direct_;
  Product::Slot slot_;
};

/// The limits on the kernel's time. Counts are those of one multiprocessor.
class Limits {
 public:
  Limits(const Survey& survey, const Direct& direct, std::int64_t splits)
      : survey_(survey), direct_(direct), splits_(splits) {}

  [[nodiscard]] double start() const { return tile_.start; }

  [[nodiscard]] double instructions() const {
    const double step =
        tile_.step + (survey_.terms > 1 ? f_.term : 0) + (a_.accesses() + b_.accesses()) * f_.load;
    return warps_ *
           (tile_.warp + product_.batch.size() * f_.dimension + joins_ * f_.join + steps_ * step);
  }

  [[nodiscard]] double l1_cache() const {
    return warps_ * (steps_ * lines_ * f_.line + stores() * out_.lines() * f_.stored_line);
  }

  [[nodiscard]] double l2_cache() const {
    const double all_depth = real(product_.depth.size * survey_.terms) / real(splits_);
    const double depth = std::min(all_depth, real(product_.depth.size));
    const double sectors = depth > 0 ? of_factors(depth, kSectorBytes) * all_depth / depth : 0;
    const double step_depth = std::min<double>(depth, run_ * direct_.teams.lanes());
    const double crowding = of_factors(step_depth, kCacheLineBytes) *
                            std::min(blocks_, tile_.resident_blocks) / f_.cached_lines;
    const double lost = std::max(steps_ - 1, 0.0) * onset(crowding) *
                        (a_.accesses() * a_.sectors() + b_.accesses() * b_.sectors());
    return blocks_ * sectors * f_.sector +
           warps_ * (lost * f_.lost_sector + stores() * out_.sectors() * f_.stored_sector);
  }

  [[nodiscard]] double memory() const {
    const double whole_sectors = survey_.out_bytes / kSectorBytes / kMultiprocessors;
    const double broken =
        std::max(blocks_ * out_.of_block(0).pieces(kSectorBytes) - whole_sectors, 0.0) *
        (splits_ == 1 ? coldness(survey_.out_bytes / 8) : 0);
    const double at_once = tile_.resident_blocks * kMultiprocessors * direct_.teams.per_block();
    return memory_microseconds(survey_, splits_ == 1, splits_) * tile_.memory +
           rereading_microseconds(survey_, direct_.rows, direct_.columns, at_once, splits_) +
           broken * f_.broken_sector;
  }

  [[nodiscard]] double latency() const {
    const double cold = 1 + f_.cold_latency * coldness(survey_.a_bytes + survey_.b_bytes);
    const double reading = product_.reads_out() && splits_ == 1
                               ? direct_.rows * f_.reading_latency * coldness(survey_.out_bytes)
                               : 0;
    const double narrow = run_ > 1 && direct_.b == Access::none ? f_.narrow_latency : 1;
    return std::max(1.0, blocks_ / tile_.resident_blocks) *
           (f_.block_latency + reading + joins_ * f_.join_latency +
            steps_ * (tile_.latency * cold * narrow + lines_ * f_.line_latency));
  }

 private:
  /// Of a warp, whose lanes join their sums first.
  [[nodiscard]] double stores() const {
    const int lanes = direct_.teams.lanes();
    return out_.accesses() * (product_.reads_out() && splits_ == 1 ? 2 : 1) /
           (direct_.teams.shift == 0 ? std::max(lanes / cuda::kWarp, 1) : std::min(lanes, 8));
  }

  /// The pieces of memory that a block touches.
  [[nodiscard]] double of_factors(double depth, double bytes) const {
    return a_.of_block(depth).pieces(bytes) + b_.of_block(depth).pieces(bytes);
  }

  const Survey& survey_;
  const Direct& direct_;
  std::int64_t splits_;
  const Product& product_ = survey_.product;
  const CostFigures::DirectKernel& f_ = cost_figures().direct;
  const CostFigures::DirectTile& tile_ =
      f_.tiles[(direct_.rows > 1 ? 1 : 0) + (direct_.columns > 1 ? 1 : 0)]
              [kind_of_arithmetic(product_.dtype())];
  Reach a_{survey_, direct_, kA};
  Reach b_{survey_, direct_, kB};
  Reach out_{survey_, direct_, kOut};
  int run_ = Direct::run_of(itemsize(product_.dtype()));
  double steps_ = real(ceil_div(survey_.steps(run_), splits_* direct_.teams.lanes()));
  double blocks_ = real(ceil_div(
      ceil_div(direct_.tiles(product_), direct_.teams.per_block()) * splits_, kMultiprocessors));
  double warps_ = blocks_ * cuda::kWarpsPerBlock;
  double sums_ = direct_.rows * direct_.columns;
  double joins_ = direct_.teams.lanes_log2 * sums_ * itemsize(compute_dtype(product_.dtype())) / 4;
  double lines_ = a_.accesses() * a_.lines() + b_.accesses() * b_.lines();
};

}  // namespace

double microseconds(const Survey& survey, const Direct& direct, std::int64_t splits) {
  const Limits limits(survey, direct, splits);
  const double busy =
      slowest(limits.instructions(), limits.l1_cache(), limits.l2_cache(), limits.memory());
  return least_microseconds() + limits.start() + blended(busy, limits.latency()) +
         (splits > 1 ? finishing_microseconds(survey, splits) : 0);
}

}  // namespace warpfuse::matmul_family
