// A thread reads its batch of every input, and only then writes. So a result may
// replace an input.
#include "core/dispatch.hpp"
#include "cuda/thread_batches.cuh"
#include "vector/cuda/batches.cuh"
#include "vector/cuda/turned.cuh"
#include "vector/problems.hpp"

namespace warpfuse::cuda {
namespace {

using vector::Elementwise;
using Operation = Elementwise::Kind;

template <class T, int Rank>
struct MapParams {
  Operand operands[4];
  T constant;
  ThreadBatches<Rank> batches;
};

template <class T, Operation kOperation, class Access, class Cursors>
__device__ __forceinline__ void map_batch(const Cursors& cursor, T constant) {
  constexpr int kSize = kBatchOf<Access, T>.size();
  T x[kSize];
  Access::read(cursor(Elementwise::kX), x, T{});

  if constexpr (kOperation == Operation::squared_norm) {
    Real<T> norms[kSize];
#pragma unroll
    for (int i = 0; i < kSize; ++i) norms[i] = squared_magnitude(x[i]);
    Access::Part::write(cursor(Elementwise::kOut), norms);
  } else {
    if constexpr (kOperation == Operation::sign) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) x[i] = sign_of(x[i]);
    } else if constexpr (kOperation != Operation::copy) {
      T y[kSize];
      Access::read(cursor(Elementwise::kY), y, T{});
      if constexpr (kOperation == Operation::product) {
#pragma unroll
        for (int i = 0; i < kSize; ++i) x[i] = x[i] * y[i];
      } else {
        // A packed kernel is chosen only if the factor is the same all along a run.
        constexpr int kFactors = Access::kWidth == 1 ? kSize : 1;
        const Cursor at = cursor(Elementwise::kFactor);
        T factors[kFactors];
#pragma unroll
        for (int i = 0; i < kFactors; ++i) factors[i] = constant;
        if (at.operand.data != nullptr) Strided::read(at, factors, T{});
#pragma unroll
        for (int i = 0; i < kSize; ++i) x[i] = x[i] + factors[i % kFactors] * y[i];
      }
    }
    Access::write(cursor(Elementwise::kOut), x);
  }
}

template <class T, Operation kOperation, class Access>
__launch_bounds__(kBlock, 3)
__global__ void map_elements(const __grid_constant__ MapParams<T, Access::kRank> p) {
  const auto mine = p.batches.mine(kBatchOf<Access, T>);
  await_predecessor();
  if (mine.share.remaining <= 0) return;

  const auto cursor = [&](int slot) {
    return Cursor{p.operands[slot], mine.offsets[slot], p.batches.strides()[slot], mine.share};
  };
  map_batch<T, kOperation, Access>(cursor, p.constant);
}

template <class T, Operation kOperation, class Access>
void launch_map(const Context& context, const Elementwise& problem) {
  const MapParams<T, Access::kRank> params{{problem.out, problem.x, problem.y, problem.factor},
                                           scalar_as<T>(problem.constant),
                                           {problem.loop, kBatchOf<Access, T>}};
  const Launcher launch(context);
  launch(map_elements<T, kOperation, Access>, params.batches.grid(), params);
}

template <class T>
struct TurnedMapParams {
  Operand operands[4];
  T constant;
  TurnedTiles<T> tiles;
};

template <class T, Operation kOperation>
__launch_bounds__(kBlock, 4)
__global__ void map_turned(const __grid_constant__ TurnedMapParams<T> p) {
  const auto tile = p.tiles.mine();
  await_predecessor();
  const auto cursor = [&](int slot) { return p.tiles.cursor(tile, p.operands[slot], slot); };
  map_batch<T, kOperation, Turned>(cursor, p.constant);
}

template <class T, Operation kOperation>
void map_unpacked(const Context& context, const Elementwise& problem) {
  const std::optional<TurnedMap> plan = plan_turned(problem);
  if (!plan) return launch_map<T, kOperation, Strided>(context, problem);
  const TurnedMapParams<T> params{{problem.out, problem.x, problem.y, problem.factor},
                                  scalar_as<T>(problem.constant),
                                  TurnedTiles<T>(*plan)};
  const Launcher launch(context);
  launch(map_turned<T, kOperation>, {params.tiles.count()}, params);
}

template <class T, Operation kOperation>
void map(const Context& context, const Elementwise& problem) {
  if (!packs(problem)) return map_unpacked<T, kOperation>(context, problem);
  visit_stored(problem.x.dtype, [&]<class Stored>(Tag<Stored>) {
    if constexpr (has_packed_kernel(kDTypeOf<Stored>, kDTypeOf<T>, /*sums=*/false)) {
      launch_map<T, kOperation, PackedAs<Stored>>(context, problem);
    }
  });
}

}  // namespace

template <>
void solve(const Context& context, const Elementwise& problem) {
  visit_computed(problem.compute, [&]<class T>(Tag<T>) {
    switch (problem.kind) {
      case Operation::copy:
        return launch_map<T, Operation::copy, Strided>(context, problem);
      case Operation::sign:
        return launch_map<T, Operation::sign, Strided>(context, problem);
      case Operation::squared_norm:
        return map<T, Operation::squared_norm>(context, problem);
      case Operation::product:
        return map<T, Operation::product>(context, problem);
      case Operation::multiply_add:
        return map<T, Operation::multiply_add>(context, problem);
    }
  });
}

}  // namespace warpfuse::cuda
