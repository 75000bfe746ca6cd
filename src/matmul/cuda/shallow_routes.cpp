// Which products the shallow kernel takes, and how it cuts them up.
#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "matmul/cuda/costs/costs.hpp"
#include "matmul/cuda/routes.hpp"

namespace warpfuse::matmul_family {
namespace {

using Stores = Shallow::Stores;

/// A block has about this many, unless a row needs up to kBlock.
constexpr int kUsualThreads = 128;
/// More would leave too few threads on a multiprocessor.
constexpr int kSharedBytesOfThread = 288;
/// What every card gives a block.
constexpr int kMostSharedBytes = (48 << 10) - Shallow::kAligningBytes;

/// The least size of a piece that cuts `size` into as few as pieces of `most` would.
int evened(std::int64_t size, std::int64_t most) {
  return static_cast<int>(ceil_div(size, ceil_div(size, most)));
}

/// Along the depth, in loads of up to 16 bytes.
bool loads_packs(const Survey& survey, const Lines& lines, int depth) {
  const int size = itemsize(survey.product.dtype());
  const int width = Shallow::loaded_at_once(size, depth);
  return width > 1 && survey.terms == 1 && lines.dense && !lines.across &&
         lines.length % width == 0 && lines.alignment >= width * size;
}

Shallow with_columns(const Survey& survey) {
  const Product& product = survey.product;
  Shallow shallow{};
  shallow.depth = static_cast<int>(std::bit_ceil<std::uint64_t>(survey.steps(1)));
  shallow.a_in_packs = loads_packs(survey, survey.a, shallow.depth);
  shallow.b_in_packs = loads_packs(survey, survey.b, shallow.depth);
  const int each = Shallow::columns_of_thread(itemsize(product.dtype()), shallow.depth);
  const std::int64_t lanes = ceil_div(product.columns.size, each);
  shallow.lanes = static_cast<int>(
      lanes <= cuda::kBlock ? lanes : round_up(evened(lanes, kUsualThreads), cuda::kWarp));
  shallow.columns =
      static_cast<int>(std::min(product.columns.size, std::int64_t{shallow.lanes} * each));
  // Staged rows are as far off their alignment as those of out.
  const std::int64_t gap = product.rows.strides[kOut] - shallow.columns;
  shallow.pitch = shallow.columns + static_cast<int>(gap & (cuda::pack_width(product.dtype()) - 1));
  return shallow;
}

Shallow with_rows(const Product& product, Shallow shallow, int rows_of_thread) {
  const int teams = std::max((kUsualThreads + shallow.lanes / 2) / shallow.lanes, 1);
  const int room = std::min(kMostSharedBytes, teams * shallow.lanes * kSharedBytesOfThread);
  const int most_rows = std::min(teams * rows_of_thread, room / shallow.row_bytes(product.dtype()));
  shallow.rows = evened(product.rows.size, most_rows);
  shallow.teams = static_cast<int>(ceil_div(shallow.rows, ceil_div(most_rows, teams)));
  // The last warp may have room for more.
  shallow.teams = std::min(shallow.threads() / shallow.lanes, shallow.rows);
  return shallow;
}

/// Elements of 8 bytes or more fill memory's bandwidth one at a time.
bool allows(const Survey& survey, const Shallow& shallow) {
  if (shallow.stores == Stores::narrow) return true;
  const Lines& out = survey.out;
  const int size = itemsize(survey.product.dtype());
  if (size > Shallow::kLargestPackedElement || !out.dense || out.across) return false;
  const int each = Shallow::columns_of_thread(size, shallow.depth);
  if (shallow.stores == Stores::wide) return out.length % each == 0 && out.alignment >= each * size;
  return !survey.product.reads_out();
}

}  // namespace

void add_shallow_routes(const Survey& survey, Routes& routes) {
  const Product& product = survey.product;
  if (survey.steps(1) > Shallow::kMostDepth || (survey.out.across && product.rows.size > 1)) return;
  Shallow uncut = with_columns(survey);
  for (const Stores stores : {Stores::narrow, Stores::wide, Stores::staged}) {
    uncut.stores = stores;
    if (!allows(survey, uncut)) continue;
    int last_steps = 0;
    for (const int rows_of_thread : {4, 8, 16, 32}) {
      const Shallow shallow = with_rows(product, uncut, rows_of_thread);
      if (std::exchange(last_steps, shallow.steps()) < shallow.steps() &&
          shallow.tiles(product) <= std::numeric_limits<std::int32_t>::max()) {
        routes.push_back({shallow, false, 1, microseconds(survey, shallow)});
      }
    }
  }
}

}  // namespace warpfuse::matmul_family
