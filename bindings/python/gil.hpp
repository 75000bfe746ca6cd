// While the interpreter shuts down, Python before 3.14 ends a daemon thread that asks for the GIL
// by unwinding its stack. That would abort the process, so the thread sleeps instead, as in 3.14.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

namespace warpfuse::python {

/// For whatever takes the GIL, or runs Python code, which may lose it on the way.
template <class Function, class... Arguments>
auto call_python(const Function& function, const Arguments&... arguments) {
  try {
    return function(arguments...);
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

class WithoutGil {
 public:
  WithoutGil() = default;
  ~WithoutGil() { call_python(PyEval_RestoreThread, state_); }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

class WithGil {
 public:
  WithGil() = default;
  ~WithGil() { PyGILState_Release(state_); }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  PyGILState_STATE state_ = call_python(PyGILState_Ensure);
};

}  // namespace warpfuse::python
