// sddmm by every route.
#include "sparse_fixture.hpp"

namespace warpfuse::testing {
namespace {

using enum DType;
using enum Layout;

struct SamplingCase {
  DType u_dtype = f32;
  DType v_dtype = u_dtype;
  std::optional<std::int64_t> depth{};  ///< else u and v are vectors
  Layout layout = by_rows;
  DType index_dtype = i32;
  Shape u_batch{};
  Shape v_batch{};
  Shape whole_batch{};
  sparse::SddmmOptions options{};
  int signs = 0;
};

Values expected_samples(const std::vector<Places>& patterns, const SamplingCase& c, const Values& u,
                        const Values& v) {
  const Shape kept = c.options.batch.value_or(c.whole_batch);
  const std::int64_t depth = c.depth.value_or(1);
  Values out(element_count(kept) * patterns[0].size());
  for (std::int64_t b = 0; b < element_count(c.whole_batch); ++b) {
    const Places& a = patterns[b % patterns.size()];
    const std::int64_t first_u = matrix_at(c.u_batch, c.whole_batch, b) * a.row_count;
    const std::int64_t first_v = matrix_at(c.v_batch, c.whole_batch, b) * a.column_count;
    for (std::int64_t e = 0; e < a.size(); ++e) {
      for (std::int64_t k = 0; a.holds(e) && k < depth; ++k) {
        out[matrix_at(kept, c.whole_batch, b) * a.size() + e] +=
            conjugate_if(c.options.conjugate_u, u[(first_u + a.rows[e]) * depth + k]) *
            conjugate_if(c.options.conjugate_v, v[(first_v + a.columns[e]) * depth + k]);
      }
    }
  }
  return out;
}

Places uneven() { return with_rows(130, 110, {3, 0, 0, 17, 1, 40, 5}); }

class SparseSamplingRoutes : public SparseFixture {
 protected:
  void check(std::vector<Places> patterns, const SamplingCase& c) {
    for (const Format format : kFormats) {
      SCOPED_TRACE(message(format == Format::csr ? "csr " : "coo ", c.u_dtype, " ", c.v_dtype,
                           " depth ", c.depth.value_or(-1), " layout ", static_cast<int>(c.layout),
                           " batches ", c.u_batch, c.v_batch, " signs ", c.signs));
      if (format == Format::coo) patterns[0] = patterns[0].shuffled();
      const StoredPattern stored(patterns, {format, c.index_dtype, c.index_dtype, c.layout},
                                 GetParam());
      const sparse::Pattern& pattern = stored.pattern;
      const auto shape = [&](const Shape& batch, std::int64_t rows) {
        return c.depth ? joined(batch, {rows, *c.depth}) : Shape{rows};
      };
      Tensor u(c.u_dtype, shape(c.u_batch, pattern.row_count), GetParam(), c.layout);
      Tensor v(c.v_dtype, shape(c.v_batch, pattern.column_count), GetParam(), c.layout);
      const Description description = sparse::describe::sddmm(pattern, u, v, c.options);
      Tensor out(description.results[0].dtype, description.results[0].shape, GetParam(), c.layout);
      set_signs(c.signs, {&u, &v, &out});
      u.draw(random_);
      v.draw(random_);
      with_scratch(description, [&](const Context& context) {
        sparse::sddmm(context, pattern, u, v, out, c.options);
      });
      expect_values(out, expected_samples(patterns, c, u.values, v.values));
    }
  }
};

TEST_P(SparseSamplingRoutes, DTypes) {
  for (const DType dtype : kSparseDTypes) {
    check({uneven()}, {.u_dtype = dtype});
    check({uneven()}, {.u_dtype = dtype, .depth = 5, .index_dtype = i64});
    check({uneven()}, {.u_dtype = dtype, .depth = 16});
  }
  for (const auto& [u, v] :
       {std::pair{f16, f32}, {f64, bf16}, {f32, c64}, {f32, i32}, {i64, c64}}) {
    check({uneven()}, {.u_dtype = u, .v_dtype = v, .depth = 6});
  }
}

TEST_P(SparseSamplingRoutes, Depths) {
  for (const std::int64_t depth : {0, 1, 2, 3, 16, 33, 64, 130, 600}) {
    check({uneven()}, {.depth = depth});
  }
}

TEST_P(SparseSamplingRoutes, Layouts) {
  for (const Layout layout : {by_columns, unaligned, padded, spread, reversed}) {
    check({uneven()}, {.depth = 20, .layout = layout});
    check({with_rows(500, 400, {40})}, {.depth = 33, .layout = layout});
  }
}

TEST_P(SparseSamplingRoutes, LongAndEmptyRows) {
  Integers lengths(5000);
  lengths[1] = lengths[4000] = 3000;
  check({with_rows(5000, 90, lengths)}, {.depth = 4});
  for (const Places& places : {Places{5, 4}, Places{0, 0}}) check({places}, {.depth = 4});
}

TEST_P(SparseSamplingRoutes, BatchesAndSums) {
  SamplingCase c{.u_batch = {2, 1}, .v_batch = {3}, .whole_batch = {2, 3}};
  for (const std::int64_t depth : {1, 8}) {
    c.depth = depth;
    c.options.batch.reset();
    check({uneven()}, c);
    for (const Shape& kept : {Shape{2, 1}, Shape{3}, Shape{1, 1}, Shape{}}) {
      c.options.batch = kept;
      check({uneven()}, c);
    }
  }
  check({uneven()},
        {.depth = 4, .u_batch = {0}, .whole_batch = {0}, .options = {.batch = Shape{}}});
}

TEST_P(SparseSamplingRoutes, BatchesOfPatterns) {
  const std::vector<Places> patterns{with_rows(60, 50, {1, 9}), with_rows(60, 50, {5}, 0, 2)};
  check(patterns, {.whole_batch = {2}});
  check(patterns, {.depth = 4,
                   .u_batch = {3, 2},
                   .v_batch = {3, 1},
                   .whole_batch = {3, 2},
                   .options = {.batch = Shape{2}}});
}

TEST_P(SparseSamplingRoutes, ConjugatesAndNegatives) {
  for (const int signs : {0, 1, 2, 4, 8, 16, 32, 21, 63}) {
    check({uneven()}, {.u_dtype = c64,
                       .depth = 1 + signs % 3,
                       .options = {signs % 2 == 0, signs % 3 == 0},
                       .signs = signs});
  }
  check({uneven()}, {.u_dtype = i32, .v_dtype = c128, .depth = 2, .signs = 0b110000});
}

TEST_P(SparseSamplingRoutes, PaddingGivesZero) {
  check({{3, 4, {0, 0, 1, 2, 3, 3}, {1, 4, -1, 3, 0, 2}}}, {.depth = 4});
  check({{3, 0, {0, 2}, {0, 0}}}, {.depth = 4});
}

INSTANTIATE_TEST_SUITE_P(Devices, SparseSamplingRoutes, each_device(), device_name);

}  // namespace
}  // namespace warpfuse::testing
