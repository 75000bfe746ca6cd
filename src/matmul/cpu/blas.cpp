#include "matmul/cpu/blas.hpp"

#include <hwy/targets.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <mutex>
#include <new>
#include <string_view>

#include "warpfuse/runtime.hpp"

namespace warpfuse::cpu::matmul {
namespace {

// CBLAS's constants.
constexpr int kRowMajor = 101;
enum Form : int { kPlain = 111, kTransposed = 112, kAdjoint = 113, kConjugate = 114 };

/// Real factors are passed by value, and complex ones by address.
template <class Factor>
using Gemm = void(int order, Form form_a, Form form_b, int rows, int columns, int depth,
                  Factor alpha, const void* a, int pitch_a, const void* b, int pitch_b, Factor beta,
                  void* out, int pitch_out);

}  // namespace

extern "C" {

Gemm<float> warpfuse_cblas_sgemm;
Gemm<double> warpfuse_cblas_dgemm;
Gemm<const void*> warpfuse_cblas_cgemm;
Gemm<const void*> warpfuse_cblas_zgemm;
const char* warpfuse_openblas_get_config();
void* warpfuse_blas_memory_alloc(int unused);
void warpfuse_blas_memory_free(void* buffer);

/// What our copy calls in place of getenv, as it starts. Its own choice of kernels goes by model
/// numbers, and is a slow one on any processor that is newer than it. Ours goes by instruction
/// sets.
const char* warpfuse_openblas_setting(const char* name) {
  const std::string_view setting = name;
  if (setting == "OPENBLAS_NUM_THREADS") return "1";
  if (setting != "OPENBLAS_CORETYPE" || !HWY_ARCH_X86) return nullptr;
  const std::int64_t targets = hwy::SupportedTargets();
  return (targets & HWY_AVX3) != 0   ? "SkylakeX"
         : (targets & HWY_AVX2) != 0 ? "Haswell"
                                     : "Prescott";
}

}  // extern "C"

namespace {

/// What OpenBLAS maps for each thread inside it, on x86-64. Other processors take less.
constexpr std::size_t kBufferBytes = (128 << 20) + (8 << 10);

bool has_room_for_a_buffer() {
  void* room =
      mmap(nullptr, kBufferBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return room != MAP_FAILED && munmap(room, kBufferBytes) == 0;
}

/// Lets as many threads into OpenBLAS as it has buffers, since it would try for ever to map one
/// that does not fit. A child of fork would wait for ever on a lock that one of them held, so a
/// fork waits until all have left.
class Gate {
 public:
  Gate();

  void lock() {
    while (sem_wait(&free_places_) != 0) continue;  // a signal ends the wait early
  }
  void unlock() { sem_post(&free_places_); }

  /// Adds places until there are this many, as far as memory allows. Says whether there is any.
  bool widen(int wanted) noexcept {
    wanted = std::min({wanted, capacity_, kMaxThreads});
    if (wanted > places_) {
      close();
      map_buffers(wanted);
      open();
    }
    return places_ > 0;
  }

 private:
  void close() {
    closing_.lock();
    for (int i = 0; i < places_; ++i) lock();
  }
  void open() {
    for (int i = 0; i < places_; ++i) unlock();
    closing_.unlock();
  }

  /// OpenBLAS maps a buffer only while all that it has are held, and never unmaps one.
  void map_buffers(int wanted) {
    std::array<void*, kMaxThreads> buffers{};
    int held = 0;
    while (held < wanted && (held < places_ || has_room_for_a_buffer()))
      buffers[held++] = warpfuse_blas_memory_alloc(0);
    for (int i = 0; i < held; ++i) warpfuse_blas_memory_free(buffers[i]);
    if (held > places_) places_ = held;
  }

  int capacity_ = 50;  ///< the fewest buffers that any build has room for
  std::atomic<int> places_ = 0;
  sem_t free_places_{};
  std::mutex closing_;
};

Gate gate;
std::atomic<int> expected_threads = 0;

Gate::Gate() {
  constexpr std::string_view kKey = "MAX_THREADS=";
  const std::string text = blas_configuration();
  if (const std::size_t at = text.find(kKey); at != std::string::npos) {
    capacity_ = std::max(capacity_, std::atoi(&text[at + kKey.size()]));
  }
  sem_init(&free_places_, 0, 0);
  pthread_atfork([] { gate.close(); }, [] { gate.open(); }, [] { gate.open(); });
}

struct Matrix {
  Form form;
  int pitch;
};

Matrix matrix_of(const Block& block, Slot slot, const Dim& down, const Dim& across) {
  const bool conjugate = block.operands[slot].conjugate;
  if (across.strides[slot] == 1 && down.strides[slot] >= across.size) {
    return {conjugate ? kConjugate : kPlain, static_cast<int>(down.strides[slot])};
  }
  return {conjugate ? kAdjoint : kTransposed, static_cast<int>(across.strides[slot])};
}

template <class Factor>
void call(Gemm<Factor>& gemm, const Block& block, Factor alpha, Factor beta) {
  const Matrix a = matrix_of(block, kA, block.rows, block.depth);
  const Matrix b = matrix_of(block, kB, block.depth, block.columns);
  const std::lock_guard inside(gate);
  gemm(kRowMajor, a.form, b.form, block.rows.size, block.columns.size, block.depth.size, alpha,
       block.operands[kA].data, a.pitch, block.operands[kB].data, b.pitch, beta,
       block.operands[kOut].data, block.rows.strides[kOut]);
}

}  // namespace

BlasThreads::BlasThreads(int count) : count_(count) {
  if (count == 0 || gate.widen(expected_threads += count)) return;
  expected_threads -= count;
  throw std::bad_alloc();
}

BlasThreads::~BlasThreads() {
  if (count_ > 0) expected_threads -= count_;
}

void multiply_with_blas(const Block& block) {
  const auto alpha = number_as<Complex<float>>(block.alpha);
  const auto beta = number_as<Complex<float>>(block.beta);
  switch (block.operands[kOut].dtype) {
    case DType::f32:
      return call(warpfuse_cblas_sgemm, block, alpha.re, beta.re);
    case DType::f64:
      return call(warpfuse_cblas_dgemm, block, block.alpha.re, block.beta.re);
    case DType::c64:
      return call<const void*>(warpfuse_cblas_cgemm, block, &alpha, &beta);
    default:
      return call<const void*>(warpfuse_cblas_zgemm, block, &block.alpha, &block.beta);
  }
}

std::string blas_configuration() { return warpfuse_openblas_get_config(); }

}  // namespace warpfuse::cpu::matmul
