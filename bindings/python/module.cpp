// warpfuse._native. python/warpfuse/_native.pyi lists what it exports.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <array>
#include <exception>

#include "python/invoke.hpp"
#include "warpfuse/runtime.hpp"
#include "xla/handler.hpp"

namespace warpfuse::python {
namespace {

void translate_errors(const std::exception_ptr& thrown, void* axis_error) {
  try {
    std::rethrow_exception(thrown);
  } catch (const AxisError& error) {
    PyErr_SetString(static_cast<PyObject*>(axis_error), error.what());
  } catch (const ValueError& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const TypeError& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const IndexError& error) {
    PyErr_SetString(PyExc_IndexError, error.what());
  }
}

nb::list input_specs(const Operator& op) {
  constexpr std::array kRoles{"required", "optional", "updated"};
  nb::list specs;
  for (const InputSpec& input : op.inputs)
    specs.append(nb::make_tuple(input.name, kRoles[static_cast<int>(input.role)]));
  return specs;
}

nb::list option_specs(const Operator& op) {
  constexpr std::array kTypes{"flag", "integer", "real",  "optional_real", "scalar",
                              "axis", "axes",    "dtype", "shape",         "text"};
  nb::list specs;
  for (const OptionSpec& option : op.options)
    specs.append(nb::make_tuple(option.name, kTypes[static_cast<int>(option.type)]));
  return specs;
}

void bind_operators(nb::module_& module) {
  nb::class_<View>(module, "View")
      .def_static("row_major", [](nb::handle dtype, nb::handle shape, int gpu, std::string_view op,
                                  std::string_view name) {
        const Checks checks(op);
        return View(nullptr, to_dtype(dtype, {checks, name}), to_shape(shape, {checks, name}),
                    gpu < 0 ? Device::cpu() : Device::cuda(gpu));
      });

  nb::class_<Framework>(module, "Framework")
      .def(nb::init<nb::handle>())
      .def("view", [](const Framework& framework, nb::handle array, std::string_view op,
                      std::string_view name) {
        return framework.view(array, {Checks(op), name});
      });

  nb::class_<Operator>(module, "Operator")
      .def_ro("public_name", &Operator::public_name)
      .def_prop_ro("inputs", input_specs)
      .def_prop_ro("options", option_specs)
      .def_ro("result_count", &Operator::result_count)
      .def_ro("more_results", &Operator::more_results)
      .def("check_option_types", check_option_types)
      .def("describe", describe, nb::arg("inputs"), nb::arg("options"),
           nb::arg("out_given") = false)
      .def("invoke", invoke, nb::arg("framework"), nb::arg("inputs"), nb::arg("options"),
           nb::arg("out").none());
  module.def("find_operator", find_operator, nb::rv_policy::reference);
  module.def("plan_matmul", plan_matmul, nb::arg("a"), nb::arg("b"), nb::arg("out").none(),
             nb::arg("options"));

  nb::list dtype_names;
  for (const DTypeInfo& dtype : kDTypes) dtype_names.append(dtype.name);
  module.attr("dtype_names") = nb::tuple(dtype_names);

  module.def("xla_handlers", [] {
    nb::dict handlers;
    handlers["cpu"] = nb::capsule(xla_handler(Device::Type::cpu));
    handlers["CUDA"] = nb::capsule(xla_handler(Device::Type::cuda));
    return handlers;
  });
}

void bind_runtime(nb::module_& module) {
  module.def("version", version);
  module.def("simd_target", simd_target);
  module.def("get_num_threads", get_num_threads);
  module.def("set_num_threads", set_num_threads);
  module.def("checks_device_values", checks_device_values);
  module.def("cuda_status", [] {
    const CudaStatus status = cuda_status();
    nb::list cards;
    for (const Card& card : status.cards) {
      cards.append(nb::make_tuple(card.name, nb::make_tuple(card.major, card.minor),
                                  card.memory_bytes, card.multiprocessors,
                                  card.hopper_kernels ? "hopper" : "portable"));
    }
    return nb::make_tuple(status.architectures, status.off_reason, cards);
  });
}

}  // namespace
}  // namespace warpfuse::python

NB_MODULE(_native, module) {
  namespace nb = nanobind;
  // Frameworks' registries hold our operators until the process ends.
  nb::set_leak_warnings(false);

  // Both at once, like NumPy's, so that either `except` catches it.
  const nb::tuple bases =
      nb::make_tuple(nb::handle(PyExc_ValueError), nb::handle(PyExc_IndexError));
  PyObject* axis_error = PyErr_NewException("warpfuse.AxisError", bases.ptr(), nullptr);
  module.attr("AxisError") = nb::handle(axis_error);
  nb::register_exception_translator(warpfuse::python::translate_errors, axis_error);

  warpfuse::python::bind_operators(module);
  warpfuse::python::bind_runtime(module);
}
