#include "sparse/batch.hpp"

namespace warpfuse::sparse_family {

Shape batch_shape(const Checks& checks, std::initializer_list<Batched> arrays) {
  const Shape batch = broadcast_batch(checks, arrays);
  checks.countable("the batch", batch);
  return batch;
}

Loop batch_loop(const Shape& batch, std::initializer_list<Batched> arrays) {
  Loop loop;
  for (int following = 0; following < batch.size(); ++following) {
    Dim dim{batch[batch.size() - 1 - following], {}};
    int slot = 0;
    for (const Batched& array : arrays) dim.strides[slot++] = array.stride(following);
    loop.push_back(dim);
  }
  return loop;
}

Shape with_axes(const Checks& checks, const Shape& batch, std::initializer_list<std::int64_t> own) {
  if (batch.size() + own.size() > kMaxRank) {
    checks.fail("the result would have ", batch.size() + own.size(), " dimensions; the limit is ",
                kMaxRank);
  }
  Shape shape = batch;
  for (const std::int64_t size : own) shape.push_back(size);
  checks.countable("the result", shape);
  return shape;
}

void check_work(const Checks& checks, const Shape& batch, std::int64_t entries,
                std::int64_t width) {
  checks.countable("the work, as (matrices, entries, columns),",
                   {element_count(batch), entries, width});
}

}  // namespace warpfuse::sparse_family
