// Rough, until fitted.
#include "matmul/cuda/costs.hpp"

#include <algorithm>
#include <cmath>

namespace warpfuse::matmul_family {
namespace {
double real(std::int64_t n) { return static_cast<double>(n); }
double finish(const Survey& s, std::int64_t splits) {
  return splits == 1 ? 0 : 1.5 + real(PartialSums(s.product, splits).bytes) / 1.5e6;
}
double weight(DType d) {
  return d == DType::c128 ? 8 : d == DType::c64 ? 4 : d == DType::f64 ? 2 : 1;
}
}  // namespace

double microseconds(const Survey& s, const Direct& d, std::int64_t splits) {
  const int run = Direct::run_of(itemsize(s.product.dtype()));
  const double steps = real(ceil_div(s.steps(run), splits * d.teams.lanes()));
  const double warps = real(d.tiles(s.product) * splits * d.teams.lanes()) / 32;
  const double loads = (d.rows * (d.a == Direct::Access::none ? run : 1) +
                        d.columns * (d.b == Direct::Access::none ? run : 1));
  const double issue =
      warps *
      (120 + steps * (20 + 8 * loads + run * d.rows * d.columns * weight(s.product.dtype()))) /
      700e3;
  return 1.8 + std::hypot(issue, steps * 0.35, s.bytes() / 2.9e6) + finish(s, splits);
}

double microseconds(const Survey& s, const Tiles& t, std::int64_t splits) {
  const TileShape& h = kTileShapes[t.shape];
  const double steps = real(ceil_div(s.steps(h.depth), splits));
  const std::int64_t items = h.tiles(s) * splits;
  const double issue =
      real(ceil_div(items, 132)) *
      (steps * ((h.rows + h.columns) * h.depth / 35e3 + h.rows * h.columns * h.depth / 4e6) +
       h.rows * h.columns / 30e3);
  return 2.0 +
         std::hypot(issue, real(ceil_div(items, t.blocks)) * steps * 0.15, s.bytes() / 2.9e6) +
         finish(s, splits);
}

double microseconds(const Survey& s, const Warpgroups& w, std::int64_t splits) {
  const double steps = real(ceil_div(s.steps(64), splits));
  return 3 +
         std::hypot(real(ceil_div(w.tiles(s) * splits, 132)) * std::max(steps * 0.44, 0.8) *
                        (w.row_boxes == 1 ? 0.65 : 1),
                    s.bytes() / 2.9e6) +
         finish(s, splits);
}

double microseconds(const Survey& s, const LibraryShape& l, std::int64_t splits) {
  const bool half = itemsize(l.dtype) == 2;
  const bool aligned = std::min({l.a.alignment, l.b.alignment, l.out.alignment}) == 16 &&
                       (l.a.length | l.b.length | l.out.length) % 8 == 0;
  const double rate = half                                ? (aligned ? 380e6 : 80e6)
                      : kind_of(l.dtype) == Kind::complex ? 6.5e6
                                                          : 25e6;
  const double depth = real(s.product.depth.size * s.terms) / real(splits);
  return 2.8 + real(l.matrices) * 0.002 + (l.listed ? 2 : 0) +
         std::hypot(real(l.matrices * round_up(l.out.length, 32) * round_up(l.out.lines, 8)) *
                        depth / rate,
                    s.bytes() / 2.9e6) +
         finish(s, splits);
}

double microseconds(const Copy& copy) {
  return 1.5 + real(iteration_count(copy.loop) * itemsize(copy.to.dtype)) / 1.3e6;
}

double least_microseconds(const Survey& s, Packs packs) {
  return 1.5 * (1 + packs[kOut] + packs[kA] + packs[kB]) + s.bytes() / 3e6;
}

}  // namespace warpfuse::matmul_family
