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

void Shortlist::offer(const Plan& plan) {
  least_ = std::min(least_, plan.route.microseconds);
  if (plan.route.microseconds <= kHopeless * least_) offered_.push_back(plan);
}

std::vector<Plan> Shortlist::plans() && {
  std::ranges::stable_sort(offered_, {}, [](const Plan& plan) { return plan.route.microseconds; });
  std::vector<Plan> plans;
  std::set<decltype(kind_of_plan({}))> kinds;
  for (const Plan& plan : offered_) {
    if (plan.route.microseconds > kHopeless * least_) break;
    const bool leads_kind = kinds.insert(kind_of_plan(plan)).second;
    if (plans.size() < kBestOfAll ||
        (leads_kind && (plans.size() < kLongest || is_plain_library(plan)))) {
      plans.push_back(plan);
    }
  }
  return plans;
}

}  // namespace warpfuse::matmul_family
