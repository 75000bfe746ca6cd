// Sums, products and norms of dense blocks. Integers take the scalar loops, which the compiler
// vectorises as far as the target allows.
#include <array>

#include "vector/cpu/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "vector/cpu/arithmetic_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace warpfuse::cpu::HWY_NAMESPACE {

enum class Form : std::uint8_t { plain, product, quotient };

/// x·y lane by lane, and x·y with y's parts swapped. Sums of these give a sum of complex products
/// for a third of the shuffles that forming each product takes.
template <class Vec>
struct PartProducts {
  Vec straight;
  Vec crossed;

  HWY_INLINE PartProducts operator+(const PartProducts& other) const {
    return {straight + other.straight, crossed + other.crossed};
  }
};

template <class T, Form kForm, class S = Simd<T>>
struct Term {
  Terms<T> terms;

  [[nodiscard]] HWY_INLINE T scalar(std::int64_t i) const {
    if constexpr (kForm == Form::plain) {
      return terms.x[i];
    } else {
      const T product = (terms.conjugate_x ? conjugate(terms.x[i]) : terms.x[i]) * terms.y[i];
      if constexpr (kForm == Form::quotient) return product / terms.w[i];
      return product;
    }
  }

  HWY_INLINE auto operator()(std::int64_t i) const {
    if constexpr (kForm == Form::plain) {
      return S::load(terms.x + i);
    } else {
      const auto product = S::multiply(S::load(terms.x + i), S::load(terms.y + i),
                                       S::cross_signs(terms.conjugate_x));
      if constexpr (kForm == Form::quotient) return hn::Div(product, S::load_reals(terms.w + i));
      return product;
    }
  }

  /// The pairwise sum of `Vectors` vectors of terms, starting at element `first`.
  template <int Vectors>
  [[nodiscard]] HWY_INLINE auto sum(std::int64_t first) const {
    if constexpr (kIsComplex<T> && kForm == Form::product) {
      const auto part_products = [this](std::int64_t i) HWY_ATTR {
        const auto x = S::load(terms.x + i);
        const auto y = S::load(terms.y + i);
        return PartProducts<typename S::Vec>{x * y, x * S::swap_parts(y)};
      };
      const auto [straight, crossed] = tree_sum<Vectors>(part_products, first, S::kWidth);
      const auto by_real_part = hn::OddEven(S::swap_parts(crossed), straight);
      const auto by_imaginary_part = hn::OddEven(crossed, S::swap_parts(straight));
      return hn::MulAdd(by_imaginary_part, S::cross_signs(terms.conjugate_x), by_real_part);
    } else {
      return tree_sum<Vectors>(*this, first, S::kWidth);
    }
  }
};

template <class T, class F>
HWY_INLINE auto with_term(const Terms<T>& terms, const F& f) {
  if (terms.y == nullptr) return f(Term<T, Form::plain>{terms});
  if constexpr (!std::is_integral_v<T>) {
    if (terms.w != nullptr) return f(Term<T, Form::quotient>{terms});
  }
  return f(Term<T, Form::product>{terms});
}

/// Adds fewer than 2 × `Vectors` vectors and `last`, in a tree no deeper than their number needs.
template <int Vectors, class T, Form kForm, class S>
HWY_INLINE auto sum_few_vectors(const Term<T, kForm, S>& terms, std::int64_t i, std::int64_t count,
                                typename S::Vec last) {
  if constexpr (Vectors == 0) {
    return last;
  } else {
    auto first = S::zero();
    if (i + Vectors * S::kWidth <= count) {
      first = terms.template sum<Vectors>(i);
      i += Vectors * S::kWidth;
    }
    return first + sum_few_vectors<Vectors / 2>(terms, i, count, last);
  }
}

/// Adds the vectors that start at 0, kWidth, ... below `count`, and `last`: a few at a time as a
/// tree, and the trees' sums with compensation.
template <class T, Form kForm, class S>
HWY_INLINE auto sum_vectors(const Term<T, kForm, S>& terms, std::int64_t count,
                            typename S::Vec last) {
  // In a large tree the compiler bunches the divisions, and nothing overlaps them.
  constexpr int kTree = kForm == Form::quotient ? 4 : 16;
  auto sum = S::zero();
  auto error = S::zero();
  std::int64_t i = 0;
  for (; i + kTree * S::kWidth <= count; i += kTree * S::kWidth) {
    error = error + add_and_find_error(sum, terms.template sum<kTree>(i));
  }
  const auto rest = sum_few_vectors<kTree / 2>(terms, i, count, last);
  return i == 0 ? rest : sum + (hn::IfThenZeroElse(hn::IsNaN(error), error) + rest);
}

template <class T>
HWY_INLINE T sum(const Terms<T>& terms, std::int64_t count) {
  return with_term(terms, [count](const auto term) {
    if constexpr (std::is_integral_v<T>) {
      T total{};
      for (std::int64_t i = 0; i < count; ++i) total += term.scalar(i);
      return total;
    } else {
      using S = Simd<T>;
      const std::int64_t whole = count - count % S::kWidth;
      std::array<T, S::kWidth> last{};
      for (std::int64_t i = whole; i < count; ++i) last[i - whole] = term.scalar(i);
      return S::total(sum_vectors(term, whole, S::load(last.data())));
    }
  });
}

/// A row's last vector moves back to end with the row, and loses the lanes that it shares with the
/// one before. Rows shorter than a vector take a narrower one.
template <class T, Form kForm, class D = hn::ScalableTag<Real<T>>>
void sum_rows_of(const TermRows<T> terms, std::int64_t rows, std::int64_t length, T* sums) {
  using S = Simd<T, D>;
  if constexpr (S::kWidth > 1) {
    if (length < S::kWidth) return sum_rows_of<T, kForm, hn::Half<D>>(terms, rows, length, sums);
  }
  const std::int64_t whole = (length - 1) / S::kWidth * S::kWidth;
  const auto shared = hn::FirstN(S::kTag, (whole + S::kWidth - length) * S::kParts);
  const auto sum_each = [&](const auto& add_whole_vectors) HWY_ATTR {
    for (std::int64_t row = 0; row < rows; ++row) {
      const Term<T, kForm, S> term{{terms.x[row], terms.y[row], nullptr, terms.conjugate_x}};
      // Like every other sum, it starts from +0.
      const auto last = S::zero() + hn::IfThenZeroElse(shared, term(length - S::kWidth));
      sums[row] = S::total(add_whole_vectors(term, last));
    }
  };
  const auto sum_each_of_at_least = [&]<int Vectors>() HWY_ATTR {
    sum_each([whole](const auto& term, auto last) HWY_ATTR {
      return term.template sum<Vectors>(0) +
             sum_few_vectors<Vectors / 2>(term, Vectors * S::kWidth, whole, last);
    });
  };
  if (whole == 0) return sum_each([](const auto& /*term*/, auto last) HWY_ATTR { return last; });
  if (whole == S::kWidth) return sum_each_of_at_least.template operator()<1>();
  if constexpr (S::kWidth == Simd<T>::kWidth) {
    if (whole < 4 * S::kWidth) return sum_each_of_at_least.template operator()<2>();
    if (whole < 8 * S::kWidth) return sum_each_of_at_least.template operator()<4>();
    sum_each([whole](const auto& term, auto last)
                 HWY_ATTR { return sum_vectors(term, whole, last); });
  }
}

template <class T>
void sum_rows(const TermRows<T>& terms, std::int64_t rows, std::int64_t length, T* sums) {
  if constexpr (std::is_integral_v<T>) {
    for (std::int64_t row = 0; row < rows; ++row)
      sums[row] = sum<T>({terms.x[row], terms.y[row]}, length);
  } else if (terms.y.data == nullptr) {
    sum_rows_of<T, Form::plain>(terms, rows, length, sums);
  } else {
    sum_rows_of<T, Form::product>(terms, rows, length, sums);
  }
}

template <class T>
void add(const T* base, const Terms<T>& terms, std::int64_t count, T* out) {
  with_term(terms, [=](const auto term) {
    std::int64_t i = 0;
    if constexpr (!std::is_integral_v<T>) {
      using S = Simd<T>;
      for (; i + S::kWidth <= count; i += S::kWidth) {
        S::store(base == nullptr ? term(i) : S::load(base + i) + term(i), out + i);
      }
    }
    for (; i < count; ++i) out[i] = base == nullptr ? term.scalar(i) : base[i] + term.scalar(i);
  });
}

template <class T>
void add_scaled(const T* x, const T* y, T factor, std::int64_t count, T* out) {
  std::int64_t i = 0;
  if constexpr (!std::is_integral_v<T>) {
    using S = Simd<T>;
    const auto factors = S::splat(factor);
    for (; i + S::kWidth <= count; i += S::kWidth) {
      S::store(S::load(x + i) + S::multiply(factors, S::load(y + i), S::cross_signs(false)),
               out + i);
    }
  }
  for (; i < count; ++i) out[i] = x[i] + factor * y[i];
}

template <class T>
void squared_norm(const T* x, std::int64_t count, Real<T>* out) {
  std::int64_t i = 0;
  if constexpr (kIsComplex<T>) {
    using S = Simd<T>;
    for (; i + S::kLanes <= count; i += S::kLanes) {
      const auto low = S::load(x + i);
      const auto high = S::load(x + i + S::kWidth);
      const auto re = hn::ConcatEven(S::kTag, high, low);
      const auto im = hn::ConcatOdd(S::kTag, high, low);
      hn::StoreU(hn::MulAdd(re, re, im * im), S::kTag, out + i);
    }
  }
  for (; i < count; ++i) out[i] = squared_magnitude(x[i]);
}

PerType<ArithmeticKernels> arithmetic_table() {
  return make_table<ArithmeticKernels>([]<class T>(Tag<T>) {
    return ArithmeticKernels<T>{sum<T>, sum_rows<T>, add<T>, add_scaled<T>, squared_norm<T>};
  });
}

}  // namespace warpfuse::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace warpfuse::cpu {
WARPFUSE_DISPATCH_TABLE(arithmetic_kernels, arithmetic_table)
}  // namespace warpfuse::cpu
#endif
