#include <algorithm>

#include "matmul/cuda/costs/costs.hpp"
#include "matmul/cuda/costs/terms.hpp"

namespace warpfuse::matmul_family {
namespace {

/// The pieces of memory that a warp touches with one element for each lane.
double pieces_of_warp(double count, std::int64_t stride, int size, double bytes) {
  Footprint footprint(size);
  footprint.repeat(std::min<double>(count, cuda::kWarp), stride * size);
  return footprint.pieces(bytes);
}

}  // namespace

double microseconds(const Survey& survey, const Shallow& shallow) {
  const Product& product = survey.product;
  const auto& f = cost_figures().shallow;
  const auto& kind = f.kinds[kind_of_arithmetic(product.dtype())];
  const auto& stores = f.stores[static_cast<int>(shallow.stores)];
  const int size = itemsize(product.dtype());
  const int columns = Shallow::columns_of_thread(size, shallow.depth);
  const double blocks = real(ceil_div(shallow.tiles(product), kMultiprocessors));
  const double warps = real(shallow.threads()) / cuda::kWarp;
  const double steps = shallow.steps();
  const double depth = real(survey.steps(1));
  const int width = Shallow::loaded_at_once(size, shallow.depth);
  const double a_loads = depth / (shallow.a_in_packs ? width : 1);  // for each row
  const double b_loads = columns * depth / (shallow.b_in_packs ? width : 1);
  const double rounds = real(ceil_div(shallow.rows, shallow.threads()));

  const double step = f.step + columns * (shallow.depth * kind.product + stores.element);
  const double instructions =
      blocks * warps *
      (kind.warp + stores.warp + (b_loads + rounds * a_loads) * f.load + steps * step);

  const bool adjacent = shallow.stores == Shallow::Stores::wide;
  const double b_lines =
      b_loads * pieces_of_warp(shallow.lanes,
                               product.columns.strides[kB] * (adjacent ? columns : 1), size,
                               kCacheLineBytes);
  const double a_lines =
      a_loads * real(ceil_div(shallow.rows, cuda::kWarp)) *
      pieces_of_warp(shallow.rows, product.rows.strides[kA], size, kCacheLineBytes);
  const double lines = blocks * (warps * b_lines + a_lines) * f.line;

  const double teams_of_warp = std::max(real(cuda::kWarp) / shallow.lanes, 1.0);
  const double stored_sectors =
      warps * steps * columns * teams_of_warp *
      pieces_of_warp(shallow.lanes, product.columns.strides[kOut], size, kSectorBytes);
  const bool breaks_rows = !survey.out.aligned() && !shallow.is_one_run(product);
  const double writing = blocks * (stored_sectors * stores.sector +
                                   (breaks_rows ? shallow.rows * stores.broken_row : 0));

  const int resident =
      std::min(Shallow::resident_blocks(size, shallow.depth) * cuda::kBlock / shallow.threads(),
               blocks_with_shared_bytes(shallow.shared_bytes(product.dtype())));
  const double cold = 1 + f.cold_latency * coldness(survey.a_bytes + survey.b_bytes);
  const double latency =
      std::max(1.0, blocks / resident) *
      (stores.latency + (f.loading_latency + rounds * f.round_latency) * cold +
       b_loads * f.load_latency +
       steps * (step * f.step_latency + (product.reads_out() ? f.reading_latency : 0)));

  const double memory = memory_microseconds(survey, true, 1) * kind.memory;
  return least_microseconds() + kind.start +
         slowest(slowest(instructions, lines, writing, memory), latency);
}

}  // namespace warpfuse::matmul_family
