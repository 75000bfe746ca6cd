// Chooses what to pack and which route to take, by estimates of their time. It is a pure function
// of the product's shapes, strides and alignment, so a call always adds in the same order.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "matmul/cuda/packing.hpp"
#include "matmul/cuda/routes.hpp"
#include "matmul/cuda/whole.hpp"
#include "warpfuse/context.hpp"

namespace warpfuse::matmul_family {

struct Plan {
  Packs packs{};
  Route route;  ///< its time includes the copies'
  /// If given, it takes the place of both.
  std::optional<Whole> whole{};
};

/// A Whole if there is one. Otherwise, of the likely plans, the one whose corrected estimate is
/// least.
Plan best_plan(const Product& product, bool hopper);
/// The same, from a small cache of this thread's.
Plan remembered_plan(const Product& product, bool hopper);

/// The shortlist of all plans. Their estimates are not corrected.
std::vector<Plan> likely_plans(const Product& product, bool hopper);

void for_each_plan(const Product& product, bool hopper,
                   const std::function<void(const Plan&)>& visit);

/// The product as the route's kernel sees it.
Product facing(const Product& product, const Route& route);

/// Of the PartialSums that the route leaves for a product that faces its way. 0 if it writes out.
std::int64_t partial_bytes(const Product& product, const Route& route);

MatmulPlan summary_of(const Product& product, const Plan& plan);
/// Tells a plan from the others of its product.
std::string name_of(const Plan& plan);

/// On the current device. Only a CUDA build has it.
void run(const Context& context, const Product& product, const Plan& plan);

}  // namespace warpfuse::matmul_family
