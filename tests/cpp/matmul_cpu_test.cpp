// Each of the CPU's kernels, at the edges of vectors, blocks and splits.
//
// Factors are small integers, so every sum is exact in any order, and results must equal the
// oracle's once that is rounded.
#include <hwy/targets.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <limits>
#include <random>
#include <thread>

#include "core/dispatch.hpp"
#include "core/scratch.hpp"
#include "device_array.hpp"
#include "matmul/cpu/blas.hpp"
#include "matmul_cpu_cases.hpp"

namespace warpfuse::testing::cpu_products {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// With only the scratch that the plan states, full of NaN.
void solve(const Product& product) {
  const Context own_memory;
  const std::size_t bytes = cpu_plan(product).scratch_bytes;
  const Scratch scratch(own_memory, bytes);
  std::fill_n(scratch.as<std::uint8_t>(), bytes, 0xff);
  Workspace workspace(scratch.as(), bytes);
  dispatch(Context{.allocator = &workspace}, product);
}

/// An array whose memory is NaN wherever no element has been given a value.
class Strided {
 public:
  Strided(DType dtype, const Shape& shape, Layout layout) : view(laid_out(dtype, shape, layout)) {
    int64_t span = 1;
    for (int axis = 0; axis < 4; ++axis) {
      const int64_t reach = std::max<int64_t>(shape[axis] - 1, 0) * view.strides[axis];
      span += std::abs(reach);
      first_ += std::max<int64_t>(-reach, 0);
    }
    memory.assign(span + kMargin, {kNan, kind_of(dtype) == Kind::complex ? kNan : 0});
  }

  Value& at(int64_t matrix, int64_t term, int64_t row, int64_t column) {
    return memory[first_ + matrix * view.strides[0] + term * view.strides[1] +
                  row * view.strides[2] + column * view.strides[3]];
  }

  void fill(std::mt19937& random, double unit) {
    const auto draw = [&] { return unit * (static_cast<int>(random() % 7) - 3); };
    for (int64_t matrix = 0; matrix < view.shape[0] * view.shape[1]; ++matrix) {
      for (int64_t row = 0; row < view.shape[2]; ++row) {
        for (int64_t column = 0; column < view.shape[3]; ++column) {
          at(matrix / view.shape[1], matrix % view.shape[1], row, column) = {
              draw(), kind_of(view.dtype) == Kind::complex ? draw() : 0};
        }
      }
    }
  }

  /// Rounds `memory` into the array.
  Array& store() {
    array_.emplace(view.dtype, Shape{static_cast<int64_t>(memory.size())}, Device::cpu());
    array_->set(memory);
    view.data = static_cast<char*>(View(*array_).data) + first_ * itemsize(view.dtype);
    return *array_;
  }

  View view;
  Values memory;

 private:
  static constexpr int64_t kMargin = 16;
  int64_t first_ = kMargin;
  std::optional<Array> array_;
};

bool same(const Values& left, const Values& right) {
  const auto same_part = [](double x, double y) { return x == y || (x != x && y != y); };
  return std::ranges::equal(left, right, [&](Value x, Value y) {
    return same_part(x.real(), y.real()) && same_part(x.imag(), y.imag());
  });
}

class Trial {
 public:
  /// With a `unit` that is no power of two, sums round, and so depend on their order.
  explicit Trial(const Case& c, double unit = 1)
      : a(c.dtype, {c.batch, c.summed, c.rows, c.depth}, c.a),
        b(c.dtype, {c.batch, c.summed, c.depth, c.columns}, c.b),
        case_(c),
        out_(c.dtype, {c.batch, 1, c.rows, c.columns}, c.out) {
    std::mt19937 random(c.rows * 31 + c.depth * 7 + c.columns);
    a.fill(random, unit);
    b.fill(random, unit);
    if (c.beta != 0.0) out_.fill(random, unit);
    a.view.conjugate = c.conjugate_a;
    b.view.conjugate = c.conjugate_b;
  }

  /// All of out's memory.
  Values run() {
    a.store();
    b.store();
    Array& result = out_.store();
    solve(product_of(case_, a.view, b.view, out_.view));
    return result.get();
  }

  Values oracle() {
    const Case& c = case_;
    Strided expected(c.dtype, out_.view.shape, c.out);
    for (int64_t i = 0; i < c.batch * c.rows * c.columns; ++i) {
      const int64_t matrix = i / c.columns / c.rows;
      const int64_t row = i / c.columns % c.rows;
      const int64_t column = i % c.columns;
      Value value = times(c.alpha, sum_at(matrix, row, column));
      if (c.beta != 0.0) value += times(c.beta, out_.at(matrix, 0, row, column));
      expected.at(matrix, 0, row, column) = value;
    }
    return expected.store().get();
  }

  Strided a;
  Strided b;

 private:
  [[nodiscard]] Value times(Value x, Value y) const {
    return kind_of(case_.dtype) == Kind::complex ? x * y : x.real() * y.real();
  }

  Value sum_at(int64_t matrix, int64_t row, int64_t column) {
    Value sum = 0;
    for (int64_t term = 0; term < case_.summed; ++term) {
      for (int64_t k = 0; k < case_.depth; ++k) {
        const Value x = a.at(matrix, term, row, k);
        const Value y = b.at(matrix, term, k, column);
        sum += times(case_.conjugate_a ? std::conj(x) : x, case_.conjugate_b ? std::conj(y) : y);
      }
    }
    return sum;
  }

  Case case_;
  Strided out_;
};

void check(const Case& c) {
  Trial trial(c);
  EXPECT_TRUE(same(trial.run(), trial.oracle())) << name_of(c);
}

/// Several blocks along each dimension that a kernel cuts, the last of them short.
const std::vector<Case> kManyBlocks{
    {.rows = 3, .depth = 5, .columns = 3, .batch = 2500},
    {.rows = 2, .depth = 8, .columns = 11, .batch = 5003},
    {.rows = 2, .depth = 1100, .columns = 1001},
    {.rows = 4, .depth = 3, .columns = 5, .batch = 2, .summed = 3001},
    {.rows = 3001, .depth = 13, .columns = 17},
    {.rows = 301, .depth = 1, .columns = 270},
    {.rows = 9, .depth = 2, .columns = 8300},
    {.rows = 1, .depth = 100003, .columns = 1},
    {.rows = 1, .depth = 517, .columns = 301},
    {.rows = 301, .depth = 517, .columns = 3},
    {.rows = 7, .depth = 2100, .columns = 37},
    {.rows = 1, .depth = 150, .columns = 1, .batch = 300},
    {.rows = 17, .depth = 130, .columns = 67, .batch = 3, .summed = 2},
    {.rows = 530, .depth = 41, .columns = 203},
    {.rows = 9, .depth = 12, .columns = 2100},
    {.rows = 11, .depth = 8300, .columns = 13},
};

class ThreadCount {
 public:
  explicit ThreadCount(int count) { set_num_threads(count); }
  ~ThreadCount() { set_num_threads(before_); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;

 private:
  int before_ = get_num_threads();
};

TEST(MatmulCpu, BlasUsesTheWidestVectorsThatWeDo) {
  if (!HWY_ARCH_X86 || (hwy::SupportedTargets() & HWY_AVX2) == 0) GTEST_SKIP() << "needs AVX2";
  const std::string text = cpu::matmul::blas_configuration();
  if (text.find("DYNAMIC_ARCH") == text.npos) GTEST_SKIP() << "one set of kernels: " << text;
  EXPECT_NE(text.find(simd_target() == "AVX2" ? "Haswell" : "SkylakeX"), text.npos) << text;
}

TEST(MatmulCpu, EveryEdgeOfAVectorAndOfARowGroup) {
  std::mt19937 random(2);
  for (const int64_t rows : {1, 2, 3, 4, 5, 8, 9, 13, 17, 33}) {
    for (int64_t length = 1; length <= 150; length += length < 70 ? 1 : 7) {
      check(varied({.rows = rows, .depth = 3, .columns = length, .batch = 2}, random));
      check(varied({.rows = rows, .depth = length, .columns = 1 + length % 6}, random));
    }
  }
}

TEST(MatmulCpu, EveryShapeOfANarrowMatrix) {
  std::mt19937 random(4);
  for (int64_t rows = 1; rows <= 17; ++rows) {
    for (int64_t columns = 1; columns <= 33; ++columns) {
      Case c{.rows = rows, .depth = 1 + (rows + columns) % 5, .columns = columns, .batch = 3};
      for (const DType dtype : {DType::f32, DType::f64}) {
        c.dtype = dtype;
        c.a = static_cast<Layout>(random() % 7);
        c.b = c.out = random() % 2 == 0 ? Layout::rows : Layout::padded;
        c.alpha = random() % 2 == 0 ? 1 : -0.5;
        check(c);
      }
    }
  }
}

TEST(MatmulCpu, EveryEdgeOfABlock) {
  std::mt19937 random(3);
  for (const Case& c : kManyBlocks) {
    check(c);
    for (int i = 0; i < 12; ++i) check(varied(c, random));
  }
}

TEST(MatmulCpu, AnEmptySumLeavesBetaTimesOut) {
  std::mt19937 random(4);
  for (int i = 0; i < 30; ++i) {
    Case c = varied({.rows = 1 + i * 9, .depth = 0, .columns = 50, .batch = 2}, random);
    const Values expected = Trial(c).oracle();
    c.alpha = kInfinity;
    EXPECT_TRUE(same(Trial(c).run(), expected)) << name_of(c);
  }
}

TEST(MatmulCpu, NanAndInfinityReachTheirOwnRowAndColumn) {
  for (const Case& c : kManyBlocks) {
    Trial trial(c);
    trial.a.at(0, 0, c.rows - 1, c.depth - 1) = kInfinity;
    trial.b.at(c.batch - 1, 0, 0, 0) = kNan;
    EXPECT_TRUE(same(trial.run(), trial.oracle())) << name_of(c);
  }
}

TEST(MatmulCpu, AnAlphaOfZeroReadsNeitherFactor) {
  for (Case c : kManyBlocks) {
    c.alpha = 0;
    Trial trial(c);
    const Values expected = trial.oracle();
    trial.a.at(0, 0, c.rows - 1, c.depth - 1) = kInfinity;
    trial.b.at(c.batch - 1, 0, 0, 0) = kNan;
    EXPECT_TRUE(same(trial.run(), expected)) << name_of(c);
  }
}

TEST(MatmulCpu, StridesPast32Bits) {
  constexpr int64_t kPitch = (int64_t{1} << 31) + 5;
  constexpr int64_t kSide = 9;
  constexpr std::size_t kBytes = kSide * kPitch * sizeof(float);
  void* sparse = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (sparse == MAP_FAILED) GTEST_SKIP() << "needs 77 GB of addresses";
  for (const int64_t depth : {7, 1000}) {
    View a(sparse, DType::f32, {kSide, depth});
    a.strides[0] = kPitch;
    View out(static_cast<float*>(sparse) + depth, DType::f32, {kSide, kSide});
    out.strides[0] = kPitch;
    for (int64_t row = 0; row < kSide; ++row) {
      std::fill_n(static_cast<float*>(a.data) + row * kPitch, depth, row + 1);
      std::fill_n(static_cast<float*>(out.data) + row * kPitch, kSide, kNan);
    }
    View transposed = a;
    std::swap(transposed.shape[0], transposed.shape[1]);
    std::swap(transposed.strides[0], transposed.strides[1]);
    const Product product = make_product(a, transposed, out, {});
    EXPECT_EQ(cpu_plan(product).route, depth == 7 ? "simd" : "blas");
    solve(product);
    for (int64_t i = 0; i < kSide * kSide; ++i) {
      EXPECT_EQ(static_cast<float*>(out.data)[i / kSide * kPitch + i % kSide],
                (i / kSide + 1) * (i % kSide + 1) * depth);
    }
  }
  munmap(sparse, kBytes);
}

TEST(MatmulCpu, TheThreadCountChangesNoBit) {
  std::mt19937 random(5);
  for (const Case& sizes : kManyBlocks) {
    for (const Case& c : {sizes, varied(sizes, random)}) {
      Trial trial(c, 0.37);
      const auto with_threads = [&](int count) {
        const ThreadCount threads(count);
        return trial.run();
      };
      EXPECT_TRUE(same(with_threads(1), with_threads(3))) << name_of(c);
    }
  }
}

// Large enough that OpenBLAS takes one of its buffers, under its lock.
const Case kBufferedBlas{.rows = 40, .depth = 100, .columns = 60, .dtype = DType::c64};

TEST(MatmulCpu, MoreCallersAtOnceThanBlasHasBuffers) {
  const ThreadCount one(1);
  const Values expected = Trial(kBufferedBlas).oracle();
  std::vector<std::jthread> callers(200);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&] { EXPECT_TRUE(same(Trial(kBufferedBlas).run(), expected)); });
  }
}

TEST(MatmulCpu, AChildForkedDuringAnotherThreadsCallCanMultiply) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "AddressSanitizer's malloc can stay locked in the child of a busy process";
#endif
  Trial trial(kBufferedBlas);
  const Values expected = trial.oracle();
  const std::jthread busy([](const std::stop_token& stop) {
    for (Trial own(kBufferedBlas); !stop.stop_requested();) own.run();
  });
  for (int i = 0; i < 20; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);  // so that a deadlock fails
      _exit(same(trial.run(), expected) ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace warpfuse::testing::cpu_products
