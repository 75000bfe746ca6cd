#include <algorithm>

#include "matmul/cuda/costs/costs.hpp"
#include "matmul/cuda/costs/terms.hpp"
#include "matmul/cuda/staging.hpp"

namespace warpfuse::matmul_family {
namespace {

/// How a tensor-core kernel cuts a product up.
struct Cuts {
  int rows, columns, depth;
  int row_warps, column_warps;
  std::int64_t items;
  std::int64_t blocks;
  std::int64_t splits;
};

/// The mean extent of the tiles along an axis.
double filled(std::int64_t size, int side) { return real(size) / real(ceil_div(size, side)); }

/// Of the strips that lie side by side in a tile.
double strips_microseconds(const Survey& survey, const Cuts& cuts) {
  const auto& f = cost_figures().tensor;
  const Lines& out = survey.out;
  const double all = kStripRows * cuts.columns / 1000.0;
  const double used = kStripRows * filled(survey.product.columns.size, cuts.columns) / 1000;
  if (cuts.splits > 1) return blended(all, used) * f.partials;
  const double rows = std::min(real(survey.product.rows.size) / kStripRows, 1.0);
  const double one_by_one = out.across ? used : all * rows;
  const double reading = survey.product.reads_out() ? one_by_one * f.read_first : 0;
  const double staging = reading + all * f.plain;
  if (!out.dense || out.across) return staging + one_by_one * (out.dense ? f.columns : f.scattered);
  if (out.aligned() && out.length % 8 == 0) return staging;
  const bool one_run = out.stride == out.length && out.length <= cuts.columns;
  return staging + all * (one_run ? f.unaligned_run : blended(rows, 0.5) * f.unaligned_rows);
}

/// Of one step's tile of a factor.
struct Traffic {
  double lines;
  double bytes;
  /// Many blocks that read one small factor queue at the few slices of the L2 cache that hold it.
  double queueing;
};

Traffic traffic_of(const Lines& lines, double all_bytes, int side, int depth) {
  const auto& f = cost_figures().tensor;
  const double count = filled(lines.count, lines.across ? depth : side);
  Footprint tile(2);
  tile.repeat(filled(lines.length, lines.across ? side : depth), 2);
  tile.repeat(count, 2 * lines.stride);
  const double sectors = tile.pieces(kSectorBytes);
  return {count, sectors * kSectorBytes,
          blended(count, sectors) / kMillion * (lines.aligned() ? f.hot_lines : f.hot_unaligned) /
              (1 + all_bytes / f.hot_bytes)};
}

double memory_limit(const Survey& survey, const Cuts& cuts, const CostFigures::TensorTile& tile) {
  const Product& product = survey.product;
  const double unaligned =
      (survey.a.aligned() ? 0 : survey.a_bytes) + (survey.b.aligned() ? 0 : survey.b_bytes);
  const bool breaks_rows =
      cuts.splits == 1 && !survey.out.aligned() && product.columns.size > cuts.columns;
  const double broken =
      breaks_rows ? real(cuts.items) * filled(product.rows.size, cuts.rows) / kMillion : 0;
  return memory_microseconds(survey, cuts.splits == 1, cuts.splits) * tile.memory +
         memory_microseconds(unaligned, 0) * tile.unaligned_memory +
         rereading_microseconds(survey, cuts.rows, cuts.columns, real(cuts.blocks), cuts.splits) +
         broken * tile.broken_rows * coldness(survey.out_bytes / 8);
}

double microseconds(const Survey& survey, const Cuts& cuts, const CostFigures::TensorTile& tile,
                    double line, double megabyte, bool queues) {
  const auto& f = cost_figures().tensor;
  const double steps = real(ceil_div(survey.steps(cuts.depth), cuts.splits));
  const double items = real(ceil_div(cuts.items, kMultiprocessors));
  const double unaligned =
      real((survey.a.aligned() ? 0 : cuts.rows) + (survey.b.aligned() ? 0 : cuts.columns)) /
      (cuts.rows + cuts.columns);
  const double effort = steps * (1 + unaligned * tile.realigning + (survey.terms > 1 ? f.term : 0));
  const double strips =
      filled(ceil_div(survey.product.rows.size, kStripRows), cuts.rows / kStripRows);
  const double strip = strips_microseconds(survey, cuts);
  const Traffic a = traffic_of(survey.a, survey.a_bytes, cuts.rows, cuts.depth);
  const Traffic b = traffic_of(survey.b, survey.b_bytes, cuts.columns, cuts.depth);

  const double busy = slowest(items * (effort * tile.step + tile.item + strips * strip),
                              queues ? real(cuts.items) * steps * (a.queueing + b.queueing) : 0,
                              items * steps * (a.lines + b.lines) * line,
                              real(cuts.items) * steps * (a.bytes + b.bytes) / kMillion * megabyte,
                              memory_limit(survey, cuts, tile));
  const double cold = 1 + f.cold_latency * coldness(survey.a_bytes + survey.b_bytes);
  const double latency =
      real(ceil_div(cuts.items, cuts.blocks)) *
      (effort * tile.step_latency * cold + tile.item_latency +
       std::ceil(strips / cuts.row_warps) * strip / cuts.column_warps * tile.writing_latency);
  return least_microseconds() + tile.start + slowest(busy, latency) +
         (cuts.splits > 1 ? finishing_microseconds(survey, cuts.splits) : 0);
}

}  // namespace

double microseconds(const Survey& survey, const Tiles& tiles, std::int64_t splits) {
  const auto& f = cost_figures().tensor;
  const TileShape& shape = kTileShapes[tiles.shape];
  const Cuts cuts{shape.rows,         shape.columns,
                  shape.depth,        shape.row_warps,
                  shape.column_warps, shape.tiles(survey) * splits,
                  tiles.blocks,       splits};
  return microseconds(survey, cuts, f.tiles[tiles.shape], f.line, f.megabytes, true);
}

double microseconds(const Survey& survey, const Warpgroups& warpgroups, std::int64_t splits) {
  const auto& f = cost_figures().tensor;
  const Cuts cuts{warpgroups.row_boxes * Warpgroups::kBox,
                  Warpgroups::kColumns,
                  Warpgroups::kBox,
                  4,
                  1,
                  warpgroups.tiles(survey) * splits,
                  kMultiprocessors,
                  splits};
  return microseconds(survey, cuts, f.warpgroups[warpgroups.row_boxes - 1], f.box_line,
                      f.box_megabytes, false);
}

}  // namespace warpfuse::matmul_family
