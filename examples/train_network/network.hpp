// A mixture of experts. Each expert is a linear classifier, and a softmax gate weighs their votes
// point by point. It learns by gradient descent, with momentum, on the squared error.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <random>
#include <utility>
#include <vector>
#include <warpfuse/warpfuse.hpp>

#include "array.hpp"
#include "spirals.hpp"

class Network {
 public:
  struct Score {
    double loss;
    double accuracy;
  };

  Network(wf::Device device, std::mt19937& random)
      : context_{.device = device},
        gate_(device, {kFeatures, kExperts}, random),
        experts_(device, {kExperts, kFeatures, kClasses}, random),
        shares_(device, {kPoints, kExperts}),
        votes_(device, {kExperts, kPoints, kClasses}),
        probabilities_(device, {kPoints, kClasses}),
        errors_(device, {kPoints, kClasses}),
        grad_shares_(device, {kPoints, kExperts}),
        grad_votes_(device, {kExperts, kPoints, kClasses}),
        grad_logits_(device, {kPoints, kClasses}),
        grad_scores_(device, {kPoints, kExperts}) {}

  /// On a GPU this only queues work.
  void learn(const Spirals& data) {
    forward(data);
    backward(data);
    for (const Weights* layer : {&gate_, &experts_}) {
      wf::multiply_and_add(context_, layer->values, layer->velocity, -kLearningRate / kPoints);
      wf::multiply_and_add(context_, layer->velocity, layer->velocity, kMomentum - 1);
    }
  }

  Score score(const Spirals& data) {
    const Array<float> loss(context_.device, {});
    const Array<float> confidences(context_.device, {kPoints});
    const Array<std::int64_t> guesses(context_.device, {kPoints});
    forward(data);
    wf::dot(context_, errors_, errors_, loss, {.axis = wf::Axes::all()});
    wf::max_loc(context_, probabilities_, confidences, guesses);

    const std::vector<std::int64_t> guessed = guesses.to_host();
    double right = 0;
    for (std::int64_t point = 0; point < kPoints; ++point) {
      if (guessed[point] == data.labels[point]) ++right;
    }
    return {loss.to_host()[0] / kPoints, right / kPoints};
  }

 private:
  static constexpr std::int64_t kExperts = 16;
  static constexpr double kLearningRate = 8;
  static constexpr double kMomentum = 0.9;

  struct Weights {
    Weights(wf::Device device, const wf::Shape& shape, std::mt19937& random)
        : values(device, shape, draw(wf::element_count(shape), random)), velocity(device, shape) {}

    Array<float> values;
    Array<float> velocity;  ///< a decaying sum of their gradients
  };

  static std::vector<float> draw(std::int64_t count, std::mt19937& random) {
    std::vector<float> values(count);
    std::ranges::generate(values, [&] { return uniform(random); });
    return values;
  }

  /// [points, n] as [points, 1, n]: a batch of one-row matrices.
  static wf::View as_rows(const wf::View& view) {
    return {view.data, view.dtype, {view.shape[0], 1, view.shape[1]}, view.device};
  }

  /// [experts, points, classes] as [points, experts, classes], without a copy.
  static wf::View by_point(wf::View view) {
    std::swap(view.shape[0], view.shape[1]);
    std::swap(view.strides[0], view.strides[1]);
    return view;
  }

  void forward(const Spirals& data) {
    wf::matmul(context_, data.features, gate_.values, shares_);
    wf::softmax(context_, shares_, shares_);
    // The features broadcast over the experts.
    wf::matmul(context_, data.features, experts_.values, votes_);
    wf::matmul(context_, as_rows(shares_), by_point(votes_), as_rows(probabilities_));
    wf::softmax(context_, probabilities_, probabilities_);
    // A sum over no axes is a copy.
    wf::sum(context_, probabilities_, errors_, {.axis = wf::Axes(wf::Axes::List{})});
    wf::multiply_and_add(context_, errors_, data.targets, -1);
  }

  /// Adds the gradients of half the squared error to the velocities.
  void backward(const Spirals& data) {
    wf::softmax_backward(context_, errors_, probabilities_, grad_logits_);
    wf::matmul_backward(context_, as_rows(shares_), by_point(votes_), as_rows(grad_logits_),
                        as_rows(grad_shares_), by_point(grad_votes_));
    wf::matmul_backward(context_, data.features, experts_.values, grad_votes_, std::nullopt,
                        experts_.velocity, {.accumulate = true});
    wf::softmax_backward(context_, grad_shares_, shares_, grad_scores_);
    wf::matmul_backward(context_, data.features, gate_.values, grad_scores_, std::nullopt,
                        gate_.velocity, {.accumulate = true});
  }

  wf::Context context_;
  Weights gate_, experts_;
  Array<float> shares_, votes_, probabilities_, errors_;
  Array<float> grad_shares_, grad_votes_, grad_logits_, grad_scores_;
};
