#include <algorithm>

#include "core/dispatch.hpp"
#include "cpu/parallel.hpp"
#include "cpu/runs.hpp"
#include "vector/cpu/term_blocks.hpp"
#include "vector/problems.hpp"

namespace warpfuse::cpu {
namespace {

using vector::Elementwise;
using enum Elementwise::Slot;

/// One task's share of an elementwise problem.
template <class T>
class Mapper {
 public:
  Mapper(const Elementwise& problem, const Runs& runs, std::int64_t begin, std::int64_t end)
      : problem_(problem), runs_(runs), strides_(runs.strides()), begin_(begin), end_(end) {}

  void run() const {
    switch (problem_.kind) {
      case Elementwise::Kind::copy:
      case Elementwise::Kind::product:
        return write_terms();
      case Elementwise::Kind::sign:
        return write_signs();
      case Elementwise::Kind::squared_norm:
        return write_norms();
      case Elementwise::Kind::multiply_add:
        return add_products();
    }
  }

 private:
  /// `compute(offsets, count, Result*)` fills each block of the output.
  template <class Result, class Compute>
  void produce(Compute&& compute) const {
    Block<Result> out(problem_.out, strides_[kOut]);
    runs_.for_each(begin_, end_, kBlockLength<T>, [&](const Offsets& at, std::int64_t count) {
      out.write(at[kOut], count, [&](Result* results) { compute(at, count, results); });
    });
  }

  void write_terms() const {
    TermBlocks<T> terms(problem_.x, strides_[kX], problem_.y, strides_[kY]);
    produce<T>([&](const Offsets& at, std::int64_t count, T* out) {
      kernels_.add(nullptr, terms.read(at[kX], at[kY], count), count, out);
    });
  }

  void write_signs() const {
    Block<T> x(problem_.x, strides_[kX]);
    produce<T>([&](const Offsets& at, std::int64_t count, T* out) {
      const T* values = x.read(at[kX], count);
      std::transform(values, values + count, out, [](T value) { return sign_of(value); });
    });
  }

  void write_norms() const {
    Block<T> x(problem_.x, strides_[kX]);
    produce<Real<T>>([&](const Offsets& at, std::int64_t count, Real<T>* out) {
      kernels_.squared_norm(x.read(at[kX], count), count, out);
    });
  }

  void add_products() const {
    Block<T> x(problem_.x, strides_[kX]);
    Block<T> y(problem_.y, strides_[kY]);
    Block<T> factors(problem_.factor, strides_[kFactor]);
    produce<T>([&](const Offsets& at, std::int64_t count, T* out) {
      const T* base = x.read(at[kX], count);
      const T* scaled = y.read(at[kY], count);
      if (strides_[kFactor] != 0)
        return kernels_.add(base, {factors.read(at[kFactor], count), scaled}, count, out);
      const T* factor = factors.read(at[kFactor], 1);
      kernels_.add_scaled(
          base, scaled, factor != nullptr ? *factor : scalar_as<T>(problem_.constant), count, out);
    });
  }

  const Elementwise& problem_;
  const Runs& runs_;
  const Offsets& strides_;
  std::int64_t begin_;
  std::int64_t end_;
  const ArithmeticKernels<T>& kernels_ = std::get<ArithmeticKernels<T>>(arithmetic_kernels());
};

}  // namespace

template <>
void solve(const Context& /*context*/, const Elementwise& problem) {
  const Runs runs(with_long_runs(problem.loop));
  visit_computed(problem.compute, [&]<class T>(Tag<T>) {
    parallel_ranges(
        runs.positions(), kTaskBytes / sizeof(T),
        [&](std::int64_t begin, std::int64_t end) { Mapper<T>(problem, runs, begin, end).run(); });
  });
}

}  // namespace warpfuse::cpu
