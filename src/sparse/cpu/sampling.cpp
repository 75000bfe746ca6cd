// Samples u·vᵀ at a pattern's entries, a block of entries at a time.
#include <numeric>
#include <utility>

#include "core/accumulator.hpp"
#include "core/dispatch.hpp"
#include "core/indexer.hpp"
#include "cpu/cache.hpp"
#include "sparse/cpu/operands.hpp"
#include "sparse/cpu/packing.hpp"
#include "sparse/cpu/places.hpp"
#include "sparse/cpu/room.hpp"
#include "sparse/signs.hpp"

namespace warpfuse::cpu::sparse {
namespace {

/// The most terms that are summed in the type that kernels compute in.
constexpr std::int64_t kLongestDot = 512;

struct Packings {
  explicit Packings(const Sampling& problem)
      : dtype(product_dtype(problem.u, problem.v)),
        u(problem.u, dtype, problem.entries.row_count, problem.depth, problem.entries.count,
          kValues, {&problem.batch, &problem.summed}),
        v(problem.v, dtype, problem.entries.column_count, problem.depth, problem.entries.count, kIn,
          {&problem.batch, &problem.summed}) {}

  [[nodiscard]] std::int64_t v_at() const { return round_up(u.bytes(), kCacheLine); }
  [[nodiscard]] std::int64_t bytes() const { return v_at() + v.bytes(); }

  DType dtype;
  Packing u;
  Packing v;
};

/// Gives kernels the chosen rows of one factor, through a buffer if they are not dense.
template <class T>
class Factor {
 public:
  static constexpr std::int64_t kLength = (16 << 10) / sizeof(T);

  ChosenRows<T> choose(const Dense& dense, const std::int64_t* rows, std::int64_t count,
                       std::int64_t depth) {
    if (has_dense_rows(dense, kDTypeOf<T>, depth)) return {{dense.as<T>(), dense.row_stride}, rows};
    Transfers<T>::gather(dense, INT64_MAX, rows, count, depth, buffer_.data());
    std::iota(in_order_.begin(), in_order_.begin() + count, 0);
    return {{buffer_.data(), depth}, in_order_.data()};
  }

 private:
  std::array<std::int64_t, Places::kBlock> in_order_;
  alignas(kCacheLine) std::array<T, kLength> buffer_;
};

template <class T>
class Sampler {
 public:
  /// u and v have no lazy signs.
  Sampler(const Sampling& problem, bool conjugate_u, const Indexer<>& summed,
          const Offsets& offsets)
      : problem_(problem),
        conjugate_u_(conjugate_u),
        summed_(summed),
        terms_(problem.depth == 0 ? 0 : iteration_count(problem.summed)),
        offsets_(offsets) {}

  void run(std::int64_t begin, std::int64_t end) {
    const Entries entries = problem_.entries.advanced(offsets_[kRows], offsets_[kColumns]);
    const Dense out = moved(as_column(problem_.out), offsets_[kOut]);
    for (Places places(entries, begin, end); places.next();) {
      const std::int64_t count = places.count;
      std::int64_t kept = 0;
      while (kept < count && entries.holds(places.rows[kept], places.columns[kept])) ++kept;
      for (std::int64_t i = kept; i < count; ++i) {
        const std::int64_t row = places.rows[i];
        const std::int64_t column = places.columns[i];
        places.rows[kept] = row;
        places.columns[kept] = column;
        kept += (held_[i] = entries.holds(row, column)) ? 1 : 0;
      }
      if (kept > 0) sample(places, kept);
      // Results move back to their entries, from the last down, until no padding lies before them.
      for (std::int64_t i = count - 1; i >= kept; --i) {
        results_[i] = held_[i] ? results_[--kept] : T{};
      }
      Transfers<T>::write({results_.data(), 1}, count, 1,
                          moved(out, places.first * out.row_stride));
    }
  }

 private:
  void sample(const Places& places, std::int64_t count) {
    if (terms_ == 1 && problem_.depth <= kLongestDot) return multiply(places, count, offsets_, 0);
    std::array<Wide<T>, Places::kBlock> sums;
    std::fill_n(sums.begin(), count, Wide<T>{});
    for (std::int64_t term = 0; term < terms_; ++term) {
      for (std::int64_t k = 0; k < problem_.depth; k += kLongestDot) {
        multiply(places, count, advanced(offsets_, summed_(term)), k);
        for (std::int64_t i = 0; i < count; ++i) sums[i] = sums[i] + convert<Wide<T>>(results_[i]);
      }
    }
    for (std::int64_t i = 0; i < count; ++i) results_[i] = convert<T>(sums[i]);
  }

  /// Into `results_`, over the columns from k on that one dot takes.
  void multiply(const Places& places, std::int64_t count, const Offsets& offsets, std::int64_t k) {
    const std::int64_t depth = std::min(kLongestDot, problem_.depth - k);
    const Dense u = moved(problem_.u, offsets[kValues] + k * problem_.u.column_stride);
    const Dense v = moved(problem_.v, offsets[kIn] + k * problem_.v.column_stride);
    const bool gathers =
        !has_dense_rows(u, kDTypeOf<T>, depth) || !has_dense_rows(v, kDTypeOf<T>, depth);
    const std::int64_t most = gathers ? Factor<T>::kLength / depth : count;
    for (std::int64_t first = 0; first < count; first += most) {
      const std::int64_t length = std::min(most, count - first);
      std::get<Dots<T>>(dot_kernels())(u_.choose(u, &places.rows[first], length, depth),
                                       v_.choose(v, &places.columns[first], length, depth),
                                       conjugate_u_, length, depth, &results_[first]);
    }
  }

  const Sampling& problem_;
  bool conjugate_u_;
  const Indexer<>& summed_;
  std::int64_t terms_;
  Offsets offsets_;
  Factor<T> u_;
  Factor<T> v_;
  std::array<bool, Places::kBlock> held_;
  std::array<T, Places::kBlock> results_;
};

void sample(const Context& context, Sampling problem) {
  const Packings packings(problem);
  Room room(context, packings.bytes());
  packings.u.apply(room.as<void>(), problem.u, {&problem.batch, &problem.summed});
  packings.v.apply(room.as<void>(packings.v_at()), problem.v, {&problem.batch, &problem.summed});
  shed_signs(problem.v, problem.u, problem.out);
  const bool conjugate_u = std::exchange(problem.u.conjugate, false);
  shed_signs(problem.u, problem.out);

  const std::int64_t terms = iteration_count(problem.summed);
  const Indexer<> batch(problem.batch);
  const Indexer<> summed(terms == 0 ? Loop{} : problem.summed);
  const std::int64_t steps_per_entry = 1 + terms * (1 + problem.depth / 8);
  const Parts parts(problem.entries.count, kTaskSteps / steps_per_entry);
  visit_product(packings.dtype, [&]<class T>(Tag<T>) {
    for_each_job(iteration_count(problem.batch) * parts.count(), parts.end(0) * steps_per_entry,
                 [&](std::int64_t job) {
                   const std::int64_t part = job % parts.count();
                   Sampler<T>(problem, conjugate_u, summed, batch(job / parts.count()))
                       .run(parts.begin(part), parts.end(part));
                 });
  });
}

}  // namespace
}  // namespace warpfuse::cpu::sparse

namespace warpfuse::cpu {

template <>
void solve(const Context& context, const sparse::Sampling& problem) {
  sparse::sample(context, problem);
}

template <>
std::size_t scratch_needed(const sparse::Sampling& problem) {
  return problem.empty() ? 0 : sparse::Room::needed(sparse::Packings(problem).bytes());
}

}  // namespace warpfuse::cpu
