// A decode step on host values, and its results in f64.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "core/integer_math.hpp"
#include "warpfuse/view.hpp"

namespace warpfuse::testing {

inline constexpr double kNoScore = -std::numeric_limits<double>::infinity();

struct DecodeCase {
  std::vector<int> lengths;
  int group = 4;
  int kv_heads = 1;
  int dim = 64;
  int tokens = 1;
  bool appends = true;
  bool rotates = true;
  int capacity = 0;  ///< by default what the longest row needs
  int page_size = 0;
  bool beams = false;
  int window = 1 << 30;
  /// A mask alone, which all heads share.
  bool masked = false;
  /// A mask, a bias, slopes, a cap and sinks.
  bool adjusted = false;
  /// In elements, from an aligned address.
  std::int64_t offset = 0;
};

/// Row-major.
struct HostArray {
  HostArray() = default;
  HostArray(const Shape& shape, double fill) : shape(shape), values(element_count(shape), fill) {}

  template <class... Index>
  double& operator()(Index... index) {
    std::int64_t offset = 0;
    int axis = 0;
    ((offset = offset * shape[axis++] + index), ...);
    return values[offset];
  }

  Shape shape;
  std::vector<double> values;
};

/// Quarters from -2 to 2. Every dtype holds them exactly: the 8-bit ones with a scale of 1/4.
class Quarters {
 public:
  double next() { return static_cast<double>(below(17)) / 4 - 2; }
  int below(int end) { return static_cast<int>(random_() % end); }

  HostArray array(const Shape& shape) {
    HostArray drawn(shape, 0);
    for (double& value : drawn.values) value = next();
    return drawn;
  }

 private:
  std::mt19937 random_{5};  // NOLINT(cert-msc32-c,cert-msc51-cpp)
};

/// q and k are as rotated. Unused slots hold NaN, and unused table entries -1.
struct ReferenceStep : DecodeCase {
  ReferenceStep(const DecodeCase& given, Quarters& draw)
      : DecodeCase(given), batch(static_cast<int>(lengths.size())), heads(group * kv_heads) {
    for (int row = 0; row < batch; ++row) capacity = std::max(capacity, end_of(row));
    if (page_size > 0) {
      deal_pages();
    } else if (beams) {
      draw_beams(draw);
    }
    q = draw.array({batch, tokens, heads, dim});
    k = draw.array({batch, tokens, kv_heads, dim});
    v = draw.array(k.shape);
    k_cache = draw_cache(draw);
    v_cache = draw_cache(draw);
    if (masked || adjusted) mask = draw.array({batch, tokens, 1, capacity});
    if (!adjusted) return;
    softcap = 3;
    bias = draw.array({batch, 1, heads, capacity});
    sinks = draw.array({heads});
    slopes = draw.array({heads});
    for (double& slope : slopes.values) slope /= 256;
  }

  [[nodiscard]] int end_of(int row) const {
    return lengths[row] < 0 ? 0 : lengths[row] + (appends ? tokens : 0);
  }
  [[nodiscard]] int slot_of(int row, int token) const { return end_of(row) - tokens + token; }

  /// Appends, and fills `out` and `lse`.
  void run() {
    out = HostArray(q.shape, 0);
    lse = HostArray({batch, tokens, heads}, kNoScore);
    for (int row = 0; row < batch; ++row) {
      if (lengths[row] < 0) continue;
      for (int token = 0; token < tokens; ++token) {
        if (appends) append(row, token);
        for (int head = 0; head < heads; ++head) attend(row, token, head);
      }
    }
  }

  int batch;
  int heads;
  double softcap = 0;
  HostArray q, k, v, k_cache, v_cache, table, mask, bias, slopes, sinks, out, lse;

 private:
  /// Backwards, so that a row's pages are not in order.
  void deal_pages() {
    capacity = static_cast<int>(round_up(capacity, page_size));
    table = HostArray({batch, capacity / page_size}, -1);
    for (int row = 0; row < batch; ++row) {
      for (auto page = ceil_div(end_of(row), page_size); page-- > 0;) table(row, page) = pages_++;
    }
  }

  void draw_beams(Quarters& draw) {
    table = HostArray({batch, capacity}, -1);
    for (int row = 0; row < batch; ++row) {
      for (int position = 0; position < lengths[row]; ++position) {
        const int other = draw.below(batch);
        table(row, position) = other > 0 && position < lengths[other] ? other : row;
      }
    }
  }

  HostArray draw_cache(Quarters& draw) {
    const bool paged = page_size > 0;
    HostArray cache({paged ? pages_ : batch, kv_heads, paged ? page_size : capacity, dim},
                    std::numeric_limits<double>::quiet_NaN());
    for (int row = 0; row < batch; ++row) {
      for (int i = 0; i < lengths[row] * kv_heads; ++i)
        std::generate_n(at(cache, row, i % kv_heads, i / kv_heads), dim,
                        [&] { return draw.next(); });
    }
    return cache;
  }

  double* at(HostArray& cache, int row, int kv_head, int position) {
    if (page_size > 0) {
      const auto page = static_cast<int>(table(row, position / page_size));
      return &cache(page, kv_head, position % page_size, 0);
    }
    const bool moved = beams && position < lengths[row];
    return &cache(moved ? static_cast<int>(table(row, position)) : row, kv_head, position, 0);
  }

  void append(int row, int token) {
    for (int head = 0; head < kv_heads; ++head) {
      std::copy_n(&k(row, token, head, 0), dim, at(k_cache, row, head, slot_of(row, token)));
      std::copy_n(&v(row, token, head, 0), dim, at(v_cache, row, head, slot_of(row, token)));
    }
  }

  double score(int row, int token, int head, int position) {
    if (!mask.values.empty() && mask(row, token, 0, position) == 0) return kNoScore;
    const double* key = at(k_cache, row, head / group, position);
    double score = std::inner_product(key, key + dim, &q(row, token, head, 0), 0.0);
    score /= std::sqrt(dim);
    if (softcap != 0) score = softcap * std::tanh(score / softcap);
    if (!bias.values.empty()) score += bias(row, 0, head, position);
    if (!slopes.values.empty()) score -= slopes(head) * (slot_of(row, token) - position);
    return score;
  }

  void attend(int row, int token, int head) {
    const int slot = slot_of(row, token);
    double* result = &out(row, token, head, 0);
    double total = 0;
    for (int position = std::max(slot - window + 1, 0); position <= slot; ++position) {
      const double weight = std::exp(score(row, token, head, position));
      const double* value = at(v_cache, row, head / group, position);
      for (int channel = 0; channel < dim; ++channel) result[channel] += weight * value[channel];
      total += weight;
    }
    if (total == 0) return;
    if (!sinks.values.empty()) total += std::exp(sinks(head));
    for (int channel = 0; channel < dim; ++channel) result[channel] /= total;
    lse(row, token, head) = std::log(total);
  }

  int pages_ = 0;
};

}  // namespace warpfuse::testing
