// The task: say which of three interleaved spirals a point lies on. No straight line parts them.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <random>
#include <vector>

#include "array.hpp"

inline constexpr std::int64_t kPoints = 1200;
inline constexpr std::int64_t kFeatures = 3;  // x, y, and a 1 that gives each layer a bias
inline constexpr std::int64_t kClasses = 3;

/// Between -1 and 1. The standard's distributions differ from one C++ library to the next.
inline float uniform(std::mt19937& random) { return static_cast<float>(random()) * 0x1p-31F - 1; }

struct Spirals {
  Array<float> features;  ///< [points, features]
  Array<float> targets;   ///< [points, classes], one-hot
  std::vector<std::int64_t> labels;
};

inline Spirals draw_spirals(wf::Device device, std::mt19937& random) {
  constexpr float kTurn = 2 * std::numbers::pi_v<float>;
  std::vector<float> features;
  std::vector<float> targets(kPoints * kClasses);
  std::vector<std::int64_t> labels;
  for (std::int64_t point = 0; point < kPoints; ++point) {
    const std::int64_t label = point % kClasses;
    const float radius = 1.1F + 0.9F * uniform(random);
    const float angle =
        kTurn * (static_cast<float>(label) / kClasses + radius / 2 + 0.06F * uniform(random));
    features.insert(features.end(), {radius * std::cos(angle), radius * std::sin(angle), 1});
    targets[point * kClasses + label] = 1;
    labels.push_back(label);
  }
  return {{device, {kPoints, kFeatures}, features}, {device, {kPoints, kClasses}, targets}, labels};
}
