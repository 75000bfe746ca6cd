// What only a C++ caller can do, or get wrong.
#include <array>

#include "device_array.hpp"

namespace warpfuse::testing {
namespace {

template <class ErrorType, class Call>
std::string message_of(Call call) {
  try {
    call();
  } catch (const ErrorType& error) {
    return error.what();
  }
  return "nothing was thrown";
}

TEST(Api, TakesTypedPointers) {
  const std::array<std::complex<float>, 2> x{{{1, 2}, {3, 4}}};
  std::complex<double> total;
  vdot({}, View(x.data(), {2}), View(x.data(), {2}), View(&total, {}), {.dtype = DType::c128});
  EXPECT_EQ(total, 30.0);
  static_assert(dtype_of<std::int64_t>() == DType::i64 && dtype_of<std::uint16_t>() == DType::u16);
}

TEST(Api, RefusesMalformedViews) {
  std::array<float, 3> x{1, 2, 3};
  float total = 7;
  const auto sum_of = [&](const View& view) {
    return message_of<ValueError>([&] { sum({}, view, View(&total, {})); });
  };
  View without_strides(x.data(), {3});
  without_strides.strides = {};

  EXPECT_EQ(sum_of(without_strides),
            "sum: x has shape (3,) but strides (); expected one stride for each axis");
  EXPECT_EQ(sum_of(View(x.data(), {-3})), "sum: x has shape (-3,); sizes cannot be negative");
  EXPECT_EQ(sum_of(View(nullptr, DType::f32, {3})), "sum: x has shape (3,) but no data");
  EXPECT_EQ(sum_of(View(x.data(), {3}, Device::cuda(1))),
            "sum: x is on device cuda:1; expected cpu");
  EXPECT_EQ(sum_of(View(x.data(), {std::int64_t{1} << 57})),
            "sum: x has shape (144115188075855872,); the limit is 2^56 elements");
  EXPECT_NE(sum_of(View(reinterpret_cast<char*>(x.data()) + 1, DType::f32, {1}))
                .find("must be aligned to 4 bytes"),
            std::string::npos);
  EXPECT_EQ(total, 7);
}

TEST(Api, RefusesToWriteThroughAPointerToConst) {
  const std::array<float, 2> x{1, 2};
  EXPECT_EQ(message_of<ValueError>(
                [&] { multiply_and_add({}, View(x.data(), {2}), View(x.data(), {2}), 2); }),
            "multiply_and_add: x is read-only; expected a writable array");
}

TEST(Api, RefusesResultsThatShareMemory) {
  const std::array<double, 2> x{1, 2};
  std::int64_t both = 0;
  EXPECT_EQ(message_of<ValueError>([&] {
              max_loc({}, View(x.data(), {2}), View(&both, DType::f64, {}), View(&both, {}));
            }),
            "max_loc: index overlaps value; expected separate memory");
}

TEST(Api, NeverFallsBackFromAMissingGpu) {
  if (cuda_status().off_reason.empty()) GTEST_SKIP() << "there is a GPU";
  std::array<float, 2> x{1, 2};
  EXPECT_THROW(
      sum({Device::cuda()}, View(x.data(), {1}, Device::cuda()), View(&x[1], {}, Device::cuda())),
      DeviceError);
  EXPECT_EQ(x[1], 2);
}

using ScratchSources = OnEachDevice;

TEST_P(ScratchSources, ASmallWorkspaceIsRefusedAndNoneIsNeeded) {
  constexpr std::int64_t kLength = 1 << 20;
  Array x(DType::f32, {kLength}, GetParam());
  Array total(DType::f32, {}, GetParam());
  x.set(Values(kLength, 1));
  total.set({7});

  Workspace empty(nullptr, 0);
  EXPECT_THROW(sum({.device = GetParam(), .allocator = &empty}, x, total), ValueError);
  EXPECT_EQ(total.get(), Values{7});
  sum({GetParam()}, x, total);
  EXPECT_EQ(total.get(), Values{kLength});
}

INSTANTIATE_TEST_SUITE_P(Devices, ScratchSources, each_device(), device_name);

}  // namespace
}  // namespace warpfuse::testing
