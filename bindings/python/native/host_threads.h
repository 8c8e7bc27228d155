// Keeps the library's thread count equal to a framework's, which can change at any time.
#pragma once

#include <Python.h>

namespace optim::python {

// From now on `count()` is asked before each call that may use threads.
void follow_threads(PyObject* count);

#ifndef SWIG
void update_host_threads();
#endif

}  // namespace optim::python
