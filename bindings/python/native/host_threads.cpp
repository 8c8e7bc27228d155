#include "bindings/python/native/host_threads.h"

#include "bindings/python/native/python_api.h"
#include "capi/private.h"

namespace optim::python {
namespace {

PyObject* host_thread_count =
    nullptr;  // Never released: Python may end before this file's statics.

}  // namespace

void follow_threads(PyObject* count) { host_thread_count = Ref::share(count).release(); }

void update_host_threads() {
  if (host_thread_count == nullptr) return;
  optim_set_host_threads(to_int(Ref::own(PyObject_CallNoArgs(host_thread_count)).get()));
}

}  // namespace optim::python
