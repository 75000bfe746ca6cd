// Chooses a kernel, and cuts a product into blocks for it. A *tile* is a block's share of out, and
// a *step* is a block's share of the sum. A *job* takes one tile through the steps of one split.
// Nothing here knows the thread count, so that cannot change a bit of the result.
#pragma once

#include <array>
#include <cstdint>

#include "matmul/cpu/stage.hpp"

namespace warpfuse::cpu::matmul {

/// The room that the SIMD kernels have for each staged operand, on the stack.
inline constexpr std::int64_t kStageBytes = 32 << 10;

enum class Kernel : std::uint8_t { blas, rows, dots };

/// What a SIMD kernel fetches as it works: the next job's matrices, or the next step's rows of b.
enum class Prefetch : std::uint8_t { none, next_matrices, next_rows };

/// One dimension, in pieces of one length but for the last.
struct Cut {
  std::int64_t length = 1;
  std::int64_t count = 1;
};

struct Schedule {
  /// The given product or its transpose. `batch` and `summed` each have a dimension, and a block
  /// spans only the first.
  Product product;
  Kernel kernel = Kernel::rows;
  std::array<Staging, 3> staging{};  ///< by Slot

  Cut rows{};
  Cut columns{};
  Cut depth{};
  Cut summed{};
  Cut batch{};

  /// With more than one, each job leaves its sums in scratch.
  std::int64_t splits = 1;
  std::int64_t jobs_per_task = 1;
  Prefetch prefetch = Prefetch::none;

  [[nodiscard]] std::int64_t tiles() const;
  [[nodiscard]] std::int64_t steps() const;
  [[nodiscard]] std::int64_t jobs() const { return tiles() * splits; }
  [[nodiscard]] std::int64_t tasks() const;
  [[nodiscard]] bool has_whole_matrices() const {
    return rows.count * columns.count * steps() == 1;
  }

  /// The most that a block of the operand takes once staged, or 0 if it is not.
  [[nodiscard]] std::int64_t stage_bytes(Slot slot) const;

  // Scratch holds the splits' sums, and then the stages of each thread that OpenBLAS's route uses.
  [[nodiscard]] std::int64_t partial_sum_bytes() const;
  [[nodiscard]] std::int64_t worker_bytes() const;
  [[nodiscard]] std::int64_t most_workers() const;
  [[nodiscard]] std::int64_t scratch_bytes(std::int64_t workers) const {
    return partial_sum_bytes() + workers * worker_bytes();
  }
};

/// OpenBLAS is fastest on large tiles, so those that need no scratch are cut just finely enough
/// for the machine's `processors`.
Schedule make_schedule(const Product& product, int processors);

}  // namespace warpfuse::cpu::matmul
