// How many threads a call may use.
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>

#include "core/message.hpp"
#include "warpfuse/runtime.hpp"

namespace warpfuse {
namespace {

/// Whether this process came from fork without exec, according to the kernel's flags for it.
bool started_by_fork() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  constexpr int kFieldsBeforeFlags = 6;
  std::string stat;
  std::getline(std::ifstream("/proc/self/stat"), stat);
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string skipped;
  for (int i = 0; i < kFieldsBeforeFlags; ++i) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

// A child of fork inherits OpenMP's books but not its threads, and would wait for them for ever.
// The fork may even precede this library's loading, if something else started the pool.
std::atomic<bool> forked = [] {
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return started_by_fork();
}();

std::atomic<int> chosen_threads = 0;

/// 0 if unset.
int threads_from_environment() {
  static const int count = [] {
    const char* setting = std::getenv("WARPFUSE_NUM_THREADS");
    const std::string_view text = setting == nullptr ? "" : setting;
    if (text.empty()) return 0;
    int parsed = 0;
    if (std::from_chars(text.begin(), text.end(), parsed).ptr != text.end() || parsed < 1 ||
        parsed > kMaxThreads) {
      throw ValueError(
          message("WARPFUSE_NUM_THREADS is '", text, "'; expected 1 to ", kMaxThreads));
    }
    return parsed;
  }();
  return count;
}

}  // namespace

int get_num_threads() {
  if (forked) return 1;
  if (const int count = chosen_threads; count > 0) return count;
  if (const int count = threads_from_environment(); count > 0) return count;
  return std::min(omp_get_max_threads(), kMaxThreads);
}

void set_num_threads(int count) {
  if (count < 1 || count > kMaxThreads) {
    throw ValueError(message("set_num_threads: count is ", count, "; expected 1 to ", kMaxThreads));
  }
  chosen_threads = count;
}

}  // namespace warpfuse
