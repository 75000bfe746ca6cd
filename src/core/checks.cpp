#include "core/checks.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <string>

#include "core/overlap.hpp"
#include "core/promotion.hpp"

namespace warpfuse {
namespace {

/// Leaves room to turn any count into bytes, and to pad it, without overflow.
constexpr int kMaxElementsLog2 = 56;

}  // namespace

std::string Checks::one_of(const std::vector<std::string>& words) {
  std::string text;
  std::size_t left = words.size();
  for (const std::string& word : words) {
    text += word;
    --left;
    if (left > 0) text += left == 1 ? " or " : ", ";
  }
  return text;
}

void Checks::dtype(std::string_view name, DType given, std::initializer_list<DType> allowed) const {
  if (std::find(allowed.begin(), allowed.end(), given) != allowed.end()) return;
  std::vector<std::string> names;
  for (const DType dtype : allowed) names.emplace_back(name_of(dtype));
  fail<TypeError>(name, " has dtype ", given, "; expected ", one_of(names));
}

void Checks::geometry(Named argument) const {
  const View& view = *argument.view;
  if (view.strides.size() != view.rank()) {
    fail(argument.name, " has shape ", view.shape, " but strides ", view.strides,
         "; expected one stride for each axis");
  }
  if (view.negated && kind_of(view.dtype) < Kind::real) {
    fail<TypeError>(argument.name, " is a lazily negated view of ", view.dtype,
                    "; only real and complex views may be");
  }
  countable(argument.name, view.shape);
}

void Checks::input(Named argument, std::initializer_list<DType> allowed) const {
  if (argument.view == nullptr) return;
  geometry(argument);
  dtype(argument.name, argument.view->dtype, allowed);
}

void Checks::matches(const View& view, const ResultSpec& spec) const {
  input({spec.name, &view}, {spec.dtype});
  if (view.shape != spec.shape)
    fail(spec.name, " has shape ", view.shape, "; expected ", spec.shape);
}

View Checks::result_or_default(const std::optional<View>& given, const ResultSpec& spec) const {
  if (!given) return unallocated(spec);
  matches(*given, spec);
  return *given;
}

void Checks::countable(std::string_view name, const Shape& shape) const {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) fail(name, " has shape ", shape, "; sizes cannot be negative");
    if (__builtin_mul_overflow(count, std::max<std::int64_t>(size, 1), &count) ||
        count > std::int64_t{1} << kMaxElementsLog2) {
      fail(name, " has shape ", shape, "; the limit is 2^", kMaxElementsLog2, " elements");
    }
  }
}

DType Checks::arithmetic(Arguments inputs) const {
  DType promoted = inputs.begin()->view->dtype;
  for (const Named& argument : inputs) {
    input(argument, kArithmeticDTypes);
    if (argument.view != nullptr) promoted = promote(promoted, argument.view->dtype);
  }
  return promoted;
}

Shape Checks::broadcast(Arguments inputs) const {
  Shape reversed;
  std::array<const Named*, kMaxRank> sized_by{};
  for (const Named& input : inputs) {
    if (input.view == nullptr) continue;
    const Shape& shape = input.view->shape;
    for (int back = 0; back < shape.size(); ++back) {
      if (back == reversed.size()) reversed.push_back(1);
      const std::int64_t size = shape[shape.size() - 1 - back];
      if (size == 1 || size == reversed[back]) continue;
      if (const Named* other = sized_by[back]) {
        fail(input.name, " has shape ", shape, ", which does not broadcast with ", other->name,
             "'s shape ", other->view->shape);
      }
      reversed[back] = size;
      sized_by[back] = &input;
    }
  }
  std::reverse(reversed.begin(), reversed.end());
  countable("the broadcast of the inputs", reversed);
  return reversed;
}

void Checks::broadcasts_to(Named argument, Named target) const {
  const Shape& shape = argument.view->shape;
  const Shape& whole = target.view->shape;
  if (shape.size() > whole.size() ||
      !std::equal(shape.begin(), shape.end(), whole.end() - shape.size(),
                  [](std::int64_t size, std::int64_t full) { return size == 1 || size == full; })) {
    fail(argument.name, " has shape ", shape, "; expected one that broadcasts to ", target.name,
         "'s shape ", whole);
  }
}

void Checks::mask(Named argument, Named target) const {
  geometry(argument);
  // Kernels test a mask of bytes against 0, which would keep float8's -0.
  if (kind_of(argument.view->dtype) == Kind::complex || argument.view->dtype == DType::f8e4m3) {
    fail<TypeError>(argument.name, " has dtype ", argument.view->dtype,
                    "; expected bool, an integer or a real float of 16 bits or more");
  }
  broadcasts_to(argument, target);
}

void Checks::finite(std::string_view name, double value, DType dtype) const {
  const double largest =
      dtype == DType::f32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
  if (!(std::abs(value) <= largest)) {
    fail(name, " is ", value, "; expected a number that is finite in ", dtype);
  }
}

int Checks::axis(std::int64_t axis, int rank) const {
  const int axes = std::max(rank, 1);
  if (axis < -axes || axis >= axes) {
    fail<AxisError>("axis ", axis, " is out of range for ", rank, " dimensions; expected ", -axes,
                    " to ", axes - 1);
  }
  return static_cast<int>(axis < 0 ? axis + axes : axis);
}

AxisSet Checks::axes(const Axes& axes, int rank) const {
  AxisSet set;
  if (axes.is_all()) return set.set();
  for (const std::int64_t given : axes.list()) {
    const int index = axis(given, rank);
    if (set[index]) fail("axis ", axes.list(), " repeats axis ", index, "; expected each once");
    set[index] = true;
  }
  return set;
}

void Checks::arrays(const Context& context, Arguments inputs, const Description& description,
                    std::initializer_list<const View*> results, InPlace in_place) const {
  for (const Named& input : inputs) accessible(context, input);
  for (int i = 0; i < description.results.size(); ++i) {
    const ResultSpec& spec = description.results[i];
    const View& result = *results.begin()[i];
    if (context.narrow_results) {
      matches(result, {spec.name, narrow_dtype(spec.dtype), spec.shape});
    } else {
      matches(result, spec);
    }
    accessible(context, {spec.name, &result});
    writable({spec.name, &result}, inputs, in_place);
    for (int earlier = 0; earlier < i; ++earlier) {
      if (overlaps(result, *results.begin()[earlier])) {
        fail(spec.name, " overlaps ", description.results[earlier].name,
             "; expected separate memory");
      }
    }
  }
}

void Checks::updated(const Context& context, Arguments inputs, Named target,
                     InPlace in_place) const {
  accessible(context, target);
  for (const Named& input : inputs) accessible(context, input);
  writable(target, inputs, in_place);
}

void Checks::indexable(Named result, std::int64_t extent) const {
  if (result.view->dtype == DType::i32 && extent > std::numeric_limits<std::int32_t>::max()) {
    fail(result.name, " is int32, too narrow for ", extent, " elements; enable 64-bit results");
  }
}

void Checks::accessible(const Context& context, Named argument) const {
  if (argument.view == nullptr) return;
  const View& view = *argument.view;
  if (view.device != context.device) {
    fail(argument.name, " is on device ", view.device, "; expected ", context.device);
  }
  if (view.size() == 0) return;
  if (view.data == nullptr) fail(argument.name, " has shape ", view.shape, " but no data");
  const int alignment = required_alignment(view.dtype, view.device);
  if (reinterpret_cast<std::uintptr_t>(view.data) % alignment != 0) {
    fail(argument.name, " starts at ", view.data, "; ", view.dtype, " on ", view.device,
         " must be aligned to ", alignment, " bytes");
  }
}

void Checks::writable(Named target, Arguments inputs, InPlace in_place) const {
  const View& view = *target.view;
  if (view.read_only) fail(target.name, " is read-only; expected a writable array");
  if (overlaps_itself(view)) {
    fail(target.name, " overlaps itself (shape ", view.shape, ", strides ", view.strides,
         "); expected a separate place for each element");
  }
  for (const Named& input : inputs) {
    if (input.view == nullptr || !overlaps(*input.view, view)) continue;
    if (in_place == InPlace::allowed && same_elements(*input.view, view)) continue;
    fail(target.name, " overlaps ", input.name, "; expected separate memory",
         in_place == InPlace::allowed ? " or exactly the same elements" : "");
  }
}

int required_alignment(DType dtype, Device device) {
  // The GPU reads a complex number in one access; C++ aligns it like its parts.
  return itemsize(device.is_cuda() ? dtype : real_dtype(dtype));
}

bool checks_device_values() {
  const char* setting = std::getenv("WARPFUSE_CHECK");
  return setting != nullptr && *setting != '\0' && std::string_view(setting) != "0";
}

}  // namespace warpfuse
