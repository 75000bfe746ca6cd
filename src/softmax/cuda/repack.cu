#include "softmax/cuda/repack.hpp"

#include "core/indexer.hpp"
#include "cuda/launch.cuh"
#include "softmax/cuda/raw_bits.cuh"
#include "softmax/problems.hpp"

namespace warpfuse::cuda {
namespace {

/// Below this many elements of x, one more launch costs more than the strided kernel loses.
constexpr std::int64_t kLeastWorthALaunch = 1 << 19;

struct RepackParams {
  void* to;
  const void* from;
  int bytes;
  /// If not 0, the elements are a mask's, and become bytes.
  std::uint64_t significant;
  std::uint64_t flip;
  std::int64_t count;
  Indexer<> source;
};

__launch_bounds__(kBlock)
__global__ void repack(const __grid_constant__ RepackParams p) {
  const std::int64_t i = global_thread();
  await_predecessor();
  if (i >= p.count) return;
  const std::uint64_t bits = load_bits(p.from, p.source(i)[0], p.bytes);
  if (p.significant != 0) {
    static_cast<bool*>(p.to)[i] = (bits & p.significant) != 0;
  } else {
    visit_unsigned(p.bytes, [&]<class T>(Tag<T>) {
      static_cast<T*>(p.to)[i] = static_cast<T>(bits ^ p.flip);
    });
  }
}

}  // namespace

void Repacked::replace(const Context& context, Role role, Operand& operand, int slot, Dim& axis,
                       std::initializer_list<Loop*> rows) {
  if (axis.strides[slot] == 0) return;
  InlineVector<Dim*, kMaxLoopRank> stepped{&axis};
  std::int64_t elements = axis.size;
  for (Loop* loop : rows) {
    elements *= iteration_count(*loop);
    for (Dim& dim : *loop) {
      if (dim.strides[slot] != 0) stepped.push_back(&dim);
    }
  }
  Loop source;
  for (const Dim* dim : stepped) source.push_back({dim->size, {dim->strides[slot]}});
  const std::int64_t count = iteration_count(source);
  if (elements < kLeastWorthALaunch || count > elements / softmax_family::kLeastReuseToCopy) return;

  const int bytes = itemsize(operand.dtype);
  const DType dtype = role == Role::mask ? DType::boolean : operand.dtype;
  copy_.emplace(context, count * itemsize(dtype));
  const RepackParams params{copy_->as(),
                            operand.data,
                            bytes,
                            role == Role::mask ? significant_bits(operand.dtype) : 0,
                            SignFlip(operand, Operand{})(std::uint64_t{0}),
                            count,
                            Indexer<>(source)};
  const Launcher launch(context);
  launch(repack, {ceil_div(count, kBlock)}, params);

  operand = {copy_->as(), dtype};
  assign_dense_strides(source, 0);
  for (int d = 0; d < source.size(); ++d) stepped[d]->strides[slot] = source[d].strides[0];
}

}  // namespace warpfuse::cuda
