#include "matmul/cuda/shortlist.hpp"

#include <algorithm>
#include <set>
#include <tuple>

namespace warpfuse::matmul_family {
namespace {

constexpr std::size_t kBestOfAll = 5;
constexpr std::size_t kLongest = 10;
constexpr double kHopeless = 2.5;  ///< times the best estimate

/// Estimates of plans of one kind tend to err alike.
auto kind_of_plan(const Plan& plan) {
  const auto& kernel = plan.route.kernel;
  int variant = 0;
  if (const auto* direct = std::get_if<Direct>(&kernel)) variant = direct->rows * direct->columns;
  if (const auto* shallow = std::get_if<Shallow>(&kernel))
    variant = static_cast<int>(shallow->stores);
  if (const auto* tiles = std::get_if<Tiles>(&kernel)) variant = tiles->shape;
  const bool packs = plan.packs != Packs{};
  return std::tuple{kernel.index(), packs ? 0 : variant, packs, plan.route.splits > 1};
}

bool is_plain_library(const Plan& plan) {
  return std::holds_alternative<Library>(plan.route.kernel) && plan.packs == Packs{} &&
         plan.route.splits == 1;
}

}  // namespace

std::vector<Plan> shortlist(std::vector<Plan> plans) {
  const auto estimate = [](const Plan& plan) { return plan.route.microseconds; };
  const double least = estimate(*std::ranges::min_element(plans, {}, estimate));
  std::erase_if(plans, [&](const Plan& plan) { return estimate(plan) > kHopeless * least; });
  std::ranges::stable_sort(plans, {}, estimate);

  std::vector<Plan> kept;
  std::set<decltype(kind_of_plan({}))> kinds;
  for (const Plan& plan : plans) {
    const bool leads_kind = kinds.insert(kind_of_plan(plan)).second;
    if (kept.size() < kBestOfAll ||
        (leads_kind && (kept.size() < kLongest || is_plain_library(plan)))) {
      kept.push_back(plan);
    }
  }
  return kept;
}

}  // namespace warpfuse::matmul_family
