// Kernel choice for the Softmax family: pure functions of the problem and the device's traits.
#pragma once

#include <cstdint>

#include "cuda/device.hpp"
#include "cuda/tiling.hpp"
#include "softmax/problems.hpp"

#ifndef FWD_PACKS
#define FWD_PACKS 5
#endif
#ifndef BWD_PACKS
#define BWD_PACKS 4
#endif
#ifndef LONG_ELEMENTS
#define LONG_ELEMENTS 64
#endif
#ifndef BWD_LONG_PACKS
#define BWD_LONG_PACKS 8
#endif
namespace warpfuse::cuda {

/// What a thread holds in registers. Each kind is a kernel of its own.
enum class Holding : std::uint8_t {
  strided,    ///< single elements, of any dtype and layout
  few_packs,  ///< the usual case
  many_packs  ///< for rows that take whole blocks; leaves no registers for a bias or its gradient
};

/// Packed kernels index at most this many dimensions of rows.
inline constexpr int kPackedRowRank = 5;

/// The most that a thread can hold of a row.
constexpr Batch capacity(Holding holding, DType stored, bool backward) {
  const int width = kPackBytes / itemsize(stored);
  switch (holding) {
    case Holding::few_packs:
      return {width, backward ? BWD_PACKS : FWD_PACKS};
    case Holding::many_packs:
      return {width, backward ? BWD_LONG_PACKS : LONG_ELEMENTS / width};
    default:
      return {1, stored == DType::f64 ? 8 : 16};
  }
}

/// How a team of threads shares out a row.
struct RowPlan {
  Holding holding;
  /// What each thread does hold.
  Batch batch;
  Teams teams;
  /// Blocks that share each row.
  std::int64_t pieces = 1;
  /// The pieces of a row form a cluster. Otherwise one kernel sums them up, and a second reads
  /// them again.
  bool cluster = false;
  /// Some full-size input is aligned otherwise than the frame.
  bool shifted = false;

  [[nodiscard]] bool packed() const { return holding != Holding::strided; }
  [[nodiscard]] bool reads_twice() const { return pieces > 1 && !cluster; }
};

/// Which rows each team works through. Each position of `kept` has `splits` teams, of which the
/// i-th takes every splits-th position of `walked` from the i-th on. The frame is aligned alike in
/// all of a team's rows.
struct Walks {
  Loop kept;
  Loop walked;
  std::int64_t splits = 1;

  [[nodiscard]] std::int64_t teams() const { return iteration_count(kept) * splits; }
  [[nodiscard]] std::int64_t steps() const { return ceil_div(iteration_count(walked), splits); }
};

struct SoftmaxPlan {
  RowPlan rows;
  Walks walks;
  /// The teams' shares of a bias's gradient go to scratch, and are added up afterwards.
  bool through_scratch = false;

  /// Of teams that share a block.
  [[nodiscard]] std::int64_t groups() const { return ceil_div(walks.teams(), rows.teams.per_block()); }
};

/// The operand whose alignment cuts the packs. Its strides are in slot 0.
inline const Operand& frame_of(const softmax_family::Backward& problem) {
  return problem.grad_x.data != nullptr ? problem.grad_x : problem.grad;
}

SoftmaxPlan plan_forward(const softmax_family::Forward& problem, DeviceTraits device);
SoftmaxPlan plan_backward(const softmax_family::Backward& problem, DeviceTraits device);

/// Whether a packed kernel can read this mask, or this bias, beside rows of `stored`.
bool packs_mask(const Operand& mask, std::int64_t stride, DType stored);
bool packs_bias(const Operand& bias, std::int64_t stride);
/// Whether a packed kernel could take the problem, given a mask and biases that it can read.
bool packs_rows(const softmax_family::Forward& problem);
bool packs_rows(const softmax_family::Backward& problem);

}  // namespace warpfuse::cuda
