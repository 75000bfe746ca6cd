// Chooses a Schedule. The thresholds come from sweeps on an H100, where a block takes about 0.7 µs
// for a *round*: one tile for each of its warps.
#include <algorithm>

#include "cuda/tiling.hpp"
#include "decode/cuda/plan.hpp"

namespace warpfuse::cuda::decoding {
namespace {

/// What the workers' second kernel and extra segments cost.
constexpr int kRoundsToJoin = 8;
/// How long one block may keep the chip waiting, should its row be the only long one.
constexpr int kMostLoneRounds = 32;
/// From here on a deep pipeline is worth more than a second block that hides the first one's ends.
constexpr int kLongRounds = 16;
/// A multiprocessor's plain copies gain nothing from more bytes on their way, and end less evenly.
constexpr int kMostBytesInFlight = 128 << 10;
/// Shorter blocks end before a scout has been of use.
constexpr int kLeastScoutedRounds = 8;
constexpr int kRoundsForThreeStages = 12;
constexpr int kScoutedTiles = 6;
/// What the driver keeps of a multiprocessor's shared memory for each block.
constexpr int kReservedBytes = 1024;

class Scheduler {
 public:
  Scheduler(const Attention& problem, const Plan& plan, DeviceTraits device)
      : problem_(problem),
        plan_(plan),
        device_(device),
        teams_(std::int64_t{plan.units} * plan.chunks),
        tiles_(most_tiles(problem)),
        ragged_(problem.lengths.given() && problem.sizes.batch > 1),
        heavy_(plan.plain && plan.shape.query_tiles <= 2 &&
               tile_bytes(problem, plan.shape) >= 8 << 10) {}

  [[nodiscard]] Schedule choose() const {
    const int cluster_log2 = choose_cluster_log2();
    return needs_workers(cluster_log2) ? with_workers() : with_clusters(cluster_log2);
  }

 private:
  static int most_tiles(const Attention& problem) {
    const int slots =
        problem.lengths.given() ? problem.capacity : problem.common_length + problem.sizes.tokens;
    // A window moves with the token, and may start inside a tile.
    const int seen = problem.scoring.window + problem.sizes.tokens + kTileKeys - 2;
    return static_cast<int>(ceil_div(std::clamp(slots, 1, seen), kTileKeys));
  }

  [[nodiscard]] int rounds(int cluster_log2) const {
    return static_cast<int>(ceil_div(tiles_, kMostWarps << cluster_log2));
  }

  /// How many blocks it takes to keep memory busy. A multiprocessor can draw twice its share.
  [[nodiscard]] int saturating_blocks() const {
    return device_.multiprocessors * (heavy_ ? 1 : plan_.plain ? 2 : 4) / 2;
  }

  [[nodiscard]] int choose_cluster_log2() const {
    const auto can_double = [&](int log2) {
      return 2 << log2 <= device_.largest_cluster && rounds(log2) > 1;
    };
    int log2 = 0;
    while (can_double(log2) && teams_ << (log2 + 1) <= device_.multiprocessors) ++log2;
    // Clusters that fill the chip do not spread evenly if they are the largest, or have no slack.
    const bool awkward = 1 << log2 > kPortableCluster || (log2 >= 2 && lacks_slack(log2));
    if (awkward && 10 * (teams_ << (log2 - 1)) >= 9 * saturating_blocks()) --log2;
    const bool wants_more = !plan_.plain || (ragged_ && rounds(0) > kLongRounds);
    return log2 == 0 && wants_more && teams_ <= device_.multiprocessors && can_double(0) ? 1 : log2;
  }

  [[nodiscard]] bool needs_workers(int cluster_log2) const {
    // Workers count the tiles of all units in 31 bits.
    const bool countable = std::int64_t{plan_.units} * (tiles_ + kUnitOverhead) <= 1 << 30;
    if (!countable || plan_.chunks > std::min(device_.multiprocessors, kMostWorkerBlocks))
      return false;
    const std::int64_t even_rounds =
        ceil_div(teams_ * tiles_, std::int64_t{kMostWarps} * saturating_blocks());
    // Many blocks take a while even if they have nothing to do.
    const std::int64_t lone_rounds = kMostLoneRounds + 4 * teams_ / device_.multiprocessors;
    // The largest clusters crowd some multiprocessors, and large ones without slack start late.
    const bool uneven =
        (1 << cluster_log2 > kPortableCluster && rounds(cluster_log2) > 2 * kLongRounds) ||
        (1 << cluster_log2 >= kPortableCluster && lacks_slack(cluster_log2) &&
         rounds(cluster_log2) >= kLongRounds);
    return uneven || rounds(cluster_log2) > even_rounds + kRoundsToJoin ||
           (ragged_ && rounds(cluster_log2) > lone_rounds);
  }

  [[nodiscard]] int most_residents() const { return plan_.shape.most_blocks(plan_.plain); }

  [[nodiscard]] bool can_scout() const {
    return device_.hopper && plan_.plain &&
           plan_.shape.suits_scouts(itemsize(problem_.k_cache.values.dtype));
  }

  [[nodiscard]] Schedule with_workers() const {
    Schedule schedule{};
    // With many units to a worker, a second block hides the first one's starts and ends.
    if (can_scout() && teams_ <= 2 * device_.multiprocessors) {
      schedule.workers = whole_units(std::min(device_.multiprocessors, kMostWorkerBlocks));
      // On ragged rows a third stage was up to 4% slower.
      return with_scouts(schedule, 2);
    }
    // Few units are cut into many pieces, so there they had better have few workers.
    const bool few_units = 8 * teams_ <= device_.multiprocessors;
    const int fewest = heavy_ ? 1 : 2;
    const int wanted = few_units ? fewest : std::min(fewest + 1, most_residents());
    const int residents = fit(schedule, wanted, useful_stages(wanted));
    const int most =
        std::min(residents * device_.multiprocessors, kMostWorkerBlocks) / plan_.chunks;
    schedule.workers = heavy_ ? whole_units(most) : most;
    return schedule;
  }

  /// Nearly `most` workers, if so many share rows of equal length without straddling two units.
  [[nodiscard]] int whole_units(int most) const {
    for (int workers = most; 10 * workers >= 9 * most; --workers) {
      if (workers % plan_.units == 0 || plan_.units % workers == 0) return workers;
    }
    return most;
  }

  [[nodiscard]] Schedule with_clusters(int cluster_log2) const {
    Schedule schedule{.cluster_log2 = cluster_log2};
    const std::int64_t per_multiprocessor =
        ceil_div(teams_ << cluster_log2, device_.multiprocessors);
    // Larger clusters find no places for all of their blocks at one to a multiprocessor.
    if (can_scout() && per_multiprocessor == 1 && cluster_log2 <= 1 &&
        rounds(cluster_log2) >= kLeastScoutedRounds) {
      return with_scouts(schedule, rounds(cluster_log2) >= kRoundsForThreeStages ? 3 : 2);
    }
    // Waves of brief blocks spend their time starting and ending, which more residents hide.
    if (plan_.plain && per_multiprocessor > 4 && rounds(cluster_log2) <= kMostStages) {
      fit(schedule, most_residents(), rounds(cluster_log2));
      return schedule;
    }
    const int residents = std::min(residents_for(cluster_log2), most_residents());
    const auto together = static_cast<int>(std::min<std::int64_t>(residents, per_multiprocessor));
    fit(schedule, residents, std::min(rounds(cluster_log2), useful_stages(together)));
    return schedule;
  }

  /// One block on each multiprocessor, with room for one of the next kernel's.
  [[nodiscard]] Schedule with_scouts(Schedule schedule, int stages) const {
    fit(schedule, 2, stages);
    schedule.scouts = true;
    schedule.prefetches = kScoutedTiles;
    // A deeper pipeline leaves the scouts less of the bandwidth, so they need longer.
    schedule.lead = 2 * schedule.stages + 1;
    return schedule;
  }

  [[nodiscard]] int useful_stages(int blocks_together) const {
    if (!plan_.plain) return kMostStages;
    const int round_bytes = blocks_together * kMostWarps * tile_bytes(problem_, plan_.shape);
    return std::clamp(kMostBytesInFlight / round_bytes, 2, kMostStages);
  }

  [[nodiscard]] int residents_for(int cluster_log2) const {
    const std::int64_t blocks = teams_ << cluster_log2;
    const int chip = device_.multiprocessors;
    // Large clusters need slack to find their places.
    if (cluster_log2 >= 2) return 2 * blocks > chip || 1 << cluster_log2 > kPortableCluster ? 3 : 2;
    const bool balanced_in_time = blocks <= chip || blocks > 2 * chip;
    if (heavy_ && balanced_in_time && rounds(cluster_log2) >= kLongRounds) return 1;
    const auto places = [&](int residents) {
      return residents * ceil_div(blocks, std::int64_t{residents} * chip);
    };
    return places(3) <= places(2) || (blocks > chip && 2 * blocks <= 3 * chip) ? 3 : 2;
  }

  /// Of a multiprocessor's shared memory, in bytes.
  [[nodiscard]] int share(int residents) const {
    return (device_.shared_bytes + kReservedBytes) / residents - kReservedBytes;
  }

  [[nodiscard]] bool fits(Schedule schedule, int residents) const {
    return shared_layout(problem_, plan_, schedule).total <= share(residents);
  }

  [[nodiscard]] bool lacks_slack(int cluster_log2) const {
    return !fits({.stages = 2, .cluster_log2 = cluster_log2}, 2);
  }

  /// Makes room for up to `residents` blocks on a multiprocessor, and returns how many. No more
  /// will fit: blocks that start while another kernel ends would crowd the first that come free.
  int fit(Schedule& schedule, int residents, int most_stages) const {
    // A single stage leaves memory idle while its tile is in use.
    schedule.stages = std::min(most_stages, 2);
    while (plan_.plain && !fits(schedule, residents) && residents > 1) --residents;
    schedule.stages = most_stages;
    while (!fits(schedule, residents) && schedule.stages > 1) --schedule.stages;
    while (!fits(schedule, residents) && residents > 1) --residents;
    while (!fits(schedule, residents) && schedule.warps > 1) schedule.warps /= 2;
    schedule.lead = schedule.stages;
    // A warp's own prefetches delay it, if the kernel before has ended already.
    schedule.prefetches = (schedule.stages + 1) / 2;
    schedule.claimed_bytes = share(residents + 1) + 2 * kReservedBytes;
    return residents;
  }

  const Attention& problem_;
  const Plan& plan_;
  DeviceTraits device_;
  std::int64_t teams_;  ///< chunks of all units
  int tiles_;           ///< the most that a unit may have
  bool ragged_;
  /// A round of the plain kernel moves as much as a multiprocessor can take in that time.
  bool heavy_;
};

}  // namespace

Schedule schedule_for(const Attention& problem, const Plan& plan, DeviceTraits device) {
  return Scheduler(problem, plan, device).choose();
}

}  // namespace warpfuse::cuda::decoding
