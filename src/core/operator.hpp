// An operator as the bindings see it: by name, over lists of arrays and options.
//
// Each family lists its operators once in this form. The Python module and the XLA handler are
// written against it, so neither changes when an operator is added.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "warpfuse/arguments.hpp"
#include "warpfuse/context.hpp"
#include "warpfuse/description.hpp"

namespace warpfuse {

inline constexpr int kMaxInputs = 17;
inline constexpr int kMaxOptions = 8;

struct InputSpec {
  enum class Role : std::uint8_t { required, optional, updated };

  std::string_view name;
  Role role = Role::required;
};

/// In the order of OptionValue's alternatives.
enum class OptionType : std::uint8_t {
  flag,
  integer,
  real,
  optional_real,
  scalar,
  axis,
  axes,
  dtype,
  shape,
  text
};

using OptionValue = std::variant<bool, std::int64_t, double, std::optional<double>, Scalar,
                                 std::optional<std::int64_t>, Axes, std::optional<DType>,
                                 std::optional<Shape>, std::string_view>;

struct OptionSpec {
  std::string_view name;
  OptionType type;
};

/// The arguments of one call, in the order that its Operator declares them.
struct Call {
  InlineVector<std::optional<View>, kMaxInputs> inputs;
  InlineVector<OptionValue, kMaxOptions> options;
  InlineVector<View, kMaxResults> results;
  /// The result is an array of the caller's, so it has values that the operator may read.
  bool out_given = false;
  /// If not, `describe` may leave out a bound on scratch that is slow to find.
  bool needs_scratch_bound = true;

  [[nodiscard]] const View& input(int i) const { return *inputs[i]; }
  [[nodiscard]] std::optional<View> optional_result(int i) const {
    return i < results.size() ? std::optional(results[i]) : std::nullopt;
  }

  template <OptionType Type>
  [[nodiscard]] const auto& option(int i) const {
    return std::get<static_cast<std::size_t>(Type)>(options[i]);
  }
};

struct Operator {
  std::string_view name;
  std::vector<InputSpec> inputs;
  std::vector<OptionSpec> options;
  int result_count;
  Description (*describe)(const Call&);
  void (*run)(const Context&, const Call&);
  /// The options may ask for results beyond `result_count`. Python then always gets a tuple.
  bool more_results = false;
  /// What errors call it, which differs if users reach it through another operator's function.
  std::string_view public_name = name;
};

/// Throws ValueError for an unknown name.
const Operator& find_operator(std::string_view name);

}  // namespace warpfuse
