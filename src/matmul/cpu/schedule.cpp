#include "matmul/cpu/schedule.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "core/promotion.hpp"
#include "core/scratch.hpp"
#include "cpu/runs.hpp"

namespace warpfuse::cpu::matmul {
namespace {

using std::int64_t;

/// With no more rows, columns or depth than this, OpenBLAS's packing costs more than the sums.
constexpr int64_t kThin = 8;
/// Adding up a vector's lanes costs about as much as transposing this many elements.
constexpr int64_t kDepthPerDot = 8;
/// Rows of a large b that the row kernel reads side by side.
constexpr int64_t kStreams = 8;
/// Operands that take less than this are likely to be in a core's own cache already.
constexpr int64_t kCacheBytes = 2 << 20;
constexpr int64_t kCacheWayBytes = 4096;
constexpr int64_t kMostCollidingLines = 32;
/// The widest vector of any target, which tiles are a multiple of.
constexpr int64_t kVectorBytes = 64;

/// OpenBLAS packs each tile's operands anew, which matters little at this size.
constexpr int64_t kLargestBlasSide = 2048;
constexpr int64_t kLargestStagedSide = 512;
constexpr int64_t kShortestSideToCut = 192;
constexpr int64_t kShortestSideToShare = 64;
/// Staged tiles are cut for this many on any machine, so that a plan's scratch holds everywhere.
constexpr int kNominalProcessors = 8;

/// Work is counted in bytes moved. The kernels multiply about this many in the time of one.
constexpr int64_t kBytesMultipliedPerMove = 16;
constexpr int64_t kTaskWork = 256 << 10;
constexpr int64_t kMostSplits = 16;
constexpr int64_t kMostStagingWorkers = 64;
constexpr int64_t kMostStagingBytes = 64 << 20;

int64_t element_bytes(const Product& p) { return itemsize(compute_dtype(p.dtype())); }
bool is_16_bit(const Product& p) { return itemsize(p.dtype()) == 2; }
int64_t sum_length(const Product& p) { return p.depth.size * iteration_count(p.summed); }

bool is_contiguous(const Dim& dim, Slot slot) { return dim.size <= 1 || dim.strides[slot] == 1; }

/// Whether an operand's elements lie closer together along `first` than along `second`.
bool runs_along(const Dim& first, const Dim& second, Slot slot) {
  if (first.strides[slot] == 0 || second.strides[slot] == 0) return first.strides[slot] != 0;
  return std::abs(first.strides[slot]) < std::abs(second.strides[slot]);
}

/// Even pieces of at most `limit`, which are a multiple of `unit` if the limit allows.
Cut cut(int64_t size, int64_t limit, int64_t unit = 1) {
  if (size <= std::max<int64_t>(limit, 1)) return {std::max<int64_t>(size, 1), 1};
  if (limit < unit) unit = 1;
  limit = std::max<int64_t>(limit / unit * unit, 1);
  const int64_t length = round_up(ceil_div(size, ceil_div(size, limit)), unit);
  return {length, ceil_div(size, length)};
}

/// A power of two, which common thread counts divide.
int64_t splits_within(std::initializer_list<int64_t> limits) {
  return std::bit_floor<std::uint64_t>(std::max<int64_t>(std::min(limits), 1));
}

int64_t block_work(const Schedule& s) {
  const int64_t bytes = element_bytes(s.product);
  const int64_t area = s.rows.length * s.columns.length;
  const int64_t terms = s.depth.length * s.summed.length;
  const int64_t parts = kind_of(s.product.dtype()) == Kind::complex ? 2 : 1;
  const int64_t moved = (area + terms * (s.rows.length + s.columns.length)) * bytes;
  return s.batch.length * (moved + area * terms * parts * bytes / kBytesMultipliedPerMove);
}

bool suits_blas(const Product& p) {
  if (std::min({p.rows.size, p.columns.size, p.depth.size}) <= kThin) return false;
  const int64_t room = kStageBytes / element_bytes(p);
  // The columns of a transposed a would all fall in one set of the cache, and evict each other.
  const bool a_thrashes = !is_16_bit(p) && p.rows.strides[kA] == 1 &&
                          p.depth.size > kMostCollidingLines &&
                          p.depth.strides[kA] * element_bytes(p) % kCacheWayBytes == 0;
  return p.depth.size > room / p.columns.size || a_thrashes;
}

/// Whether BLAS can take every block of a matrix as lines along `inner`, in 32-bit offsets.
bool has_blas_lines(const Dim& inner, const Dim& outer, Slot slot) {
  return inner.strides[slot] == 1 && outer.strides[slot] >= inner.size &&
         outer.strides[slot] < (1 << 30) / std::min(outer.size, kLargestBlasSide);
}

void stage_for_blas(Schedule& s) {
  const Product& p = s.product;
  const auto stage = [&](Slot slot, const Dim& side, Staging along_side) {
    if (!is_16_bit(p) &&
        (has_blas_lines(p.depth, side, slot) || has_blas_lines(side, p.depth, slot))) {
      return;
    }
    s.staging[slot] = runs_along(side, p.depth, slot) ? along_side : Staging::along_depth;
  };
  stage(kA, p.rows, Staging::along_rows);
  stage(kB, p.columns, Staging::along_columns);
  if (is_16_bit(p) || s.splits > 1 || !has_blas_lines(p.columns, p.rows, kOut)) {
    s.staging[kOut] = Staging::along_columns;
  }
}

void schedule_blas(Schedule& s, int processors) {
  constexpr int64_t kSplitSide = 256;
  constexpr int64_t kShortestSplit = 4096;
  const Product& p = s.product;
  const int64_t matrices = iteration_count(p.batch);
  const int64_t small_tiles =
      matrices * ceil_div(p.rows.size, kSplitSide) * ceil_div(p.columns.size, kSplitSide);
  s.splits = splits_within({kMostSplits / small_tiles, sum_length(p) / kShortestSplit});
  stage_for_blas(s);

  const bool staged = s.staging != decltype(s.staging){};
  const bool copies =
      is_16_bit(p) || s.staging[kA] != Staging::none || s.staging[kB] != Staging::none;
  if (staged) processors = kNominalProcessors;
  const int64_t side = staged ? kLargestStagedSide : kLargestBlasSide;
  const int64_t unit = kVectorBytes / element_bytes(p);
  s.rows = cut(p.rows.size, side, unit);
  s.columns = cut(p.columns.size, side, unit);
  s.depth = cut(p.depth.size, copies ? kLargestStagedSide : kLargestBlasSide, unit);
  s.summed = cut(p.summed[0].size, 1);
  s.batch = cut(p.batch[0].size, 1);

  // Until the jobs go round evenly, or so many times that it does not matter.
  while (s.jobs() % processors != 0 && s.jobs() < 4 * processors) {
    const bool taller = s.rows.length >= s.columns.length;
    Cut& longer = taller ? s.rows : s.columns;
    const bool feeds_an_idle_processor = s.jobs() < processors && !staged &&
                                         longer.length >= kShortestSideToShare &&
                                         block_work(s) >= kTaskWork * 3 / 2;
    if (longer.length < kShortestSideToCut && !feeds_an_idle_processor) break;
    longer = cut(taller ? p.rows.size : p.columns.size, longer.length - 1, unit);
  }
}

bool suits_dots(const Product& p) {
  if (p.rows.size > std::min(kThin, p.columns.size)) return false;
  return runs_along(p.depth, p.columns, kB) && p.depth.size >= kDepthPerDot * p.rows.size;
}

/// The kernels run along b, so a large a beside a thin b is best made the b.
bool prefers_transposing(const Product& p) {
  // Dot products too short for a vector are taken one lane wide, but without any staging.
  if (p.rows.size == 1) return p.depth.size < kDepthPerDot && runs_along(p.depth, p.columns, kB);
  if (p.columns.size > kThin || p.columns.size >= p.rows.size) return false;
  if (runs_along(p.depth, p.rows, kA)) return p.depth.size >= kDepthPerDot * p.columns.size;
  return p.rows.size > 2 * kThin;
}

void stage_for_simd(Schedule& s) {
  const Product& p = s.product;
  const bool dots = s.kernel == Kernel::dots;
  const Dim& lanes = dots ? p.depth : p.columns;
  // The kernels can widen b themselves, which is best where they read long runs, and each once.
  constexpr int64_t kLongRun = 128;
  const bool widens_first = is_16_bit(p) && (p.rows.size > kThin || lanes.size < kLongRun);
  if (widens_first || !is_contiguous(lanes, kB)) {
    s.staging[kB] = dots ? Staging::along_depth : Staging::along_columns;
  }
  if (is_16_bit(p) || (dots && !is_contiguous(p.depth, kA))) {
    const bool along_rows = !dots && runs_along(p.rows, p.depth, kA);
    s.staging[kA] = along_rows ? Staging::along_rows : Staging::along_depth;
  }
  if (is_16_bit(p) || (!dots && !is_contiguous(p.columns, kOut))) {
    s.staging[kOut] = Staging::along_columns;
  }
}

/// Into blocks whose operands each have at most `room` elements, but for a b that is not staged.
void cut_matrices_for_simd(Schedule& s, int64_t room) {
  const Product& p = s.product;
  const int64_t unit = kVectorBytes / element_bytes(p);
  const int64_t few_rows = std::min(p.rows.size, kThin);
  const bool stages_b = s.staging[kB] != Staging::none;
  if (s.kernel == Kernel::dots) {
    const int64_t few_columns = std::min(p.columns.size, kThin);
    s.depth = cut(p.depth.size, room / (stages_b ? few_columns : few_rows), unit);
    const int64_t columns = std::max(kThin, (stages_b ? room : 4 * room) / s.depth.length);
    s.columns = cut(p.columns.size, std::min(columns, room / few_rows), kThin);
  } else {
    // A b that must be transposed is best read in whole cache lines.
    const int64_t least = runs_along(p.depth, p.columns, kB) ? 2 * unit : kStreams;
    s.depth = cut(p.depth.size, std::max(least, room / std::max(p.columns.size, few_rows)));
    s.columns = cut(p.columns.size, room / std::max(few_rows, stages_b ? s.depth.length : 1), unit);
  }
  s.rows = cut(p.rows.size, room / std::max(s.depth.length, s.columns.length), kThin);
}

/// Whether the matrices lie end to end, or nearly, and overflow the cache.
bool is_long_dense_batch(const Product& p) {
  const std::array areas{p.rows.size * p.columns.size, p.rows.size * sum_length(p),
                         sum_length(p) * p.columns.size};
  int64_t elements = 0;
  for (const Slot slot : {kOut, kA, kB}) {
    const int64_t stride = p.batch[0].strides[slot];
    if (stride != 0 && (stride < areas[slot] || stride > 2 * areas[slot])) return false;
    elements += stride * p.batch[0].size;
  }
  return elements * itemsize(p.dtype()) > kCacheBytes;
}

Prefetch prefetch_for(const Schedule& s) {
  const Product& p = s.product;
  if (s.has_whole_matrices()) {
    return is_long_dense_batch(p) ? Prefetch::next_matrices : Prefetch::none;
  }
  // On Zen 5, this halves the time of 8 rows by 4096², but slows one row that needs no widening.
  const bool streams_b = s.kernel == Kernel::rows && s.staging[kB] == Staging::none &&
                         s.depth.count > 1 && (p.rows.size > 1 || is_16_bit(p)) &&
                         p.depth.size > kCacheBytes / itemsize(p.dtype()) / p.columns.size;
  return streams_b ? Prefetch::next_rows : Prefetch::none;
}

void schedule_simd(Schedule& s) {
  if (prefers_transposing(s.product)) s.product = transposed(s.product);
  const Product& p = s.product;
  s.kernel = suits_dots(p) ? Kernel::dots : Kernel::rows;
  stage_for_simd(s);

  const int64_t room = kStageBytes / element_bytes(p);
  cut_matrices_for_simd(s, room);
  const int64_t factor = s.depth.length * std::max(s.rows.length, s.columns.length);
  s.summed = cut(p.summed[0].size, room / factor);
  s.prefetch = prefetch_for(s);
  const int64_t largest = std::max(factor * s.summed.length, s.rows.length * s.columns.length);
  s.batch =
      cut(p.batch[0].size, (s.prefetch == Prefetch::next_matrices ? room / 2 : room) / largest);

  // A split's sums are written and read again, which this many terms for each row hide.
  constexpr int64_t kShortestSplit = 128;
  s.splits = splits_within({kMostSplits / s.tiles(), s.steps() / ceil_div(kTaskWork, block_work(s)),
                            sum_length(p) / (kShortestSplit * std::min(p.rows.size, kThin))});
  if (s.splits > 1) s.staging[kOut] = Staging::along_columns;
}

Loop with_long_first_dimension(const Loop& loop) {
  return loop.empty() ? Loop{Dim{1, {}}} : with_long_runs(loop);
}

}  // namespace

int64_t Schedule::tiles() const {
  return rows.count * columns.count * batch.count * iteration_count(outer_dims(product.batch));
}

int64_t Schedule::steps() const {
  return depth.count * summed.count * iteration_count(outer_dims(product.summed));
}

int64_t Schedule::tasks() const { return ceil_div(jobs(), jobs_per_task); }

int64_t Schedule::stage_bytes(Slot slot) const {
  if (staging[slot] == Staging::none) return 0;
  const int64_t terms = depth.length * summed.length;
  const int64_t elements =
      (slot == kB ? terms : rows.length) * (slot == kA ? terms : columns.length);
  return round_up(batch.length * elements * element_bytes(product), kVectorBytes);
}

int64_t Schedule::partial_sum_bytes() const { return splits > 1 ? jobs() * stage_bytes(kOut) : 0; }

int64_t Schedule::worker_bytes() const {
  if (kernel != Kernel::blas) return 0;
  return stage_bytes(kA) + stage_bytes(kB) + (splits > 1 ? 0 : stage_bytes(kOut));
}

int64_t Schedule::most_workers() const {
  const int64_t bytes = worker_bytes();
  return bytes == 0 ? tasks() : std::min({tasks(), kMostStagingWorkers, kMostStagingBytes / bytes});
}

Schedule make_schedule(const Product& product, int processors) {
  Schedule s{.product = product};
  s.product.batch = with_long_first_dimension(product.batch);
  s.product.summed = with_long_first_dimension(product.summed);
  // An empty sum adds nothing, whatever alpha is.
  if (product.depth.size == 0) s.product.alpha = {1, 0};
  if (suits_blas(s.product)) {
    s.kernel = Kernel::blas;
    schedule_blas(s, processors);
  } else {
    schedule_simd(s);
  }
  s.jobs_per_task = ceil_div(ceil_div(kTaskWork, block_work(s)), ceil_div(s.steps(), s.splits));
  // A task's first job is not prefetched.
  constexpr int64_t kPrefetchedJobs = 16;
  if (s.prefetch == Prefetch::next_matrices) {
    s.jobs_per_task = std::max(s.jobs_per_task, kPrefetchedJobs);
  }
  return s;
}

}  // namespace warpfuse::cpu::matmul

namespace warpfuse {

MatmulPlan matmul_family::cpu_plan(const Product& product) {
  using namespace cpu::matmul;
  // The number of processors changes nothing that a plan tells.
  const Schedule schedule = make_schedule(product, 1);
  const bool blas = schedule.kernel == Kernel::blas;
  // The SIMD kernels stage on the stack, which is not scratch.
  const auto packs = [&](Slot slot) { return blas && schedule.staging[slot] != Staging::none; };
  return {.route = blas ? "blas" : "simd",
          .packs_a = packs(kA),
          .packs_b = packs(kB),
          .packs_out = packs(kOut) || schedule.splits > 1,
          .splits = static_cast<int>(schedule.splits),
          .scratch_bytes = workspace_bytes(schedule.scratch_bytes(schedule.most_workers()))};
}

}  // namespace warpfuse
