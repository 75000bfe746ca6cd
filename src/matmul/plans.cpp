#include "matmul/plans.hpp"

#include <algorithm>
#include <utility>

#include "cuda/device.hpp"

namespace warpfuse::matmul_family {
namespace {

bool runs_hopper_kernels(Device device) {
  const cuda::DeviceGuard guard(device);
  if constexpr (cuda::kBuilt) return cuda::traits_of(device).hopper;
  return false;
}

}  // namespace

MatmulPlan plan_on(Device device, const Product& product) {
  if (product.empty()) return {.route = "empty"};
  MatmulPlan plan =
      device.is_cuda() ? cuda_plan(product, runs_hopper_kernels(device)) : cpu_plan(product);
  if (product.swapped) std::swap(plan.packs_a, plan.packs_b);
  return plan;
}

std::size_t scratch_bound(const Product& product) {
  if (product.empty()) return 0;
  return std::max({cpu_plan(product).scratch_bytes, cuda_plan(product, true).scratch_bytes,
                   cuda_plan(product, false).scratch_bytes});
}

}  // namespace warpfuse::matmul_family
