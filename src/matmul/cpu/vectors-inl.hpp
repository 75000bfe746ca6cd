// What the kernels share, above all the short vector at the end of a run.
//
// Included once for each Highway target, hence the toggled guard.
#if defined(WARPFUSE_MATMUL_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef WARPFUSE_MATMUL_VECTORS_INL
#undef WARPFUSE_MATMUL_VECTORS_INL
#else
#define WARPFUSE_MATMUL_VECTORS_INL
#endif

#include <array>
#include <cstring>

#include "cpu/floats-inl.hpp"
#include "matmul/cpu/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::matmul::HWY_NAMESPACE {

using namespace cpu::HWY_NAMESPACE;

template <class S, class Stored>
HWY_INLINE typename S::Vec load_whole(const Stored* from) {
  if constexpr (kIs16Bit<Stored>) {
    return load_widened(S::kTag, from);
  } else {
    return S::load(from);
  }
}

/// The first few elements of a vector of the Simd type S. Memory beyond them is never touched.
template <class S>
class FirstElements {
 public:
  using Vec = typename S::Vec;
  using Part = typename S::Part;

  explicit HWY_INLINE FirstElements(std::int64_t count)
      : count_(count), mask_(hn::FirstN(S::kTag, count * S::kParts)) {}

  /// The other elements are 0.
  template <class Stored>
  HWY_INLINE Vec load(const Stored* from) const {
    if constexpr (kHasMasks && !kIs16Bit<Stored>) {
      return hn::MaskedLoad(mask_, S::kTag, reinterpret_cast<const Part*>(from));
    } else {
      if (HWY_LIKELY(count_ == S::kWidth)) return load_whole<S>(from);
      std::array<Stored, S::kWidth> padded{};
      // A loop of fixed length, because a call to memcpy would spill the kernel's sums.
      for (int i = 0; i < S::kWidth; ++i) {
        if (i < count_) std::memcpy(&padded[i], from + i, sizeof(Stored));
      }
      return load_whole<S>(padded.data());
    }
  }

  template <class T>
  HWY_INLINE void store(Vec v, T* to) const {
    if (count_ == S::kWidth) return S::store(v, to);
    if constexpr (kHasMasks) {
      hn::BlendedStore(v, mask_, S::kTag, reinterpret_cast<Part*>(to));
    } else {
      std::array<T, S::kWidth> elements;
      S::store(v, elements.data());
      for (int i = 0; i < S::kWidth; ++i) {
        if (i < count_) to[i] = elements[i];
      }
    }
  }

 private:
  /// Elsewhere Highway's masked accesses touch the whole vector.
  static constexpr bool kHasMasks = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

  std::int64_t count_;
  decltype(hn::FirstN(S::kTag, 0)) mask_;
};

/// Calls `make(Tag<Stored>{})` for the type that stores a dtype of the family.
template <class Make>
Multiply kernel_for(DType dtype, const Make& make) {
  Multiply kernel = nullptr;
  visit_inexact(dtype, [&](auto tag) { kernel = make(tag); });
  return kernel;
}

}  // namespace warpfuse::cpu::matmul::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
