// Carries out a plan: copies, the route's kernel, the sum of its splits, and out's copy back.
#include "core/dispatch.hpp"
#include "core/element.hpp"
#include "core/scratch.hpp"
#include "matmul/cuda/kernels.hpp"
#include "matmul/cuda/library.hpp"
#include "matmul/cuda/plan.hpp"

namespace warpfuse {
namespace matmul_family {
namespace {

template <class Kernel>
void launch_for_dtype(const Job& job, const Kernel& kernel) {
  if constexpr (std::is_same_v<Kernel, Library>) {
    launch_library(job);
  } else {
    visit_stored(job.product.dtype(), [&]<class Stored>(Tag<Stored>) {
      constexpr bool kTakesAll = std::is_same_v<Kernel, Direct> || std::is_same_v<Kernel, Shallow>;
      if constexpr (kTakesAll ? kKindOf<Stored> != Kind::integer : kIs16Bit<Stored>) {
        launch<Stored>(job, kernel);
      }
    });
  }
}

/// The quickest way for the direct kernel to do without scratch.
Route direct_route(const Product& product) {
  Routes routes;
  add_direct_routes(Survey(product), routes);
  return *std::ranges::min_element(routes, {}, [](const Route& route) {
    return std::pair{route.splits, route.microseconds};
  });
}

void multiply(const Context& context, const Product& product, const Route& route) {
  // cuBLASLt has limits that it does not publish.
  if (std::holds_alternative<Library>(route.kernel) &&
      !library_takes(context.device, LibraryCall(product, route.splits))) {
    return multiply(context, product, direct_route(product));
  }
  const std::int64_t bytes = partial_bytes(product, route);
  const Scratch partials(context, bytes);
  const Job job{context, product, route.splits, partials.as()};
  std::visit([&](const auto& kernel) { launch_for_dtype(job, kernel); }, route.kernel);
  if (bytes > 0) launch_finish(job);
}

void multiply_facing(const Context& context, const Product& product, const Route& route) {
  route.transposes ? multiply(context, transposed(product), route)
                   : multiply(context, product, route);
}

}  // namespace

void run(const Context& context, const Product& product, const Plan& plan) {
  if (plan.whole) return launch_whole(context, product, *plan.whole);
  if (plan.packs == Packs{}) return multiply_facing(context, product, plan.route);

  Packed packed(product, plan.packs);
  const Scratch scratch(context, packed.bytes[kOut] + packed.bytes[kA] + packed.bytes[kB]);
  char* next = scratch.as<char>();
  for (const auto slot : {kOut, kA, kB}) {
    if (plan.packs[slot]) packed.place(slot, std::exchange(next, next + packed.bytes[slot]));
  }
  packed.for_each_copy_in([&](const Copy& copy) { cuda::launch_copy(context, copy); });
  multiply_facing(context, packed.product, plan.route);
  if (plan.packs[kOut]) cuda::launch_copy(context, packed.copy_back());
}

}  // namespace matmul_family

template <>
void cuda::solve(const Context& context, const matmul_family::Product& product) {
  run(context, product, remembered_plan(product, traits_of(context.device).hopper));
}

}  // namespace warpfuse
