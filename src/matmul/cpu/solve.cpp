// Runs a schedule: threads claim jobs, and then add up the splits' sums in order.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <optional>

#include "core/dispatch.hpp"
#include "core/indexer.hpp"
#include "core/promotion.hpp"
#include "core/scratch.hpp"
#include "cpu/cache.hpp"
#include "cpu/parallel.hpp"
#include "matmul/cpu/blas.hpp"
#include "matmul/cpu/kernels.hpp"
#include "matmul/cpu/schedule.hpp"

namespace warpfuse::cpu::matmul {
namespace {

constexpr std::int64_t kFewTasks = 4;  ///< for each worker

/// All that the machine has, so that neither thread settings nor affinity change it.
int processors() {
  static const int count = std::max<int>(1, sysconf(_SC_NPROCESSORS_CONF));
  return count;
}

void advance(Block& block, const Offsets& strides, std::int64_t steps = 1) {
  for (const Slot slot : {kOut, kA, kB}) {
    Operand& operand = block.operands[slot];
    // The factors of an empty sum may be null.
    if (operand.data != nullptr) operand = operand.advanced(steps * strides[slot]);
  }
}

/// Narrows one of a block's dimensions to the piece that the lowest digit of `index` names, and
/// gives the other digits.
std::int64_t narrow(Block& block, Dim& dim, const Cut& cut, std::int64_t index) {
  if (cut.count == 1) return index;
  const std::int64_t first = index % cut.count * cut.length;
  dim.size = std::min(cut.length, dim.size - first);
  advance(block, dim.strides, first);
  return index / cut.count;
}

void look_ahead(Block& tile) {
  for (const Slot slot : {kOut, kA, kB}) {
    const Operand& operand = tile.operands[slot];
    const std::int64_t bytes = tile.batch.size * tile.batch.strides[slot] * itemsize(operand.dtype);
    tile.upcoming[slot] = {operand.as<char>() + bytes, bytes};
  }
}

template <class Part>
void add_to(std::byte* totals, const std::byte* terms, std::int64_t bytes) {
  for (std::size_t i = 0; i < bytes / sizeof(Part); ++i) {
    reinterpret_cast<Part*>(totals)[i] += reinterpret_cast<const Part*>(terms)[i];
  }
}

class Jobs {
 public:
  Jobs(const Schedule& schedule, std::byte* partial_sums)
      : schedule_(schedule),
        outer_batch_(outer_dims(schedule.product.batch)),
        outer_summed_(outer_dims(schedule.product.summed)),
        steps_(schedule.steps()),
        stage_bytes_{schedule.stage_bytes(kOut), schedule.stage_bytes(kA),
                     schedule.stage_bytes(kB)},
        partial_sums_(partial_sums),
        multiply_(kernel_of(schedule)) {}

  /// `stages` has room for a, b and out in turn.
  void run(std::int64_t job, bool is_last_of_task, std::byte* stages) const {
    const std::int64_t splits = schedule_.splits;
    const std::int64_t split = job % splits;
    Block tile = tile_at(job / splits);
    if (schedule_.prefetch == Prefetch::next_matrices && !is_last_of_task) look_ahead(tile);
    tile.b_continues = schedule_.prefetch == Prefetch::next_rows;
    if (split > 0) tile.beta = {0, 0};
    std::optional<Stage> out;
    if (schedule_.staging[kOut] != Staging::none) {
      out.emplace(tile, kOut, schedule_.staging[kOut],
                  splits > 1 ? sums_of(job) : stages + stage_bytes_[kA] + stage_bytes_[kB]);
      if (tile.reads_out()) out->fill();
    }
    for (std::int64_t step = steps_ * split / splits; step < steps_ * (split + 1) / splits;
         ++step) {
      run_step(tile, step, stages);
      tile.beta = {1, 0};
    }
    if (out && splits == 1) out->drain();
  }

  void join_splits(std::int64_t index) const {
    Block tile = tile_at(index);
    std::byte* totals = sums_of(index * schedule_.splits);
    const Stage out(tile, kOut, schedule_.staging[kOut], totals);
    const DType dtype = tile.operands[kOut].dtype;
    const auto add = dtype == DType::f32 || dtype == DType::c64 ? add_to<float> : add_to<double>;
    for (std::int64_t split = 1; split < schedule_.splits; ++split) {
      add(totals, sums_of(index * schedule_.splits + split), out.elements() * itemsize(dtype));
    }
    out.drain();
  }

 private:
  static Multiply kernel_of(const Schedule& schedule) {
    if (schedule.kernel == Kernel::blas) return multiply_with_blas;
    const Product& p = schedule.product;
    const DType dtype =
        schedule.staging[kB] == Staging::none ? p.dtype() : compute_dtype(p.dtype());
    if (schedule.kernel == Kernel::dots) return dot_kernel(dtype);
    const bool plain = schedule.has_whole_matrices() && p.depth.size > 0 && p.summed[0].size == 1 &&
                       !p.reads_out();
    const Multiply narrow = plain ? narrow_kernel(dtype, p.rows.size, p.columns.size) : nullptr;
    return narrow != nullptr ? narrow : row_kernel(dtype);
  }

  [[nodiscard]] std::byte* sums_of(std::int64_t job) const {
    return partial_sums_ + job * stage_bytes_[kOut];
  }

  [[nodiscard]] Block tile_at(std::int64_t index) const {
    const Product& p = schedule_.product;
    Block tile{{p.out, p.a, p.b}, p.rows,     p.columns, p.depth,
               p.summed[0],       p.batch[0], p.alpha,   p.beta};
    index = narrow(tile, tile.columns, schedule_.columns, index);
    index = narrow(tile, tile.rows, schedule_.rows, index);
    index = narrow(tile, tile.batch, schedule_.batch, index);
    if (index > 0) advance(tile, outer_batch_(index));
    return tile;
  }

  void run_step(Block block, std::int64_t index, std::byte* stages) const {
    index = narrow(block, block.depth, schedule_.depth, index);
    index = narrow(block, block.summed, schedule_.summed, index);
    if (index > 0) advance(block, outer_summed_(index));
    for (const Slot slot : {kA, kB}) {
      if (schedule_.staging[slot] == Staging::none) continue;
      Stage(block, slot, schedule_.staging[slot], stages).fill();
      stages += stage_bytes_[slot];
    }
    multiply_(block);
  }

  const Schedule& schedule_;
  Indexer<> outer_batch_;
  Indexer<> outer_summed_;
  std::int64_t steps_;
  std::array<std::int64_t, 3> stage_bytes_;
  std::byte* partial_sums_;
  Multiply multiply_;
};

void run(const Context& context, const Schedule& schedule) {
  const std::int64_t workers = std::min<std::int64_t>(schedule.most_workers(), get_num_threads());
  const Scratch scratch(context, schedule.scratch_bytes(workers));
  const BlasThreads admitted(schedule.kernel == Kernel::blas ? static_cast<int>(workers) : 0);
  const Jobs jobs(schedule, scratch.as<std::byte>());
  const std::int64_t job_count = schedule.jobs();
  const std::int64_t tasks = schedule.tasks();
  // A few tasks would not go round evenly. Fixed shares do, and a repeated call then finds its
  // operands in each core's own cache.
  const bool is_brief = schedule.kernel != Kernel::blas && tasks <= kFewTasks * workers;

  alignas(kCacheLine) std::atomic<std::int64_t> next = workers;
  parallel_for(workers, [&](std::int64_t worker) {
    alignas(kCacheLine) std::array<std::byte, 3 * kStageBytes> on_stack;
    // This worker's stages start where the scratch of those before it would end.
    std::byte* stages = schedule.worker_bytes() > 0
                            ? scratch.as<std::byte>() + schedule.scratch_bytes(worker)
                            : on_stack.data();
    const auto run_jobs = [&](std::int64_t first, std::int64_t end) {
      for (std::int64_t job = first; job < end; ++job) jobs.run(job, job + 1 == end, stages);
    };
    if (is_brief) return run_jobs(job_count * worker / workers, job_count * (worker + 1) / workers);
    for (std::int64_t task = worker; task < tasks;
         task = next.fetch_add(1, std::memory_order_relaxed)) {
      const std::int64_t first = task * schedule.jobs_per_task;
      run_jobs(first, std::min(job_count, first + schedule.jobs_per_task));
    }
  });
  if (schedule.splits > 1) {
    parallel_for(schedule.tiles(), [&](std::int64_t tile) { jobs.join_splits(tile); });
  }
}

}  // namespace
}  // namespace warpfuse::cpu::matmul

namespace warpfuse {

template <>
void cpu::solve(const Context& context, const matmul_family::Product& problem) {
  matmul::run(context, matmul::make_schedule(problem, matmul::processors()));
}

}  // namespace warpfuse
