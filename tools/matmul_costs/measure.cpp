// Times the likely plans of each problem on standard input, as the benchmark's sweep would.
// Prints each problem after a P, and then its plans after an R and their microseconds.
//
//   measure_matmul_plans < problems > times
#include <cuda_runtime.h>

#include <algorithm>
#include <iostream>
#include <memory>
#include <random>
#include <stdexcept>
#include <vector>

#include "matmul/cuda/plan.hpp"
#include "problem.hpp"

namespace warpfuse::matmul_family {
namespace {

constexpr std::int64_t kPoolBytes = std::int64_t{6} << 30;
constexpr std::int64_t kRotationBytes = 200'000'000;
constexpr std::int64_t kMostSets = 32;
constexpr std::int64_t kBufferAlignment = 512;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// Filled with 16-bit words that make a moderate number in every dtype. Zeros would draw less
/// power.
char* noisy_pool() {
  std::vector<std::uint16_t> words(std::size_t{1} << 26);
  std::minstd_rand random(1);
  std::ranges::generate(words, [&] { return (random() >> 8U & 0x83ffU) | 0x3c00U; });
  const auto bytes = static_cast<std::int64_t>(2 * words.size());
  char* pool = nullptr;
  check(cudaMalloc(&pool, kPoolBytes));
  check(cudaMemcpy(pool, words.data(), bytes, cudaMemcpyDefault));
  for (std::int64_t at = bytes; at < kPoolBytes; at += bytes) {
    check(cudaMemcpy(pool + at, pool, bytes, cudaMemcpyDefault));
  }
  return pool;
}

/// Queues a graph twice and times the second run. The host prepares other graphs meanwhile.
class Timing {
 public:
  Timing(cudaGraph_t graph, cudaStream_t stream, std::size_t calls) : calls_(calls) {
    check(cudaGraphInstantiate(&replay_, graph));
    check(cudaGraphDestroy(graph));
    for (cudaEvent_t& event : events_) check(cudaEventCreate(&event));
    for (cudaEvent_t event : events_) {
      check(cudaGraphLaunch(replay_, stream));
      check(cudaEventRecord(event, stream));
    }
  }
  Timing(const Timing&) = delete;
  Timing& operator=(const Timing&) = delete;
  ~Timing() {
    cudaGraphExecDestroy(replay_);
    for (cudaEvent_t event : events_) cudaEventDestroy(event);
  }

  /// Of one call.
  [[nodiscard]] double microseconds() const {
    float milliseconds = 0;
    check(cudaEventSynchronize(events_[1]));
    check(cudaEventElapsedTime(&milliseconds, events_[0], events_[1]));
    return 1e3 * milliseconds / static_cast<double>(calls_);
  }

 private:
  std::size_t calls_;
  cudaGraphExec_t replay_ = nullptr;
  std::array<cudaEvent_t, 2> events_{};
};

class Timer {
 public:
  Timer() { check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)); }

  /// The factors rotate, so that a call does not find them in the cache.
  [[nodiscard]] std::vector<Product> sets_of(const Problem& problem) const {
    const std::int64_t a = round_up(problem.bytes(0), kBufferAlignment);
    const std::int64_t both = a + round_up(problem.bytes(1), kBufferAlignment);
    std::vector<Product> sets;
    for (std::int64_t i = 0; i < std::min(ceil_div(kRotationBytes, both), kMostSets); ++i) {
      sets.push_back(problem.in({factors_ + i * both, factors_ + i * both + a, out_}));
    }
    return sets;
  }

  std::unique_ptr<Timing> start(const std::vector<Product>& sets, const Plan& plan) {
    cudaGraph_t graph = nullptr;
    const std::size_t calls = sets.size() * (plan.route.microseconds < 8 ? 2 : 1);
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed));
    for (std::size_t call = 0; call < calls; ++call) {
      Workspace workspace(scratch_, kPoolBytes);
      run({Device::cuda(), stream_, &workspace}, sets[call % sets.size()], plan);
    }
    check(cudaStreamEndCapture(stream_, &graph));
    return std::make_unique<Timing>(graph, stream_, calls);
  }

 private:
  char* factors_ = noisy_pool();
  char* out_ = noisy_pool();
  char* scratch_ = noisy_pool();
  cudaStream_t stream_ = nullptr;
};

void measure() {
  Timer timer;
  for (std::string line; std::getline(std::cin, line);) {
    const std::vector<Product> sets = timer.sets_of(Problem(line));
    std::cout << "P " << line << '\n';
    const std::vector<Plan> plans = likely_plans(sets[0], true);
    std::vector<std::unique_ptr<Timing>> timings(plans.size());
    for (std::size_t i = 0; i < plans.size(); ++i) timings[i] = timer.start(sets, plans[i]);
    for (std::size_t i = 0; i < plans.size(); ++i) {
      std::cout << "R " << timings[i]->microseconds() << ' ' << name_of(plans[i]) << '\n';
    }
    std::cout.flush();
  }
}

}  // namespace
}  // namespace warpfuse::matmul_family

int main() try { warpfuse::matmul_family::measure(); } catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
