// Products on every layout. On a GPU each runs by every plan that the planner weighs, not just by
// the one that it chooses, and with only the scratch that the plan states.
#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <random>
#include <set>
#include <span>

#include "core/dispatch.hpp"
#include "core/message.hpp"
#include "device_array.hpp"
#include "matmul/cuda/plan.hpp"

namespace warpfuse::testing {
namespace {

using namespace matmul_family;

constexpr std::array kDTypes{DType::f16, DType::bf16, DType::f32,
                             DType::f64, DType::c64,  DType::c128};
constexpr std::array kHalves{DType::f16, DType::bf16};

struct Layout {
  Shape shape;
  Strides strides = row_major_strides(shape);
  std::int64_t offset = 0;  ///< of the lowest element, from an aligned address
  bool conjugate = false;
};

/// `order` lists the axes from the outermost in memory. Each line is `padding` longer than needed.
Layout stored_as(const Shape& shape, std::vector<int> order, std::int64_t padding = 0) {
  Layout layout{shape};
  std::int64_t stride = 1;
  std::reverse(order.begin(), order.end());
  for (const int axis : order) {
    layout.strides[axis] = stride;
    stride = stride * shape[axis] + std::exchange(padding, 0);
  }
  return layout;
}

Layout matrices(const Shape& shape, bool by_columns, std::int64_t padding = 0) {
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (by_columns) std::swap(order.back(), order[order.size() - 2]);
  return stored_as(shape, order, padding);
}

Layout shifted(Layout layout, std::int64_t offset) {
  layout.offset = offset;
  return layout;
}

/// A view, with the values of the whole allocation that it lies in.
class Placed {
 public:
  Placed(const Layout& layout, DType dtype, Device device)
      : array_(dtype, {reach(layout, 1) + reach(layout, -1) + 1}, device, layout.offset),
        view_(array_),
        first_(reach(layout, -1)),
        values_(view_.size()) {
    view_.data = static_cast<char*>(view_.data) + first_ * itemsize(dtype);
    view_.shape = layout.shape;
    view_.strides = layout.strides;
    view_.conjugate = layout.conjugate;
  }

  /// Small integers, so that every order of adding gives the same sum.
  void draw(std::mt19937& random) {
    const auto number = [&] { return static_cast<double>(random() % 5) - 2; };
    const bool complex = kind_of(view_.dtype) == Kind::complex;
    for (auto& value : values_) value = {number(), complex ? number() : 0};
    restore();
  }

  void poison() { std::ranges::fill(values_, std::nan("")); }
  void restore() { array_.set(values_); }

  /// Where the matrix at a position of the `batch` starts in the allocation.
  [[nodiscard]] std::int64_t matrix_at(const Shape& batch, std::int64_t position) const {
    std::int64_t offset = first_;
    for (int axis = batch.size() - 1; axis >= 0; --axis) {
      offset += position % batch[axis] * broadcast_stride(view_, batch.size() + 2, axis);
      position /= batch[axis];
    }
    return offset;
  }

  [[nodiscard]] std::int64_t step(std::int64_t row, std::int64_t column) const {
    return row * view_.strides[view_.rank() - 2] + column * view_.strides[view_.rank() - 1];
  }

  /// From what memory holds to what it stands for, and back.
  [[nodiscard]] std::complex<double> meant(std::complex<double> value) const {
    return view_.conjugate ? std::conj(value) : value;
  }
  [[nodiscard]] std::complex<double> at(std::int64_t offset) const {
    return meant(values_[offset]);
  }

  [[nodiscard]] const View& view() const { return view_; }
  [[nodiscard]] const Values& values() const { return values_; }
  Values read() { return array_.get(); }

 private:
  static std::int64_t reach(const Layout& layout, int direction) {
    std::int64_t elements = 0;
    for (int axis = 0; axis < layout.shape.size(); ++axis) {
      elements += std::max<std::int64_t>(layout.shape[axis] - 1, 0) *
                  std::max<std::int64_t>(direction * layout.strides[axis], 0);
    }
    return elements;
  }

  Array array_;
  View view_;
  std::int64_t first_;
  Values values_;
};

Shape batch_of(std::initializer_list<const View*> views) {
  int rank = 0;
  for (const View* view : views) rank = std::max(rank, view->rank());
  Shape batch;
  for (int from_end = rank; from_end > 2; --from_end) {
    batch.push_back(1);
    for (const View* view : views) {
      const int axis = view->rank() - from_end;
      if (axis >= 0 && view->shape[axis] != 1) batch.back() = view->shape[axis];
    }
  }
  return batch;
}

/// The whole of out's allocation, after the product.
Values expected_of(const Placed& a, const Placed& b, const Placed& out,
                   const MatmulOptions& options) {
  const Shape batch = batch_of({&a.view(), &b.view(), &out.view()});
  const Shape& shape = out.view().shape;
  const std::int64_t depth = a.view().shape[a.view().rank() - 1];
  std::vector<std::optional<std::complex<double>>> sums(out.values().size());
  for (std::int64_t position = 0; position < element_count(batch); ++position) {
    const std::int64_t left = a.matrix_at(batch, position);
    const std::int64_t right = b.matrix_at(batch, position);
    const std::int64_t result = out.matrix_at(batch, position);
    for (std::int64_t i = 0; i < shape[shape.size() - 2]; ++i) {
      for (std::int64_t j = 0; j < shape[shape.size() - 1]; ++j) {
        std::complex<double> sum = sums[result + out.step(i, j)].value_or(0);
        for (std::int64_t k = 0; k < depth; ++k)
          sum += a.at(left + a.step(i, k)) * b.at(right + b.step(k, j));
        sums[result + out.step(i, j)] = sum;
      }
    }
  }
  const std::complex<double> alpha(options.alpha.re, options.alpha.im);
  const std::complex<double> beta(options.beta.re, options.beta.im);
  Values values = out.values();
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (sums[i]) values[i] = out.meant(alpha * *sums[i] + (beta == 0.0 ? 0 : beta * out.at(i)));
  }
  Array rounded(out.view().dtype, {std::ssize(values)}, Device::cpu());
  rounded.set(values);
  return rounded.get();
}

::testing::AssertionResult same(const Values& got, const Values& expected) {
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (got[i] == expected[i] || (std::isnan(got[i].real()) && std::isnan(expected[i].real())))
      continue;
    return ::testing::AssertionFailure()
           << "element " << i << " is " << got[i] << ", not " << expected[i];
  }
  return ::testing::AssertionSuccess();
}

/// All those without copies, and for each set of copies one of each route.
std::vector<Plan> plans_to_try(const Product& product, bool hopper) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  const bool skips_library = std::getenv("WARPFUSE_TEST_OWN_KERNELS") != nullptr;
  std::vector<Plan> plans;
  std::set<std::pair<Packs, std::size_t>> seen;
  for_each_plan(product, hopper, [&](const Plan& plan) {
    if (skips_library && std::holds_alternative<Library>(plan.route.kernel)) return;
    if (seen.emplace(plan.packs, plan.route.kernel.index()).second || plan.packs == Packs{}) {
      plans.push_back(plan);
    }
  });
  return plans;
}

class MatmulRoutes : public OnEachDevice {
 protected:
  void check(const Layout& a, const Layout& b, const Layout& out, const MatmulOptions& options = {},
             std::span<const DType> dtypes = kDTypes) {
    for (const DType dtype : dtypes) {
      SCOPED_TRACE(message(dtype, a.shape, a.strides, " @ ", b.shape, b.strides, " into ",
                           out.shape, out.strides));
      Placed left(a, dtype, GetParam());
      Placed right(b, dtype, GetParam());
      Placed result(out, dtype, GetParam());
      left.draw(random_);
      right.draw(random_);
      options.beta.re == 0 ? result.poison() : result.draw(random_);
      check_plans(make_product(left.view(), right.view(), result.view(), options), result,
                  expected_of(left, right, result, options));
    }
  }

  /// With each factor stored by rows and by columns.
  void check_directions(const Shape& batch, std::int64_t m, std::int64_t k, std::int64_t n,
                        std::span<const DType> dtypes = kDTypes) {
    const auto shape = [&](std::int64_t rows, std::int64_t columns) {
      Shape whole = batch;
      whole.push_back(rows);
      whole.push_back(columns);
      return whole;
    };
    for (int turns = 0; turns < 4; ++turns) {
      check(matrices(shape(m, k), turns % 2 == 1), matrices(shape(k, n), turns >= 2), {shape(m, n)},
            {}, dtypes);
    }
  }

 private:
  void check_plans(const Product& product, Placed& out, const Values& expected) {
    const auto attempt = [&](const MatmulPlan& summary, const std::string& name, const auto& run) {
      out.restore();
      with_scratch({{}, summary.scratch_bytes}, run);
      EXPECT_TRUE(same(out.read(), expected)) << name;
    };
    if (!GetParam().is_cuda()) {
      return attempt(cpu_plan(product), "cpu",
                     [&](const Context& context) { dispatch(context, product); });
    }
    if constexpr (cuda::kBuilt) {
      for (const Plan& plan : plans_to_try(product, cuda_status().cards[0].hopper_kernels)) {
        attempt(summary_of(product, plan), name_of(plan),
                [&](const Context& context) { run(context, product, plan); });
      }
    }
  }

  std::mt19937 random_{5};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
};

TEST_P(MatmulRoutes, TinyMatrices) {
  check_directions({70}, 4, 4, 4);
  check({{300, 3, 5}}, {{300, 5, 2}}, {{300, 3, 2}});
  check({{1, 1}}, {{1, 1}}, {{1, 1}});
}

TEST_P(MatmulRoutes, AlignedTiles) {
  check_directions({2}, 136, 200, 152, kHalves);
  check_directions({}, 24, 40, 48);
}

TEST_P(MatmulRoutes, OddSizes) {
  check_directions({2}, 67, 139, 131, kHalves);
  check_directions({3}, 13, 21, 27);
  check({{5, 49, 32}}, {{5, 32, 49}}, {{5, 49, 49}}, {}, kHalves);
}

TEST_P(MatmulRoutes, OddSizesInAlignedLines) {
  check(matrices({67, 139}, false, 5), matrices({139, 131}, true, 5), {{67, 131}}, {}, kHalves);
  check(matrices({67, 139}, true, 5), matrices({139, 131}, false, 5), matrices({67, 131}, false, 5),
        {}, kHalves);
}

TEST_P(MatmulRoutes, StartsOffAlignment) {
  check(shifted({{24, 40}}, 1), shifted({{40, 16}}, 6), shifted({{24, 16}}, 3));
}

TEST_P(MatmulRoutes, MoreItemsThanBlocks) {
  check({{3300, 9, 7}}, {{3300, 7, 5}}, {{3300, 9, 5}}, {}, std::array{DType::f16});
  check({{430, 8, 136}}, {{430, 136, 8}}, {{430, 8, 8}}, {}, std::array{DType::bf16});
  check({{2200, 8}}, {{8, 136}}, {{2200, 136}}, {}, std::array{DType::bf16});
}

TEST_P(MatmulRoutes, WholeSmallMatrices) {
  check_directions({1201}, 9, 13, 15, std::array{DType::bf16});
  for (const auto& [m, k, n] : {std::array{27, 37, 23}, {31, 49, 29}, {33, 33, 35}, {65, 17, 66}}) {
    check(shifted({{131, m, k}}, 3), shifted(matrices({131, k, n}, k == 33), 1),
          shifted({{131, m, n}}, 6), {.alpha = 0.5}, std::array{DType::f16});
  }
}

TEST_P(MatmulRoutes, VectorsAndFewRows) {
  check({{1, 4100}}, {{4100, 1}}, {{1, 1}});
  check_directions({}, 3, 1032, 40, std::array{DType::bf16, DType::f32, DType::c64});
  check({{70, 300}}, {{300, 1}, {3, 0}}, {{70, 1}, {2, 0}});
  check({{90, 1}}, {{1, 77}}, {{90, 77}});
}

TEST_P(MatmulRoutes, UnalignedVectorsEndAnywhereAmongTheLanes) {
  for (const std::int64_t depth : {5, 31, 127, 129, 161, 255, 1031, 4099}) {
    check({{5, depth}}, {{depth, 1}}, {{5, 1}}, {}, std::array{DType::f16, DType::f64});
  }
}

TEST_P(MatmulRoutes, ShortSums) {
  for (const std::int64_t depth : {1, 2, 3, 4, 5, 8, 9, 12, 16}) {
    check({{2, 37, depth}}, matrices({2, depth, 135}, depth % 2 == 1), {{2, 37, 135}});
    check(matrices({2, 70, depth}, depth % 2 == 1), matrices({2, depth, 24}, depth % 2 == 0),
          {{2, 70, 24}}, {.alpha = 2, .beta = depth % 3});
  }
  check({{2, 3, 9, 2}}, {{2, 3, 2, 11}}, {{9, 11}});
  check({{3, 1, 2, 9, 2}}, {{3, 2, 1, 2, 11}}, {{2, 1, 9, 11}}, {.beta = 1});
}

TEST_P(MatmulRoutes, ShortSumsIntoRowsOfAnyLengthAndAlignment) {
  constexpr std::array kSome{DType::bf16, DType::f32};
  check({{9, 2}}, {{2, 2131}}, shifted({{9, 2131}}, 3), {}, kSome);
  check({{5, 1}}, {{1, 2064}}, {{5, 2064}}, {}, kSome);
  for (const std::int64_t n : {2, 3, 7, 9, 17}) {
    check({{2100, 3}}, {{3, n}}, shifted({{2100, n}}, n % 8), {}, kSome);
    check({{50, 3}}, {{3, n}}, matrices({50, n}, false, 2), {}, kSome);
    check({{50, 3}}, {{3, n}}, {{50, n}, {-n, 1}}, {}, kSome);
  }
}

TEST_P(MatmulRoutes, DeepSums) {
  check(matrices({2, 24, 4608}, true), {{2, 4608, 40}}, {{2, 24, 40}}, {.alpha = 0.5, .beta = 1});
}

TEST_P(MatmulRoutes, PermutedAndBroadcastBatches) {
  check(stored_as({3, 2, 24, 16}, {0, 2, 1, 3}), stored_as({3, 2, 16, 40}, {0, 3, 1, 2}),
        {{3, 2, 24, 40}});
  check({{5, 2, 40, 16}}, {{1, 2, 16, 24}}, {{5, 2, 40, 24}});
  check({{3, 1, 2, 9, 8}}, {{4, 1, 8, 16}}, stored_as({3, 4, 2, 9, 16}, {1, 3, 0, 2, 4}));
}

TEST_P(MatmulRoutes, InterleavedMatrices) {
  check(stored_as({37, 21, 19}, {1, 2, 0}), stored_as({37, 19, 18}, {2, 1, 0}),
        stored_as({37, 21, 18}, {1, 2, 0}));
}

TEST_P(MatmulRoutes, SumsOverBatchAxes) {
  check(matrices({5, 2, 24, 40}, true), {{5, 2, 40, 16}}, {{1, 2, 24, 16}}, {.beta = 1});
  check({{3, 2, 4, 9, 7}}, {{3, 2, 1, 7, 11}}, {{2, 1, 9, 11}});
}

TEST_P(MatmulRoutes, NegativeAndZeroStrides) {
  check({{3, 20, 24}, {-480, -24, 1}}, {{3, 24, 16}, {384, 16, -1}}, {{3, 20, 16}, {320, -16, 1}});
  check({{2, 20, 24}, {0, 0, 1}}, {{2, 24, 16}, {0, 0, 0}}, {{2, 20, 16}});
  check({{20, 24}, {1, 1}}, {{24, 16}, {64, 2}}, {{20, 16}, {96, 3}}, {.alpha = -2, .beta = 3});
}

TEST_P(MatmulRoutes, ScalesAndAdds) {
  const MatmulOptions options{.alpha = 0.25, .beta = -2};
  check({{72, 40}}, {{40, 136}}, matrices({72, 136}, true), options);
  check({{3, 19, 16}}, matrices({3, 16, 21}, true), shifted({{3, 19, 21}}, 1), options, kHalves);
  check({{2, 3, 0}}, {{2, 0, 5}}, {{2, 3, 5}});
  check({{2, 3, 0}}, {{2, 0, 5}}, {{2, 3, 5}}, options);
}

TEST_P(MatmulRoutes, ANegativeZeroBetaDoesNotReadOut) {
  check(matrices({160, 144}, true), {{144, 96}}, {{160, 96}}, {.beta = -0.0});

  // The conjugate of a zero is one too.
  Layout out{{160, 96}};
  out.conjugate = true;
  check(matrices({160, 144}, true), {{144, 96}}, out, {}, std::array{DType::c64, DType::c128});
}

TEST_P(MatmulRoutes, LazyConjugates) {
  const MatmulOptions options{.alpha = std::complex(1.0, -2.0), .beta = std::complex(2.0, 1.0)};
  for (int flags = 1; flags < 8; ++flags) {
    Layout a = matrices({12, 40}, flags > 4);
    Layout b = matrices({40, 20}, flags % 3 == 0);
    Layout out{{12, 20}};
    a.conjugate = flags % 2 == 1;
    b.conjugate = flags / 2 % 2 == 1;
    out.conjugate = flags >= 4;
    check(a, b, out, options, std::array{DType::c64, DType::c128});
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, MatmulRoutes, each_device(), device_name);

}  // namespace
}  // namespace warpfuse::testing
