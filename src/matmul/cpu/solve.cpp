// Each element of the result is one sum, in the type that the dtype computes in.
#include "core/dispatch.hpp"
#include "core/element.hpp"
#include "core/indexer.hpp"
#include "cpu/parallel.hpp"
#include "matmul/product.hpp"

namespace warpfuse {
namespace {

using matmul_family::Product;
using enum Product::Slot;

template <class Stored>
void multiply(const Product& p) {
  using T = Computed<Stored>;
  const auto factor = [](Complex<double> value) {
    if constexpr (kIsComplex<T>) {
      return convert<T>(value);
    } else {
      return static_cast<T>(value.re);
    }
  };
  const auto read = [](const Operand& from, std::int64_t offset) {
    return from.apply_signs(convert<T>(from.as<Stored>()[offset]));
  };
  const Indexer<> batch(p.batch);
  const Indexer<> summed(p.summed);
  const std::int64_t terms = iteration_count(p.summed);
  cpu::parallel_for(iteration_count(p.batch) * p.rows.size, [&](std::int64_t task) {
    const Offsets row = advanced(batch(task / p.rows.size), p.rows.strides, task % p.rows.size);
    for (std::int64_t column = 0; column < p.columns.size; ++column) {
      const Offsets at = advanced(row, p.columns.strides, column);
      T sum{};
      for (std::int64_t term = 0; term < terms; ++term) {
        const Offsets first = advanced(at, summed(term), 1);
        for (std::int64_t k = 0; k < p.depth.size; ++k) {
          sum = sum + read(p.a, first[kA] + k * p.depth.strides[kA]) *
                          read(p.b, first[kB] + k * p.depth.strides[kB]);
        }
      }
      if (p.depth.size > 0) sum = factor(p.alpha) * sum;
      if (p.reads_out()) sum = sum + factor(p.beta) * read(p.out, at[kOut]);
      p.out.as<Stored>()[at[kOut]] = convert<Stored>(sum);
    }
  });
}

}  // namespace

MatmulPlan matmul_family::cpu_plan(const Product& /*product*/) { return {.route = "simd"}; }

template <>
void cpu::solve(const Context& /*context*/, const Product& product) {
  visit_stored(product.dtype(), [&]<class Stored>(Tag<Stored>) {
    if constexpr (!std::is_integral_v<Stored>) multiply<Stored>(product);
  });
}

}  // namespace warpfuse
