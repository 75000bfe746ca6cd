#include "matmul/cuda/plan.hpp"

#include <algorithm>
#include <limits>

#include "core/message.hpp"
#include "core/scratch.hpp"
#include "matmul/cuda/costs/correction.hpp"
#include "matmul/cuda/costs/costs.hpp"
#include "matmul/cuda/library_call.hpp"
#include "matmul/cuda/shortlist.hpp"

namespace warpfuse::matmul_family {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr std::array<std::string_view, 5> kRouteNames{"direct", "shallow", "tiles", "warpgroups",
                                                      "cublaslt"};
constexpr std::array<std::string_view, 3> kStoresNames{"narrow", "wide", "staged"};

std::string_view route_name(const Plan& plan) {
  return plan.whole ? "whole" : kRouteNames[plan.route.kernel.index()];
}

/// The operands that some route might take more gladly as copies.
Packs worth_packing(const Survey& survey) {
  const Product& product = survey.product;
  const bool nested = product.batch.size() + product.summed.size() > 0;
  const auto awkward = [&](const Lines& lines, const Operand& operand) {
    return nested || operand.conjugate || !lines.dense || !lines.aligned() ||
           (lines.count > 1 && lines.stride < lines.length);
  };
  if (product.depth.size == 0) return {};
  const bool pads =
      (itemsize(product.dtype()) == 2 || product.precision == Precision::tf32) &&
      (survey.out.length | survey.a.length | survey.b.length) % cuda::pack_width(product.dtype()) !=
          0;
  return {{pads || awkward(survey.out, product.out), pads || awkward(survey.a, product.a),
           pads || awkward(survey.b, product.b)},
          pads};
}

template <class Visit>
void visit_routes(const Survey& survey, bool hopper, Packs packs, double packing,
                  const Visit& visit) {
  const Product other_way = transposed(survey.product);
  for (const bool transposes : {false, true}) {
    const Survey turned = transposes ? Survey(other_way) : survey;
    Routes routes;
    const bool has_depth = survey.product.depth.size > 0;
    if (!packs.pads) {
      add_direct_routes(turned, routes);
      if (has_depth) add_shallow_routes(turned, routes);
      if (has_depth) add_tile_routes(turned, routes);
      if (has_depth && hopper) add_warpgroup_routes(turned, routes);
    }
    if (has_depth) add_library_routes(turned, routes);
    for (Route& route : routes) {
      route.transposes = transposes;
      route.microseconds += packing;
      visit(Plan{packs, route});
    }
  }
}

/// Skips packings that cannot take less than `to_beat`, which `visit` may lower.
template <class Visit>
void visit_plans(const Product& product, bool hopper, const double& to_beat, const Visit& visit) {
  const Survey survey(product);
  visit_routes(survey, hopper, {}, 0, visit);
  const Packs allowed = worth_packing(survey);
  for (unsigned choice = 1; choice < (allowed.pads ? 16 : 8); ++choice) {
    const Packs packs{{(choice & 4U) != 0, (choice & 1U) != 0, (choice & 2U) != 0}, choice >= 8};
    const auto copies = std::ranges::count(packs.slots, true);
    const bool useless = (packs.pads && copies < 2) ||
                         std::ranges::any_of(std::array{kOut, kA, kB}, [&](Product::Slot slot) {
                           return packs[slot] && !allowed[slot];
                         });
    if (useless || static_cast<double>(copies + 1) * least_microseconds() >= to_beat) continue;
    const Packed packed(product, packs);
    const double packing = microseconds(packed);
    if (packing + least_microseconds() >= to_beat) continue;
    visit_routes(Survey(packed.product), hopper, packs, packing, visit);
  }
}

}  // namespace

std::vector<Plan> likely_plans(const Product& product, bool hopper) {
  std::vector<Plan> plans;
  double to_beat = kNever;
  visit_plans(product, hopper, to_beat, [&](const Plan& plan) {
    plans.push_back(plan);
    to_beat = std::min(to_beat, plan.route.microseconds);
  });
  return shortlist(std::move(plans));
}

Plan best_plan(const Product& product, bool hopper) {
  if (const std::optional<Whole> whole = plan_whole(product)) return {{}, {}, whole};
  std::vector<Plan> plans = likely_plans(product, hopper);
  for (Plan& plan : plans) plan.route.microseconds = corrected_microseconds(product, plan);
  return std::ranges::min(plans, {}, [](const Plan& plan) { return plan.route.microseconds; });
}

void for_each_plan(const Product& product, bool hopper,
                   const std::function<void(const Plan&)>& visit) {
  if (const std::optional<Whole> whole = plan_whole(product)) visit({{}, {}, whole});
  visit_plans(product, hopper, kNever, visit);
}

Product facing(const Product& product, const Route& route) {
  return route.transposes ? transposed(product) : product;
}

std::int64_t partial_bytes(const Product& product, const Route& route) {
  const bool writes_out = std::holds_alternative<Library>(route.kernel)
                              ? library_writes_out(product, route.splits)
                              : route.splits == 1;
  return writes_out ? 0 : PartialSums(product, route.splits).bytes;
}

MatmulPlan summary_of(const Product& product, const Plan& plan) {
  const Route& route = plan.route;
  const Packed packed(product, plan.packs);
  const Product run = facing(packed.product, route);
  std::size_t scratch = workspace_bytes(partial_bytes(run, route));
  for (const std::int64_t bytes : packed.bytes) scratch += workspace_bytes(bytes);
  if (std::holds_alternative<Library>(route.kernel)) {
    scratch += LibraryCall(run, route.splits).most_scratch_bytes();
  }
  return {.route = route_name(plan),
          .packs_a = plan.packs[kA],
          .packs_b = plan.packs[kB],
          .packs_out = plan.packs[kOut],
          .splits = static_cast<int>(route.splits),
          .scratch_bytes = scratch};
}

std::string name_of(const Plan& plan) {
  const Route& route = plan.route;
  std::string name(route_name(plan));
  if (plan.whole) return name;
  if (const auto* direct = std::get_if<Direct>(&route.kernel)) {
    name += message(' ', direct->rows, 'x', direct->columns, " lanes ", direct->teams.lanes());
  } else if (const auto* shallow = std::get_if<Shallow>(&route.kernel)) {
    name +=
        message(' ', kStoresNames[static_cast<int>(shallow->stores)], " steps ", shallow->steps());
  } else if (const auto* tiles = std::get_if<Tiles>(&route.kernel)) {
    const TileShape& shape = kTileShapes[tiles->shape];
    name += message(' ', shape.rows, 'x', shape.columns, 'x', shape.depth);
  } else if (const auto* warpgroups = std::get_if<Warpgroups>(&route.kernel)) {
    name += message(" boxes ", warpgroups->row_boxes);
  }
  if (route.transposes) name += " transposed";
  if (route.splits > 1) name += message(" splits ", route.splits);
  for (const auto& [slot, word] : {std::pair{kA, " +a"}, {kB, " +b"}, {kOut, " +out"}}) {
    if (plan.packs[slot]) name += word;
  }
  return plan.packs.pads ? name + " padded" : name;
}

MatmulPlan cuda_plan(const Product& product, bool hopper) {
  return summary_of(product, remembered_plan(product, hopper));
}

}  // namespace warpfuse::matmul_family
