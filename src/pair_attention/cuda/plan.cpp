#include "pair_attention/cuda/plan.hpp"

#include <cmath>
#include <utility>

#include "core/raw_element.hpp"
#include "pair_attention/cuda/exact.hpp"

namespace warpfuse::pair_attention {
namespace {

constexpr int kWord = 16;
constexpr int kElementBytes = 2;
constexpr int kWordElements = kWord / kElementBytes;

constexpr std::int64_t kMappedStrideLimit = std::int64_t{1} << 39;

/// Along a side, over all matrices. Items are counted in 32 bits.
constexpr std::int64_t kMostTiles = 1 << 29;

/// Records hold their terms divided by the scale, so it must leave them room either way.
constexpr double kScaleRange = 0x1p20;

/// Terms are prepared only if that takes no more than this, or no more than q and k do.
constexpr std::int64_t kAlwaysPreparedBytes = 16 << 20;
constexpr int kPreparedBytesPerChannel = 4;
/// Terms that this many matrices share may take more. On an H100, [4, 16, 2048, 64] with a whole
/// mask for each outer row takes 214 µs prepared, and 595 gathered.
constexpr int kWellShared = 4;
constexpr std::int64_t kWellSharedBytes = 128 << 20;

template <class Given, class F>
void for_each_term(Given& terms, const F& f) {
  f(terms.mask);
  for (auto& bias : terms.biases) f(bias);
}

bool has_rows_of_words(const Stack& stack, int columns, int word_bytes) {
  const auto whole = [&](std::int64_t count) {
    return count * itemsize(stack.elements.dtype) % word_bytes == 0;
  };
  return !stack.elements.negated && stack.column_stride == 1 && whole(columns) &&
         reinterpret_cast<std::uintptr_t>(stack.elements.data) % word_bytes == 0 &&
         whole(stack.row_stride) && std::ranges::all_of(stack.steps, whole);
}

/// The one bias of these terms, if the copy engine could bring its tiles as they are.
Stack streamable_bias(const Inputs& inputs, const Terms& terms) {
  const auto& [first, second] = terms.biases;
  const Stack& bias = first.given() ? first : second;
  const bool suits = !terms.mask.given() && first.given() != second.given() &&
                     bias.elements.dtype == inputs.dtype() && bias.column_stride != 0 &&
                     inputs.width <= kWidestStreaming;
  return suits ? bias : Stack{};
}

std::int64_t input_scratch(const Inputs& inputs, const Plan& plan) {
  return plan.key_records_bytes + plan.prepared_bytes + aligned_bias(inputs, plan).copy_bytes +
         aligned_factor(inputs, inputs.q, inputs.queries).copy_bytes +
         aligned_factor(inputs, inputs.k, inputs.keys).copy_bytes +
         aligned_factor(inputs, inputs.v, inputs.keys).copy_bytes;
}

}  // namespace

bool Terms::any() const {
  bool found = false;
  for_each_term(*this, [&](const Stack& term) { found = found || term.given(); });
  return found;
}

AxisBits Terms::axes() const {
  AxisBits axes = 0;
  for_each_term(*this, [&](const Stack& term) { axes |= axes_of(term); });
  return axes;
}

Terms Terms::transposed() const {
  Terms result = *this;
  for_each_term(result, [](Stack& term) { std::swap(term.row_stride, term.column_stride); });
  return result;
}

bool suits_tensor_cores(const Inputs& inputs) {
  const double size = std::abs(inputs.scale);
  return itemsize(inputs.dtype()) == kElementBytes && !is_tiny(inputs) && size <= kScaleRange &&
         size >= 1 / kScaleRange &&
         inputs.matrices() * ceil_div(std::max(inputs.queries, inputs.keys), kTile) <= kMostTiles;
}

Plan::Plan(const Inputs& inputs)
    : query_tiles(static_cast<int>(ceil_div(inputs.queries, kTile))),
      key_tiles(static_cast<int>(ceil_div(inputs.keys, kTile))) {
  const bool masks_pairs = inputs.mask.row_stride != 0;
  const DType mask_dtype = inputs.mask.elements.dtype;
  (masks_pairs ? pair_terms : key_terms) = {
      inputs.mask, {}, itemsize(mask_dtype), significant_bits(mask_dtype)};
  for (int i = 0; i < kMaxBiases; ++i) {
    // A record cannot keep a NaN from the entries that a mask of pairs hides.
    const bool of_pairs = masks_pairs || inputs.biases[i].row_stride != 0;
    (of_pairs ? pair_terms : key_terms).biases[i] = inputs.biases[i];
  }
  query_records_bytes = inputs.matrices() * query_tiles * kTileRecordsBytes;
  key_records_bytes = matrix_count(inputs.batch, key_terms.axes()) * key_tiles * kTileRecordsBytes;

  constexpr int kTileBytes = kTile * kTile * sizeof(float);
  const std::int64_t sharers = matrix_count(inputs.batch, ~pair_terms.axes());
  const std::int64_t room =
      std::max(sharers >= kWellShared ? kWellSharedBytes : kAlwaysPreparedBytes,
               inputs.matrices() * std::max(inputs.queries, inputs.keys) * inputs.width *
                   kPreparedBytesPerChannel);
  const std::int64_t tiles =
      matrix_count(inputs.batch, pair_terms.axes()) * query_tiles * key_tiles;
  const bool fits = tiles <= room / kTileBytes;
  if (!fits || sharers == 1) streamed = streamable_bias(inputs, pair_terms);
  source = !pair_terms.any()  ? PairSource::none
           : streamed.given() ? PairSource::streamed
           : fits             ? PairSource::prepared
                              : PairSource::gathered;
  prepared_bytes = source == PairSource::prepared ? tiles * kTileBytes : 0;
}

AlignedRows::AlignedRows(const Inputs& inputs, const Stack& stack, int rows, int columns,
                         bool spreads)
    : stack(stack) {
  const bool must_spread = spreads && stack.row_stride == 0 && rows > 1;
  if (!stack.given() || (!must_spread && has_rows_of_words(stack, columns, kWord))) return;
  const bool one_row = stack.row_stride == 0 && !must_spread;
  const std::int64_t row = round_up(columns, kWordElements);
  const std::int64_t size = one_row ? row : rows * row;
  this->stack =
      dense_stack({nullptr, inputs.dtype()}, inputs.batch, axes_of(stack), size, one_row ? 0 : row);
  copy_bytes = matrix_count(inputs.batch, axes_of(stack)) * size * kElementBytes;
}

bool is_in_words(const Stack& stack, int columns) {
  return !stack.given() ||
         (has_rows_of_words(stack, columns, kWord / 2) && std::in_range<int>(stack.row_stride));
}

bool is_mappable(const Stack& stack, int rows) {
  const auto in_range = [](std::int64_t stride) {
    return stride >= 0 && stride < kMappedStrideLimit;
  };
  return !stack.given() || ((stack.row_stride != 0 || rows == 1) && in_range(stack.row_stride) &&
                            std::ranges::all_of(stack.steps, in_range));
}

bool suits_warpgroups(const Inputs& inputs, const Plan& plan, cuda::DeviceTraits traits,
                      const SideStacks& queries, const SideStacks& keys) {
  const auto both = [&](const SideStacks& side) {
    return is_mappable(side.first, side.length) && is_mappable(side.second, side.length);
  };
  return traits.hopper && plan.source != PairSource::gathered &&
         inputs.batch.size() <= kMappedAxes && both(queries) && both(keys);
}

std::int64_t cuda_scratch(const Forward& problem) {
  return suits_tensor_cores(problem.inputs) ? input_scratch(problem.inputs, Plan(problem.inputs))
                                            : 0;
}

std::int64_t cuda_scratch(const Backward& problem) {
  const Inputs& inputs = problem.inputs;
  if (!suits_tensor_cores(inputs)) return round_up(exact_scratch(inputs), kWord);
  const Plan plan(inputs);
  return input_scratch(inputs, plan) + plan.query_records_bytes + plan.prepared_bytes +
         aligned_grad(problem).copy_bytes +
         aligned_factor(inputs, problem.out, inputs.queries).copy_bytes;
}

}  // namespace warpfuse::pair_attention
