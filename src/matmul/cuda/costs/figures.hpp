// The coefficients of the estimates. Times are in microseconds, and those of work that a
// multiprocessor does are for that multiprocessor alone.
#pragma once

#include <array>

#include "matmul/cuda/routes.hpp"

namespace warpfuse::matmul_family {

inline constexpr int kKindsOfArithmetic = 5;

/// 16-bit, f32, f64, c64 or c128.
inline int kind_of_arithmetic(DType dtype) {
  if (itemsize(dtype) == 2) return 0;
  return dtype == DType::f32 ? 1 : dtype == DType::f64 ? 2 : dtype == DType::c64 ? 3 : 4;
}

/// It holds nothing but positive doubles, which tools/matmul_costs/fit_figures.py counts on.
struct CostFigures {
  struct Memory {
    double read;  ///< for each MB
    double write;
    double cached_megabytes;  ///< an operand of this size is as likely in the L2 cache as not
    double cached_share;      ///< of the time, if it is
    double reread;
    double kept_megabytes;  ///< a matrix of this size is as likely to be evicted in a pass as not
  };

  struct Copying {
    double start;
    double memory;  ///< times the least time for the bytes
    double places;  ///< for each million that its threads have for an element
    double lines;   ///< for each million cache lines that warps touch
  };

  struct Finishing {
    double start;
    double elements;  ///< for each million
    double megabytes;
    double scattered_elements;
    double joining;  ///< for each doubling of the splits
  };

  struct DirectTile {
    double start;
    double resident_blocks;
    double warp;     ///< to find its place and store its tile
    double step;     ///< of a warp, without its loads
    double latency;  ///< of a step
    double memory;
  };

  struct DirectKernel {
    /// 1×1, 1×4 and 4×4. Each for each kind of arithmetic.
    std::array<std::array<DirectTile, kKindsOfArithmetic>, 3> tiles;
    double dimension;  ///< of the batch, for a warp
    double term;       ///< of a step that has to locate it
    double load;
    double join;  ///< of one word of a sum, for each doubling of the lanes
    double line;  ///< that a warp's load touches
    double stored_line;
    double sector;  ///< that a block brings from the L2 cache
    double stored_sector;
    double cached_lines;  ///< of one step of a block, past which the L1 cache loses them too soon
    double lost_sector;
    double broken_sector;  ///< that a block writes a part of, in memory
    double block_latency;
    double join_latency;
    double reading_latency;  ///< of one row of out
    double line_latency;
    double cold_latency;    ///< share that is added where the factors come from memory
    double narrow_latency;  ///< times as long without wide loads
  };

  struct ShallowArithmetic {
    double start;
    double warp;     ///< to find its place
    double product;  ///< one for each lane
    double memory;
  };

  struct ShallowStores {
    double warp;
    double element;     ///< one for each lane
    double sector;      ///< that those touch
    double broken_row;  ///< of a tile, which ends inside a sector
    double latency;
  };

  struct ShallowKernel {
    std::array<ShallowArithmetic, kKindsOfArithmetic> kinds;
    std::array<ShallowStores, 3> stores;
    double load;
    double step;  ///< of a warp, down one row
    double line;  ///< that a warp's load touches
    double loading_latency;
    double round_latency;  ///< of a row of a for each thread
    double load_latency;
    double step_latency;  ///< times what a step takes the multiprocessor
    double reading_latency;
    double cold_latency;
  };

  struct TensorTile {
    double start;
    double step;
    double item;
    double step_latency;
    double item_latency;
    double memory;
    double writing_latency;   ///< times what a warp's writing takes the multiprocessor
    double realigning;        ///< share of a step that two unaligned factors add
    double unaligned_memory;  ///< added to `memory`, for the bytes of unaligned factors
    double broken_rows;       ///< for each million rows of tiles that end inside a sector
  };

  struct TensorKernels {
    std::array<TensorTile, kTileShapes.size()> tiles;
    std::array<TensorTile, 2> warpgroups;
    /// For each thousand places in strips of sums, by the way that they are written.
    double plain;
    double partials;
    double unaligned_run;
    double unaligned_rows;
    double columns;
    double scattered;
    double read_first;
    double line;       ///< that the tiles kernel copies
    double megabytes;  ///< from the L2 cache
    double hot_lines;  ///< for each million copies, from a factor in one slice of that cache
    double hot_bytes;  ///< of a factor that takes half as long
    double hot_unaligned;
    double box_line;
    double box_megabytes;
    double term;  ///< share of a step that locating it adds
    double cold_latency;
  };

  /// A second kernel of cuBLASLt's, which adds up the pieces of a long sum.
  struct Joining {
    double time;
    double depth;  ///< at which it is as likely as not
  };

  /// cuBLASLt's kernels for one kind of product.
  struct LibraryKernels {
    double start;
    double products;  ///< for each billion
    double least_rows;
    double least_columns;
    double least_depth;
    double matrix;
    double unaligned;  ///< share that it adds if lines start off 16 bytes
    double thin;       ///< times as long with a side of a few elements
    double thin_side;
    double latency;      ///< for each thousand of the depth
    double split_depth;  ///< past which a lone product's depth is split
    double memory;
    double small_tiles;  ///< share that they add, at a million results and in proportion below
    double shallow;      ///< share that a depth of a few elements adds
    double shallow_depth;
    Joining joining;
  };

  struct LibraryVectors {
    double start;
    double elements;  ///< of the matrix, for each million
    double least_results;
    double least_depth;
    double latency;
    double split_depth;
    double memory;
    Joining joining;
  };

  struct Library {
    /// 16-bit with an alignment of 16 bytes, of 4 and of 2; then tf32, f32, f64, c64 and c128.
    /// Each for a lone product and for a batch.
    std::array<std::array<LibraryKernels, 2>, 8> matrices;
    /// For each kind of arithmetic. Each with the depth along the matrix's lines, across them,
    /// with one result, and with a depth of 1; and each of those lone and in a batch.
    std::array<std::array<std::array<LibraryVectors, 2>, 4>, kKindsOfArithmetic> vectors;
    double listing;
    double listed_matrices;  ///< for each million
    double listed_work;      ///< times as long, on the aligned 16-bit kernels that take a list
    double adjoint_vector;   ///< for each million elements of the matrix
    double adjoint_latency;
    double wide_out;  ///< share that float32 results of 16-bit factors add
  };

  double launch;  ///< the least that any kernel takes
  Memory memory;
  std::array<Copying, 2> copying;  ///< along lines, and turning
  Finishing finishing;
  DirectKernel direct;
  ShallowKernel shallow;
  TensorKernels tensor;
  Library library;
};

const CostFigures& cost_figures();

}  // namespace warpfuse::matmul_family
