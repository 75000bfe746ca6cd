#include "sparse/survey.hpp"

#include "core/dispatch.hpp"
#include "core/scratch.hpp"
#include "sparse/arguments.hpp"
#include "sparse/faults.hpp"
#include "sparse/lowering.hpp"

namespace warpfuse {
namespace {

using namespace sparse_family;

constexpr std::int64_t kFindingsWords = sizeof(Findings) / sizeof(std::int32_t);

Inspection inspection_of(const Pattern& pattern, bool padded, void* findings) {
  return {entries_of(pattern), padded, static_cast<Findings*>(present(findings))};
}

}  // namespace

Description sparse_family::describe_inspect(const Pattern& pattern, const std::optional<View>& data,
                                            bool padded) {
  const Checks checks = constructor_checks(pattern.format);
  check_single_pattern(checks, pattern);
  if (data) check_data(checks, pattern, *data);
  return {{{"findings", DType::i32, {kFindingsWords}}},
          scratch_bound(inspection_of(pattern, padded, nullptr))};
}

void sparse_family::inspect(const Context& context, const Pattern& pattern,
                            const std::optional<View>& data, bool padded, const View& findings) {
  const Checks checks = constructor_checks(pattern.format);
  checks.arrays(context, {rows_of(pattern), columns_of(pattern), {"data", pointer_to(data)}},
                describe_inspect(pattern, data, padded), {&findings});
  check_words(checks, {"findings", &findings}, kFindingsWords, alignof(Findings));
  dispatch(context, inspection_of(pattern, padded, findings.data));
}

Description sparse::describe::survey(const Pattern& pattern) {
  return {{},
          workspace_bytes(sizeof(Findings)) + describe_inspect(pattern, {}, false).scratch_bytes};
}

sparse::Survey sparse::survey(const Context& context, const Pattern& pattern) {
  constructor_checks(pattern.format)
      .arrays(context, {rows_of(pattern), columns_of(pattern)}, describe::survey(pattern), {});
  Findings findings;
  if (context.device.is_cuda()) {
    const Scratch on_device(context, sizeof(Findings));
    dispatch(context, inspection_of(pattern, false, on_device.as()));
    cuda::read_back(context, &findings, on_device.as(), sizeof(Findings));
  } else {
    dispatch(context, inspection_of(pattern, false, &findings));
  }
  return survey_from(findings, pattern);
}

}  // namespace warpfuse
