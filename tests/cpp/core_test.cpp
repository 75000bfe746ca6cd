#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <random>
#include <set>
#include <vector>

#include "core/divisor.hpp"
#include "core/element.hpp"
#include "core/indexer.hpp"
#include "core/message.hpp"
#include "core/overlap.hpp"

namespace warpfuse {
namespace {

TEST(Divisor, IsExactOverTheWholeRange) {
  std::mt19937_64 random(1);
  const auto any_size = [&] { return static_cast<std::int64_t>(random() >> (1 + random() % 63)); };
  for (int trial = 0; trial < 100'000; ++trial) {
    const std::int64_t d = std::max<std::int64_t>(any_size(), 1);
    for (const std::int64_t n : {any_size(), d - 1, d, std::numeric_limits<std::int64_t>::max()}) {
      const auto [quotient, remainder] = Divisor(d).divide(n);
      ASSERT_TRUE(quotient == n / d && remainder == n % d) << n << " / " << d;
    }
  }
}

template <class Short>
void expect_rounding_to_nearest_even(int exponent_bits) {
  const int fraction_bits = 15 - exponent_bits;
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int infinity = ((1 << exponent_bits) - 1) << fraction_bits;
  const auto value_of = [&](int bits) {
    const int exponent = bits >> fraction_bits;
    const int fraction =
        (bits & ((1 << fraction_bits) - 1)) + (exponent > 0 ? 1 << fraction_bits : 0);
    return std::ldexp(fraction, std::max(exponent, 1) - bias - fraction_bits);
  };
  for (int bits = 0; bits < infinity; ++bits) {
    const auto middle = static_cast<float>((value_of(bits) + value_of(bits + 1)) / 2);
    ASSERT_EQ(to_float(Short{static_cast<std::uint16_t>(bits | 0x8000)}), -value_of(bits));
    ASSERT_EQ(convert<Short>(-value_of(bits)).bits, bits | 0x8000);
    ASSERT_EQ(convert<Short>(std::nextafter(middle, 0.0F)).bits, bits);
    ASSERT_EQ(convert<Short>(middle).bits, bits + bits % 2);
    ASSERT_EQ(convert<Short>(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(to_float(convert<Short>(std::numeric_limits<float>::max())), INFINITY);
  EXPECT_TRUE(std::isnan(to_float(convert<Short>(NAN))));
}

TEST(SixteenBitFloats, ConvertEveryValue) {
  expect_rounding_to_nearest_even<Half>(5);
  expect_rounding_to_nearest_even<BFloat16>(8);
}

class RandomViews : public ::testing::Test {
 protected:
  View draw() {
    View view(memory_.data() + 2048 + 4 * between(0, 12),
              between(0, 1) == 0 ? DType::f32 : DType::c64, {});
    for (std::int64_t rank = between(0, 3); rank > 0; --rank) {
      view.shape.push_back(between(1, 4));
      view.strides.push_back(between(-9, 9));
    }
    return view;
  }

  /// Each element's offset, in row-major order.
  static std::vector<std::int64_t> offsets_of(const View& view) {
    std::vector<std::int64_t> offsets{0};
    for (int axis = 0; axis < view.rank(); ++axis) {
      std::vector<std::int64_t> finer;
      for (const std::int64_t offset : offsets) {
        for (std::int64_t i = 0; i < view.shape[axis]; ++i)
          finer.push_back(offset + i * view.strides[axis]);
      }
      offsets = finer;
    }
    return offsets;
  }

  static std::set<const char*> bytes_of(const View& view) {
    std::set<const char*> bytes;
    for (const std::int64_t offset : offsets_of(view)) {
      for (int i = 0; i < itemsize(view.dtype); ++i)
        bytes.insert(static_cast<const char*>(view.data) + offset * itemsize(view.dtype) + i);
    }
    return bytes;
  }

 private:
  std::int64_t between(int low, int high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  std::mt19937 random_{1};
  std::array<char, 4096> memory_{};
};

TEST_F(RandomViews, OverlapIsExact) {
  for (int trial = 0; trial < 20'000; ++trial) {
    const View a = draw();
    const View b = draw();
    SCOPED_TRACE(message(a.shape, a.strides, " and ", b.shape, b.strides));
    std::set<const char*> bytes = bytes_of(a);
    ASSERT_EQ(overlaps_itself(a), std::ssize(bytes) < a.size() * itemsize(a.dtype));
    std::set<const char*> shared = bytes_of(b);
    bytes.merge(shared);  // leaves behind what both have
    ASSERT_EQ(overlaps(a, b), !shared.empty());
  }
}

TEST_F(RandomViews, FoldingKeepsTheOrderOfElements) {
  for (int trial = 0; trial < 5000; ++trial) {
    const View view = draw();
    const Indexer<> indexer(folded(make_loop(view.shape, {&view})));
    std::int64_t position = 0;
    for (const std::int64_t offset : offsets_of(view)) ASSERT_EQ(indexer(position++)[0], offset);
  }
}

TEST(Overlap, LargeInterleavedViewsAreSettledWithinTheSearchLimit) {
  float origin = 0;
  View even(&origin, {1 << 20, 1 << 10});
  even.strides = {(1 << 12) + 2, 2};
  View odd = even;
  odd.data = &origin + 1;
  EXPECT_FALSE(overlaps(even, odd));
  EXPECT_FALSE(overlaps_itself(even));
}

}  // namespace
}  // namespace warpfuse
