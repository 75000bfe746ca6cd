// One custom call serves every operator.
//
//   attributes  `operator`, its name; `given`, a bit for each input that is present; `narrow`, for
//               JAX's 32-bit mode; and each option under its own name, absent where it is None
//   arguments   the inputs that are present
//   results     the operator's results, then the inputs it updates (aliased), then scratch
//
// Scratch is a result because a handler that allocates cannot join XLA's command buffers.
#include "xla/handler.hpp"

#include <xla/ffi/api/ffi.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <new>
#include <string_view>

#include "core/message.hpp"
#include "core/operator.hpp"

namespace warpfuse {
namespace {

namespace ffi = xla::ffi;

template <class T>
T expect(ffi::ErrorOr<T> found) {
  if (found.has_error())
    throw ValueError(message("malformed warpfuse call: ", found.error().message()));
  return *found;
}

DType to_dtype(ffi::DataType type) {
  switch (type) {
    case ffi::PRED:
      return DType::boolean;
    case ffi::U8:
      return DType::u8;
    case ffi::U16:
      return DType::u16;
    case ffi::U32:
      return DType::u32;
    case ffi::U64:
      return DType::u64;
    case ffi::S8:
      return DType::i8;
    case ffi::S16:
      return DType::i16;
    case ffi::S32:
      return DType::i32;
    case ffi::S64:
      return DType::i64;
    case ffi::F8E4M3FN:
      return DType::f8e4m3;
    case ffi::F16:
      return DType::f16;
    case ffi::BF16:
      return DType::bf16;
    case ffi::F32:
      return DType::f32;
    case ffi::F64:
      return DType::f64;
    case ffi::C64:
      return DType::c64;
    case ffi::C128:
      return DType::c128;
    default:
      throw TypeError(
          message("warpfuse does not support XLA's element type ", static_cast<int>(type)));
  }
}

View to_view(const ffi::AnyBuffer& buffer, Device device) {
  const auto sizes = buffer.dimensions();
  return {buffer.untyped_data(), to_dtype(buffer.element_type()), Shape(sizes.begin(), sizes.end()),
          device};
}

Scalar read_scalar(const ffi::Dictionary& attributes, std::string_view name) {
  if (const auto integer = attributes.get<std::int64_t>(name); integer.has_value()) return *integer;
  if (const auto real = attributes.get<double>(name); real.has_value()) return *real;
  const auto parts = expect(attributes.get<ffi::Span<const double>>(name));
  return std::complex<double>(parts[0], parts[1]);
}

Shape read_integers(const ffi::Dictionary& attributes, std::string_view name) {
  const auto integers = expect(attributes.get<ffi::Span<const std::int64_t>>(name));
  return {integers.begin(), integers.end()};
}

OptionValue read_option(const ffi::Dictionary& attributes, const OptionSpec& spec) {
  const bool given = attributes.contains(spec.name);
  switch (spec.type) {
    case OptionType::flag:
      return expect(attributes.get<bool>(spec.name));
    case OptionType::integer:
      return expect(attributes.get<std::int64_t>(spec.name));
    case OptionType::real:
      return expect(attributes.get<double>(spec.name));
    case OptionType::optional_real:
      return given ? std::optional(expect(attributes.get<double>(spec.name))) : std::nullopt;
    case OptionType::scalar:
      return read_scalar(attributes, spec.name);
    case OptionType::axis:
      return given ? std::optional(expect(attributes.get<std::int64_t>(spec.name))) : std::nullopt;
    case OptionType::axes:
      return given ? Axes(read_integers(attributes, spec.name)) : Axes::all();
    case OptionType::dtype:
      return given ? dtype_named(expect(attributes.get<std::string_view>(spec.name)))
                   : std::nullopt;
    case OptionType::shape:
      return given ? std::optional(read_integers(attributes, spec.name)) : std::nullopt;
    case OptionType::text:
      return expect(attributes.get<std::string_view>(spec.name));
  }
  return {};
}

void run(Device device, void* stream, ffi::RemainingArgs arguments, ffi::RemainingRets results,
         const ffi::Dictionary& attributes) {
  const Operator& op = find_operator(expect(attributes.get<std::string_view>("operator")));
  std::size_t next_argument = 0;
  std::size_t next_result = 0;
  const auto result = [&] {
    return to_view(*expect(results.get<ffi::AnyBuffer>(next_result++)), device);
  };

  Call call;
  for (const OptionSpec& spec : op.options) call.options.push_back(read_option(attributes, spec));
  const std::size_t updated =
      std::ranges::count(op.inputs, InputSpec::Role::updated, &InputSpec::role);
  while (next_result + updated + 1 < results.size()) call.results.push_back(result());
  const auto given = expect(attributes.get<std::uint64_t>("given"));
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    call.inputs.push_back(std::nullopt);
    if ((given >> i & 1U) == 0) continue;
    const View argument = to_view(expect(arguments.get<ffi::AnyBuffer>(next_argument++)), device);
    call.inputs.back() = op.inputs[i].role == InputSpec::Role::updated ? result() : argument;
  }

  const View scratch = result();
  Workspace workspace(scratch.data, scratch.size());
  op.run({device, stream, &workspace, expect(attributes.get<bool>("narrow"))}, call);
}

ffi::Error handle(Device device, void* stream, ffi::RemainingArgs arguments,
                  ffi::RemainingRets results, const ffi::Dictionary& attributes) {
  try {
    run(device, stream, arguments, results, attributes);
    return ffi::Error::Success();
  } catch (const IndexError& error) {
    return {ffi::ErrorCode::kOutOfRange, error.what()};
  } catch (const DeviceError& error) {
    return ffi::Error::Internal(error.what());
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "warpfuse: out of memory for scratch"};
  } catch (const std::exception& error) {
    return ffi::Error::InvalidArgument(error.what());
  }
}

ffi::Error on_cpu(ffi::RemainingArgs arguments, ffi::RemainingRets results,
                  ffi::Dictionary attributes) {
  return handle(Device::cpu(), nullptr, arguments, results, attributes);
}

ffi::Error on_cuda(void* stream, std::int32_t ordinal, ffi::RemainingArgs arguments,
                   ffi::RemainingRets results, ffi::Dictionary attributes) {
  return handle(Device::cuda(ordinal), stream, arguments, results, attributes);
}

XLA_FFI_DEFINE_HANDLER(kCpuHandler, on_cpu,
                       ffi::Ffi::Bind().RemainingArgs().RemainingRets().Attrs());

XLA_FFI_DEFINE_HANDLER(kCudaHandler, on_cuda,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<void*>>()
                           .Ctx<ffi::DeviceOrdinal>()
                           .RemainingArgs()
                           .RemainingRets()
                           .Attrs(),
                       {ffi::Traits::kCmdBufferCompatible});

}  // namespace

void* xla_handler(Device::Type type) {
  return reinterpret_cast<void*>(type == Device::Type::cuda ? kCudaHandler : kCpuHandler);
}

}  // namespace warpfuse
