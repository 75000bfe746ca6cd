#include "python/framework.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <cstdint>

#include "core/message.hpp"
#include "python/gil.hpp"

namespace warpfuse::python {
namespace {

/// What NumPy's `__array_struct__` capsule points to. Unlike its `__dlpack__` and the buffer
/// protocol, this serves every dtype, bfloat16 included.
struct ArrayStruct {
  static constexpr int kNativeByteOrder = 0x200;
  static constexpr int kWritable = 0x400;

  int two;
  int rank;
  char kind;
  int itemsize;
  int flags;
  const std::intptr_t* shape;
  const std::intptr_t* byte_strides;
  void* data;
};

void check_rank(std::int64_t rank, const Argument& argument) {
  if (rank > kMaxRank)
    argument.checks.fail(argument.name, " has ", rank, " dimensions; the limit is ", kMaxRank);
}

/// Turns byte strides into element strides, if they all are whole elements.
std::optional<View> with_element_strides(View view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] % itemsize(view.dtype) != 0) return std::nullopt;
    view.strides[axis] /= itemsize(view.dtype);
  }
  return view;
}

}  // namespace

Framework::Framework(nb::handle adapter)
    : array_types_(adapter.attr("array_types")),
      plain_type_(adapter.attr("plain_type")),
      dtype_named_(adapter.attr("dtype_named")),
      empty_(adapter.attr("empty")),
      stream_(adapter.attr("stream")),
      layout_(adapter.attr("layout")),
      memory_error_(adapter.attr("memory_error")),
      lazy_signs_(nb::cast<bool>(adapter.attr("lazy_signs"))),
      huge_pages_(nb::cast<bool>(adapter.attr("huge_pages"))),
      scratch_on_heap_(nb::cast<bool>(adapter.attr("scratch_on_heap"))) {
  if (const nb::object capsule = adapter.attr("dlpack_exchange"); !capsule.is_none()) {
    const auto* api = static_cast<const DLPackExchangeAPI*>(nb::cast<nb::capsule>(capsule).data());
    if (api->header.version.major == DLPACK_MAJOR_VERSION &&
        api->dltensor_from_py_object_no_sync != nullptr) {
      exchange_ = api;
    }
  }
}

std::optional<View> Framework::view(nb::handle array, const Argument& argument) const {
  const bool plain = array.type().is(plain_type_);
  if (!plain && (!plain_type_.is_none() || !nb::isinstance(array, array_types_)))
    return std::nullopt;
  std::optional<View> view = exchange_ != nullptr ? from_dlpack(array, argument)
                             : layout_.is_none()  ? from_array_struct(array, argument)
                                                  : from_layout(array, argument);
  if (!view || reinterpret_cast<std::uintptr_t>(view->data) %
                       required_alignment(view->dtype, view->device) !=
                   0) {
    return std::nullopt;
  }
  if (lazy_signs_) {
    view->conjugate =
        kind_of(view->dtype) == Kind::complex && array.attr(is_conj_name_)().is(Py_True);
    view->negated = array.attr(is_neg_name_)().is(Py_True);
  }
  return view;
}

View Framework::from_dlpack(nb::handle array, const Argument& argument) const {
  const DType dtype = dtype_of(array, argument);
  DLTensor tensor;
  if (exchange_->dltensor_from_py_object_no_sync(array.ptr(), &tensor) != 0) {
    PyErr_Clear();
    argument.checks.fail<TypeError>(argument.name,
                                    " has no strided memory to read; expected a dense array");
  }
  const DLDeviceType type = tensor.device.device_type;
  if (type != kDLCUDA && type != kDLCPU && type != kDLCUDAHost) {
    argument.checks.fail(argument.name, " is on DLPack device type ", static_cast<int>(type),
                         "; expected the CPU or CUDA");
  }
  check_rank(tensor.ndim, argument);
  View view(static_cast<char*>(tensor.data) + tensor.byte_offset, dtype,
            Shape(tensor.shape, tensor.shape + tensor.ndim),
            type == kDLCUDA ? Device::cuda(tensor.device.device_id) : Device::cpu());
  if (tensor.strides != nullptr)
    view.strides = Strides(tensor.strides, tensor.strides + tensor.ndim);
  return view;
}

std::optional<View> Framework::from_layout(nb::handle array, const Argument& argument) const {
  const DType dtype = dtype_of(array, argument);
  const auto layout = nb::cast<nb::tuple>(call_python(layout_, array));
  const int gpu = nb::cast<int>(layout[1]);
  View view(PyLong_AsVoidPtr(layout[0].ptr()), dtype, to_shape(layout[2], argument),
            gpu < 0 ? Device::cpu() : Device::cuda(gpu));
  view.strides = to_shape(layout[3], argument);
  return with_element_strides(view);
}

std::optional<View> Framework::from_array_struct(nb::handle array, const Argument& argument) const {
  const nb::object capsule = array.attr(array_struct_name_);
  const auto& layout =
      *static_cast<const ArrayStruct*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
  if (layout.kind != 'V' && (layout.flags & ArrayStruct::kNativeByteOrder) == 0)
    return std::nullopt;
  check_rank(layout.rank, argument);
  View view(layout.data, dtype_of(array, argument),
            Shape(layout.shape, layout.shape + layout.rank));
  view.strides = Strides(layout.byte_strides, layout.byte_strides + layout.rank);
  view.read_only = (layout.flags & ArrayStruct::kWritable) == 0;
  return with_element_strides(view);
}

DType Framework::dtype_of(nb::handle array, const Argument& argument) const {
  const nb::object dtype = array.attr(dtype_name_);
  const nb::handle number = PyDict_GetItem(dtype_numbers_.ptr(), dtype.ptr());
  if (number.is_valid()) return static_cast<DType>(nb::cast<int>(number));

  const DType found = to_dtype(
      nb::str(dtype).attr("removeprefix")("torch.").attr("removeprefix")("paddle."), argument);
  dtype_numbers_[dtype] = static_cast<int>(found);
  return found;
}

nb::object Framework::empty(nb::handle like, DType dtype, const Shape& shape) const {
  nb::object& own_dtype = dtypes_[static_cast<int>(dtype)];
  if (!own_dtype.is_valid()) own_dtype = call_python(dtype_named_, name_of(dtype));
  return call_python(empty_, like, to_tuple(shape), to_tuple(row_major_strides(shape)), own_dtype);
}

void* Framework::current_stream(Device device) const {
  if (!device.is_cuda()) return nullptr;
  if (exchange_ == nullptr) return PyLong_AsVoidPtr(call_python(stream_, device.index).ptr());
  void* stream = nullptr;
  if (exchange_->current_work_stream(kDLCUDA, device.index, &stream) != 0) throw nb::python_error();
  return stream;
}

void Framework::raise_out_of_memory(std::string_view op) const {
  PyErr_SetString(memory_error_.ptr(), message(op, ": out of memory for scratch").c_str());
  throw nb::python_error();
}

std::string type_name_of(nb::handle object) { return nb::inst_name(object).c_str(); }

nb::tuple to_tuple(const Shape& shape) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(shape.size()));
  for (int axis = 0; axis < shape.size(); ++axis)
    PyTuple_SetItem(tuple.ptr(), axis, PyLong_FromLongLong(shape[axis]));
  return tuple;
}

DType to_dtype(nb::handle name, const Argument& argument) {
  const auto text = nb::cast<std::string_view>(name);
  const std::optional<DType> dtype = dtype_named(text);
  if (!dtype) {
    argument.checks.fail<TypeError>(
        argument.name, " is of type ", text,
        "; expected a float dtype of 16 to 64 bits, float8_e4m3fn, or a complex or integer one");
  }
  return *dtype;
}

Shape to_shape(nb::handle sequence, const Argument& argument) {
  check_rank(static_cast<std::int64_t>(nb::len(sequence)), argument);
  Shape shape;
  for (const nb::handle size : sequence) shape.push_back(nb::cast<std::int64_t>(size));
  return shape;
}

}  // namespace warpfuse::python
