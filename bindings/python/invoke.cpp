#include "python/invoke.hpp"

#include <nanobind/stl/string_view.h>

#include <new>
#include <vector>

#include "matmul/operators.hpp"
#include "python/gil.hpp"
#include "python/huge_pages.hpp"
#include "python/options.hpp"

namespace warpfuse::python {
namespace {

/// Makes arrays on the device of a call's first input. As an Allocator it keeps the scratch arrays
/// until the call returns; the framework then recycles them in stream order, like its own.
class ArrayMaker final : public Allocator {
 public:
  ArrayMaker(const Framework& framework, nb::handle like, const Checks& checks)
      : framework_(framework), like_(like), checks_(checks) {}

  [[nodiscard]] std::pair<nb::object, View> make(const ResultSpec& spec) const {
    nb::object array = framework_.empty(like_, spec.dtype, spec.shape);
    const View view = framework_.view(array, {checks_, spec.name}).value();
    return {std::move(array), view};
  }

  void* allocate(std::size_t bytes) override {
    const WithGil gil;
    auto [array, view] = make({"scratch", DType::u8, {static_cast<std::int64_t>(bytes)}});
    scratch_.push_back(std::move(array));
    return view.data;
  }

  void release(void* /*memory*/) noexcept override {}

 private:
  const Framework& framework_;
  nb::handle like_;
  const Checks& checks_;
  std::vector<nb::object> scratch_;
};

bool is_absent(nb::handle input, const InputSpec& spec) {
  return input.is_none() && spec.role == InputSpec::Role::optional;
}

Call call_with_options(const Operator& op, std::size_t inputs, const nb::tuple& options,
                       const Checks& checks) {
  if (inputs != op.inputs.size() || options.size() != op.options.size()) {
    checks.fail<TypeError>("expected ", op.inputs.size(), " inputs and ", op.options.size(),
                           " options");
  }
  Call call;
  for (std::size_t i = 0; i < op.options.size(); ++i) {
    call.options.push_back(parse_option(options[i], op, op.options[i], checks));
  }
  return call;
}

}  // namespace

nb::object invoke(const Operator& op, const Framework& framework, const nb::tuple& inputs,
                  const nb::tuple& options, nb::handle out) {
  const Checks checks(op.public_name);
  Call call = call_with_options(op, inputs.size(), options, checks);
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    const bool absent = is_absent(inputs[i], op.inputs[i]);
    call.inputs.push_back(absent ? std::nullopt
                                 : framework.view(inputs[i], {checks, op.inputs[i].name}));
    if (!absent && !call.inputs.back()) return nb::not_implemented();
  }
  call.out_given = !out.is_none();
  call.needs_scratch_bound = false;

  ArrayMaker maker(framework, inputs[0], checks);
  std::array<nb::object, kMaxResults> results;
  if (!out.is_none()) {
    const std::optional<View> view = framework.view(out, {checks, "out"});
    if (!view) return nb::not_implemented();
    const int count = op.more_results ? op.describe(call).results.size() : op.result_count;
    if (count != 1)
      checks.fail<TypeError>("out is given, but the call has ", count, " results; expected one");
    call.results.push_back(*view);
  } else if (op.result_count > 0) {
    for (const Description description = op.describe(call);
         const ResultSpec& spec : description.results) {
      auto [array, view] = maker.make(spec);
      results[call.results.size()] = std::move(array);
      call.results.push_back(view);
    }
  }

  const Device device = call.input(0).device;
  // CPU scratch comes from the heap: it has no stream to respect, and a trip into Python is slow.
  const bool lends_scratch = device.is_cuda() || !framework.scratch_on_heap();
  const Context context{.device = device,
                        .stream = framework.current_stream(device),
                        .allocator = lends_scratch ? &maker : nullptr};
  try {
    const WithoutGil no_gil;
    if (out.is_none()) {
      for (const View& result : call.results) map_in_huge_pages(result, framework.huge_pages());
    }
    op.run(context, call);
  } catch (const std::bad_alloc&) {
    framework.raise_out_of_memory(op.public_name);
  }

  if (!out.is_none()) return nb::borrow(out);
  if (op.result_count <= 1 && !op.more_results)
    return op.result_count == 1 ? results[0] : nb::none();
  nb::list several;
  for (int i = 0; i < call.results.size(); ++i) several.append(results[i]);
  return nb::tuple(several);
}

void check_option_types(const Operator& op, const nb::tuple& options) {
  call_with_options(op, op.inputs.size(), options, Checks(op.public_name));
}

nb::tuple describe(const Operator& op, const nb::tuple& inputs, const nb::tuple& options,
                   bool out_given) {
  const Checks checks(op.public_name);
  Call call = call_with_options(op, inputs.size(), options, checks);
  call.out_given = out_given;
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    const Argument argument{checks, op.inputs[i].name};
    call.inputs.push_back(std::nullopt);
    if (is_absent(inputs[i], op.inputs[i])) continue;
    call.inputs.back() =
        View(nullptr, to_dtype(inputs[i][0], argument), to_shape(inputs[i][1], argument));
  }
  const Description description = op.describe(call);
  nb::list results;
  for (const ResultSpec& spec : description.results) {
    results.append(nb::make_tuple(name_of(spec.dtype), to_tuple(spec.shape)));
  }
  return nb::make_tuple(results, description.scratch_bytes);
}

nb::tuple plan_matmul(const View& a, const View& b, const View* out, const nb::tuple& options) {
  Call call = call_with_options(find_operator("matmul"), 2, options, Checks("matmul_plan"));
  call.inputs = {a, b};
  if (out != nullptr) call.results.push_back(*out);
  const MatmulPlan plan = matmul_family::plan_of(call);
  return nb::make_tuple(plan.route, plan.packs_a, plan.packs_b, plan.packs_out, plan.splits,
                        plan.scratch_bytes);
}

}  // namespace warpfuse::python
