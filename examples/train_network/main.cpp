// Trains a small network with warpfuse's operators alone: train_network cpu|cuda
#include <cstdio>
#include <exception>
#include <random>
#include <stdexcept>
#include <string>
#include <string_view>
#include <warpfuse/warpfuse.hpp>

#include "network.hpp"
#include "spirals.hpp"

namespace {

constexpr int kSteps = 500;
constexpr int kStepsPerReport = 50;

wf::Device device_named(std::string_view name) {
  if (name == "cpu") return wf::Device::cpu();
  if (name != "cuda") throw std::invalid_argument("usage: train_network cpu|cuda");
  if (const std::string reason = wf::cuda_status().off_reason; !reason.empty()) {
    throw std::runtime_error("CUDA is off: " + reason);
  }
  return wf::Device::cuda();
}

void train(wf::Device device) {
  std::mt19937 random(0);
  const Spirals training = draw_spirals(device, random);
  const Spirals unseen = draw_spirals(device, random);
  Network network(device, random);

  std::puts("step    loss  accuracy, on points that it does not train on");
  for (int step = 0; step <= kSteps; ++step) {
    if (step > 0) network.learn(training);
    if (step % kStepsPerReport == 0) {
      const auto [loss, accuracy] = network.score(unseen);
      std::printf("%4d  %.4f  %5.1f%%\n", step, loss, 100 * accuracy);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    train(device_named(argc == 2 ? argv[1] : ""));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
