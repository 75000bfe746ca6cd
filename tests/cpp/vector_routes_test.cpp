// Every operator, on shapes that reach every kernel, with only the scratch that it described.
// The data are small whole numbers, so that results are exact.
#include <array>
#include <functional>
#include <random>

#include "core/message.hpp"
#include "core/promotion.hpp"
#include "device_array.hpp"
#include "vector/gradient_operators.hpp"

namespace warpfuse::testing {
namespace {

using Value = std::complex<double>;

/// A matrix, worked on along `axis`.
struct Geometry {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t axis;
  std::int64_t offset = 0;

  [[nodiscard]] Shape shape() const { return {rows, columns}; }
  [[nodiscard]] std::int64_t length() const { return axis == 0 ? rows : columns; }
  [[nodiscard]] std::int64_t series() const { return axis == 0 ? columns : rows; }
  /// The place of a series' i-th element, in a matrix whose series are `length` long.
  [[nodiscard]] std::int64_t at(std::int64_t one, std::int64_t i, std::int64_t length) const {
    return axis == 0 ? i * columns + one : one * length + i;
  }
  [[nodiscard]] std::int64_t at(std::int64_t one, std::int64_t i) const {
    return at(one, i, length());
  }
};

constexpr std::array<Geometry, 14> kGeometries{{{1, 1, 1},
                                                {1, 1003, 1},
                                                {1, 40'005, 1},
                                                {1, 40'005, 1, 1},
                                                {1, 300'007, 1},
                                                {3, 20'008, 1},
                                                {70, 104, 1},
                                                {67, 301, 1},
                                                {1001, 3, 1},
                                                {1001, 8, 1},
                                                {3, 1001, 0},
                                                {2501, 37, 0},
                                                {9001, 3, 0},
                                                {5, 0, 0}}};

/// Long enough for two levels of look-back, in any dtype.
constexpr Geometry kLongRow{1, 2'200'003, 1};

class VectorRoutes : public OnEachDevice {
 protected:
  using Run = std::function<void(const Context&, const std::vector<View>&)>;

  void for_each_case(const std::function<void()>& test) {
    for (const DType each : kArithmeticDTypes) {
      for (const Geometry& geometry : kGeometries) with_case(each, geometry, test);
    }
  }

  void with_case(DType each, Geometry geometry, const std::function<void()>& test) {
    SCOPED_TRACE(
        message(each, geometry.shape(), " axis ", geometry.axis, " offset ", geometry.offset));
    dtype = each;
    g = geometry;
    xs = fill(x);
    ys = fill(y);
    test();
  }

  Values fill(std::optional<Array>& array) {
    Values values(g.rows * g.columns);
    const auto draw = [this] { return static_cast<double>(random_() % 7) - 3; };
    for (Value& value : values) value = {draw(), kind_of(dtype) == Kind::complex ? draw() : 0};
    array.emplace(dtype, g.shape(), GetParam(), g.offset).set(values);
    return values;
  }

  /// Expects these values, once they are rounded to each result's dtype.
  static void expect(const Description& description, const Run& run,
                     const std::vector<Values>& expected) {
    std::array<std::optional<Array>, kMaxResults> results;
    std::vector<View> views;
    for (const ResultSpec& spec : description.results) {
      views.push_back(results[views.size()].emplace(spec.dtype, spec.shape, GetParam()));
    }
    const Buffer scratch(description.scratch_bytes, GetParam());
    Workspace workspace(scratch.data(), scratch.size());
    run({.device = GetParam(), .allocator = &workspace}, views);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      Array rounded(views[i].dtype, views[i].shape, Device::cpu());
      rounded.set(expected[i]);
      EXPECT_TRUE(results[i]->get() == rounded.get())
          << description.results[static_cast<int>(i)].name;
    }
  }

  [[nodiscard]] Values sums_of(const std::function<Value(std::int64_t)>& term) const {
    Values sums(g.series());
    for (std::int64_t one = 0; one < g.series(); ++one) {
      for (std::int64_t i = 0; i < g.length(); ++i) sums[one] += term(g.at(one, i));
    }
    return sums;
  }

  [[nodiscard]] std::int64_t loudest(std::int64_t one, std::int64_t begin, std::int64_t end) const {
    std::int64_t best = begin;
    for (std::int64_t i = begin; i < std::min(end, g.length()); ++i) {
      if (std::norm(xs[g.at(one, i)]) > std::norm(xs[g.at(one, best)])) best = i;
    }
    return best;
  }

  void check_cumsum() {
    Values sums = xs;
    for (std::int64_t one = 0; one < g.series(); ++one) {
      for (std::int64_t i = 1; i < g.length(); ++i) sums[g.at(one, i)] += sums[g.at(one, i - 1)];
    }
    expect(describe::cumsum(*x, {g.axis}), [&](auto& c, auto& r) { cumsum(c, *x, r[0], {g.axis}); },
           {sums});
  }

  /// One row of indices for all series, or one for each, drawn from [-reach, reach).
  std::vector<std::int64_t> fill_indices(bool shared, std::int64_t reach) {
    Shape shape = g.shape();
    if (shared) shape[1 - static_cast<int>(g.axis)] = 1;
    Values drawn(element_count(shape));
    for (Value& index : drawn) index = static_cast<double>(random_() % (2 * reach)) - reach;
    drawn_indices.emplace(shared ? DType::i32 : DType::i64, shape, GetParam()).set(drawn);

    std::vector<std::int64_t> of_each_element(xs.size());
    for (std::int64_t one = 0; one < g.series(); ++one) {
      for (std::int64_t i = 0; i < g.length(); ++i)
        of_each_element[g.at(one, i)] = std::llround(drawn[shared ? i : g.at(one, i)].real());
    }
    return of_each_element;
  }

  /// Some of the indices are out of range.
  void check_scatter_add(bool shared, std::int64_t length) {
    const std::vector<std::int64_t> places = fill_indices(shared, length + 1);
    Values sums(length * g.series());
    for (std::int64_t one = 0; one < g.series(); ++one) {
      for (std::int64_t i = 0; i < g.length(); ++i) {
        const std::int64_t place = places[g.at(one, i)];
        if (place < -length || place >= length) continue;
        sums[g.at(one, (place + length) % length, length)] += xs[g.at(one, i)];
      }
    }
    const ScatterOptions options{length, g.axis};
    expect(describe::scatter_add(*x, *drawn_indices, options),
           [&](auto& c, auto& r) { scatter_add(c, *x, *drawn_indices, r[0], options); }, {sums});
  }

  DType dtype{};
  Geometry g{};
  std::optional<Array> x;
  std::optional<Array> y;
  std::optional<Array> drawn_indices;
  Values xs;
  Values ys;

 private:
  std::minstd_rand random_{1};
};

TEST_P(VectorRoutes, Sums) {
  for_each_case([&] {
    const SumOptions options{g.axis};
    expect(describe::sum(*x, options), [&](auto& c, auto& r) { sum(c, *x, r[0], options); },
           {sums_of([&](auto i) { return xs[i]; })});
    expect(describe::inner(*x, *y, options),
           [&](auto& c, auto& r) { inner(c, *x, *y, r[0], options); },
           {sums_of([&](auto i) { return std::conj(xs[i]) * ys[i]; })});

    Array twos(real_dtype(dtype), g.shape(), GetParam(), g.offset);
    twos.set(Values(xs.size(), 2));
    const View w = twos;
    expect(describe::weighted_inner(*x, *y, w, options),
           [&](auto& c, auto& r) { weighted_inner(c, *x, *y, w, r[0], options); },
           {sums_of([&](auto i) { return std::conj(xs[i]) * ys[i] / 2.0; })});
  });
}

TEST_P(VectorRoutes, Peaks) {
  for_each_case([&] {
    Values magnitudes;
    Values indices;
    for (std::int64_t one = 0; one < g.series(); ++one) {
      const std::int64_t index = loudest(one, 0, g.length());
      indices.emplace_back(index);
      magnitudes.emplace_back(std::sqrt(std::norm(xs[g.at(one, index)])));
    }
    expect(describe::abs_max_loc(*x, {g.axis}),
           [&](auto& c, auto& r) { abs_max_loc(c, *x, r[0], r[1], {g.axis}); },
           {magnitudes, indices});
  });
}

TEST_P(VectorRoutes, Scans) {
  for_each_case([&] { check_cumsum(); });
  for (const DType each : {DType::f32, DType::c64})
    with_case(each, kLongRow, [&] { check_cumsum(); });
}

TEST_P(VectorRoutes, ScansOfManyShortRows) {
  for (const DType each : {DType::bf16, DType::f32, DType::i32, DType::c128})
    with_case(each, {110'003, 5, 1}, [&] { check_cumsum(); });
  with_case(DType::f64, {17'001, 32, 1, 1}, [&] { check_cumsum(); });
}

TEST_P(VectorRoutes, ScansOfLongRowsThatStartInsideAPack) {
  with_case(DType::f32, {3, 750'001, 1}, [&] { check_cumsum(); });
}

TEST_P(VectorRoutes, ElementwiseOnTransposedOperands) {
  for (const DType each : kArithmeticDTypes) {
    with_case(each, {131, 70, 1}, [&] {
      const auto transposed = [&](View view) {
        view.shape = {g.columns, g.rows};
        view.strides = {1, g.columns};
        return view;
      };
      const View x_turned = transposed(*x);
      const View y_turned = transposed(*y);
      View y_straight = y_turned;
      y_straight.strides = {g.rows, 1};
      Values both;
      Values one;
      for (std::size_t i = 0; i < xs.size(); ++i) {
        const std::size_t turned = i % g.rows * g.columns + i / g.rows;
        both.push_back(std::conj(xs[turned]) * ys[turned]);
        one.push_back(std::conj(xs[turned]) * ys[i]);
      }
      const Description description = describe::correlate(x_turned, y_turned);
      expect(description, [&](auto& c, auto& r) { correlate(c, x_turned, y_turned, r[0]); },
             {both});
      expect(description, [&](auto& c, auto& r) { correlate(c, x_turned, y_straight, r[0]); },
             {one});
    });
  }
}

TEST_P(VectorRoutes, Elementwise) {
  for_each_case([&] {
    Values norms;
    Values products;
    Values updated;
    for (std::size_t i = 0; i < xs.size(); ++i) {
      norms.emplace_back(std::norm(xs[i]));
      products.push_back(std::conj(xs[i]) * ys[i]);
      updated.push_back(xs[i] - 2.0 * ys[i]);
    }
    expect(describe::squared_norm(*x), [&](auto& c, auto& r) { squared_norm(c, *x, r[0]); },
           {norms});
    expect(describe::correlate(*x, *y), [&](auto& c, auto& r) { correlate(c, *x, *y, r[0]); },
           {products});
    multiply_and_add({GetParam()}, *x, *y, -2);
    EXPECT_TRUE(x->get() == updated);
  });
}

TEST_P(VectorRoutes, Take) {
  for_each_case([&] {
    // The GPU cannot refuse an index, but must stay inside x and give 0.
    const auto beyond = static_cast<double>(GetParam().is_cuda() ? g.length() : 0);
    Array indices(DType::i32, {3}, GetParam());
    indices.set({-1, beyond, -beyond - 1});
    Values taken(3 * g.series());
    for (std::int64_t one = 0; one < g.series(); ++one) {
      taken[g.at(one, 0, 3)] = xs[g.at(one, g.length() - 1)];
      if (beyond > 0) continue;
      taken[g.at(one, 1, 3)] = xs[g.at(one, 0)];
      taken[g.at(one, 2, 3)] = xs[g.at(one, g.length() - 1)];
    }
    expect(describe::take(*x, indices, {g.axis}),
           [&](auto& c, auto& r) { take(c, *x, indices, r[0], {g.axis}); }, {taken});
  });
}

TEST_P(VectorRoutes, TakeAlongAxis) {
  for_each_case([&] {
    const std::vector<std::int64_t> places = fill_indices(/*shared=*/false, g.length());
    Values taken(xs.size());
    for (std::int64_t one = 0; one < g.series(); ++one) {
      for (std::int64_t i = 0; i < g.length(); ++i)
        taken[g.at(one, i)] = xs[g.at(one, (places[g.at(one, i)] + g.length()) % g.length())];
    }
    expect(describe::take_along_axis(*x, *drawn_indices, g.axis),
           [&](auto& c, auto& r) { take_along_axis(c, *x, *drawn_indices, r[0], g.axis); },
           {taken});
  });
}

TEST_P(VectorRoutes, ScatterAdd) {
  for_each_case([&] {
    if (kind_of(dtype) == Kind::integer) return;
    // Into 2 places, segments are long enough for groups of groups.
    check_scatter_add(/*shared=*/itemsize(dtype) != 8, 2);
    check_scatter_add(/*shared=*/itemsize(dtype) == 8, g.length());
  });
  with_case(DType::f32, {1001, 1, 1}, [&] { check_scatter_add(/*shared=*/false, 7); });
  with_case(DType::f32, {3, 0, 1}, [&] { check_scatter_add(/*shared=*/false, 7); });
}

TEST_P(VectorRoutes, ReverseScans) {
  for_each_case([&] {
    Values sums = xs;
    for (std::int64_t one = 0; one < g.series(); ++one) {
      for (std::int64_t i = g.length() - 1; i > 0; --i)
        sums[g.at(one, i - 1)] += sums[g.at(one, i)];
    }
    expect(describe::reverse_cumsum(*x, {g.axis}),
           [&](auto& c, auto& r) { reverse_cumsum(c, *x, r[0], {g.axis}); }, {sums});
  });
}

TEST_P(VectorRoutes, Sign) {
  for_each_case([&] {
    // On the axes of the complex plane, signs are exact.
    Values signs;
    for (Value& value : xs) {
      if (value.imag() != 0) value.real(0);
      signs.push_back(value == 0.0 ? value : value / std::abs(value));
    }
    x->set(xs);
    expect(describe::sign(*x), [&](auto& c, auto& r) { sign(c, *x, r[0]); }, {signs});
  });
}

TEST_P(VectorRoutes, ThresholdAndCluster) {
  for_each_case([&] {
    const ClusterOptions options{.threshold = 2.5, .window = 2, .axis = g.axis};
    const std::int64_t windows = (g.length() + 1) / 2;
    Values values(windows * g.series());
    Values indices(values.size(), -1);
    Values counts;
    for (std::int64_t one = 0; one < g.series(); ++one) {
      const auto peak = [&](std::int64_t w) { return loudest(one, 2 * w, 2 * w + 2); };
      const auto power = [&](std::int64_t w) {
        return w < 0 || w == windows ? -1 : std::norm(xs[g.at(one, peak(w))]);
      };
      std::int64_t kept = 0;
      for (std::int64_t w = 0; w < windows; ++w) {
        if (power(w) <= 2.5 * 2.5 || power(w) <= power(w - 1) || power(w) < power(w + 1)) continue;
        values[g.at(one, kept, windows)] = xs[g.at(one, peak(w))];
        indices[g.at(one, kept++, windows)] = static_cast<double>(peak(w));
      }
      counts.emplace_back(kept);
    }
    expect(describe::threshold_and_cluster(*x, options),
           [&](auto& c, auto& r) { threshold_and_cluster(c, *x, r[0], r[1], r[2], options); },
           {values, indices, counts});
  });
}

INSTANTIATE_TEST_SUITE_P(Devices, VectorRoutes, each_device(), device_name);

}  // namespace
}  // namespace warpfuse::testing
