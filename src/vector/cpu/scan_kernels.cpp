// Running sums over dense blocks.
#include <array>

#include "vector/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "vector/cpu/scan_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::HWY_NAMESPACE {

/// 128 bits only: shifting lanes across wider vectors costs more than it gains.
template <class T>
using Narrow = Simd<T, hn::Full128<Real<T>>>;

template <class T, class Vec>
HWY_INLINE Vec scan_vector(Vec v) {
  using S = Narrow<T>;
  if constexpr (S::kWidth >= 2) v = v + hn::ShiftLeftLanes<S::kParts>(S::kTag, v);
  if constexpr (S::kWidth >= 4) v = v + hn::ShiftLeftLanes<2>(S::kTag, v);
  return v;
}

template <class T, class Vec>
HWY_INLINE Vec splat_last(Vec v) {
  using S = Narrow<T>;
  if constexpr (!kIsComplex<T>) {
    return hn::Broadcast<S::kWidth - 1>(v);
  } else if constexpr (S::kWidth == 2) {
    return hn::ConcatUpperUpper(S::kTag, v, v);
  } else {
    return v;
  }
}

/// Scans `Vectors` vectors by halves, which keeps every sum pairwise.
template <class T, int Vectors, class Vec>
HWY_INLINE void scan_vectors(const T* x, Vec* sums) {
  if constexpr (Vectors == 1) {
    *sums = scan_vector<T>(Narrow<T>::load(x));
  } else {
    constexpr int kHalf = Vectors / 2;
    scan_vectors<T, kHalf>(x, sums);
    scan_vectors<T, kHalf>(x + kHalf * Narrow<T>::kWidth, sums + kHalf);
    const Vec first_half = splat_last<T>(sums[kHalf - 1]);
    for (int v = kHalf; v < Vectors; ++v) sums[v] = first_half + sums[v];
  }
}

/// Scans groups of `Vectors` vectors from element `i` on, then of fewer, and returns where it
/// stopped. Each group starts from zero, and the wide carry joins them.
template <int Vectors, class T>
HWY_INLINE std::int64_t scan_groups(const T* x, std::int64_t i, std::int64_t count,
                                    Accumulator<T>& carry, T* out) {
  using S = Narrow<T>;
  constexpr std::int64_t kGroup = std::int64_t{Vectors} * S::kWidth;
  // The carry costs two roundings, which a pairwise sum of under two groups would not have.
  const std::int64_t end = count < 2 * kGroup ? 0 : count;
  for (; i + kGroup <= end; i += kGroup) {
    const auto before = S::splat(convert<T>(carry.value()));
    std::array<typename S::Vec, Vectors> sums;
    scan_vectors<T, Vectors>(x + i, sums.data());
    for (int v = 0; v < Vectors; ++v) S::store(before + sums[v], out + i + v * S::kWidth);
    carry.add(S::first(splat_last<T>(sums.back())));
  }
  if constexpr (Vectors > 1) return scan_groups<Vectors / 2>(x, i, count, carry, out);
  return i;
}

template <class T>
HWY_INLINE void scan_one_by_one(const T* x, std::int64_t count, Accumulator<T>& carry, T* out) {
  for (std::int64_t i = 0; i < count; ++i) {
    carry.add(x[i]);
    out[i] = convert<T>(carry.value());
  }
}

template <class T>
HWY_INLINE void along(const T* x, std::int64_t count, Accumulator<T>& carry_in_out, T* out) {
  Accumulator<T> carry = carry_in_out;
  std::int64_t i = 0;
  if constexpr (!std::is_integral_v<T>) i = scan_groups<8>(x, i, count, carry, out);
  scan_one_by_one(x + i, count - i, carry, out + i);
  carry_in_out = carry;
}

template <class T>
void across(Rows<const T> x, std::int64_t lines, std::int64_t count,
            Accumulator<T>* HWY_RESTRICT carries, Rows<T> out) {
  for (std::int64_t line = 0; line < lines; ++line) {
    for (std::int64_t i = 0; i < count; ++i) carries[i].add(x[line][i]);
    for (std::int64_t i = 0; i < count; ++i) out[line][i] = convert<T>(carries[i].value());
  }
}

template <class T>
void scan_rows(Rows<const T> x, std::int64_t rows, std::int64_t length, Rows<T> out) {
  constexpr std::int64_t kShortestForVectors = 8;
  for (std::int64_t row = 0; row < rows; ++row) {
    Accumulator<T> carry{};
    if (length < kShortestForVectors) {
      scan_one_by_one(x[row], length, carry, out[row]);
    } else {
      along(x[row], length, carry, out[row]);
    }
  }
}

PerType<ScanKernels> scan_table() {
  return make_table<ScanKernels>([]<class T>(Tag<T>) {
    return ScanKernels<T>{along<T>, across<T>, scan_rows<T>};
  });
}

}  // namespace warpfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu {
WARPFUSE_DISPATCH_TABLE(scan_kernels, scan_table)
}  // namespace warpfuse::cpu
#endif
