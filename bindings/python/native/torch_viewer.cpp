#include "bindings/python/native/torch_viewer.h"

namespace optim::python {
namespace {

// The function under a class method; a built-in one stands for itself.
Ref function_of(const Ref& type, const char* name) {
  Ref method = type.attr(name);
  return method.has("__func__") ? method.attr("__func__") : std::move(method);
}

const char* own_hook(const Ref& type) {
  const Ref torch = import_module("torch");
  const Ref plain[] = {torch.attr("Tensor"), torch.attr("nn").attr("Parameter")};
  if (type.get() == plain[0].get() || type.get() == plain[1].get()) return nullptr;
  for (const char* hook : {"__torch_dispatch__", "__torch_function__"}) {
    const Ref own = function_of(type, hook);
    if (own.get() != function_of(plain[0], hook).get() &&
        own.get() != function_of(plain[1], hook).get()) {
      return hook;
    }
  }
  return nullptr;
}

const dlpack::ExchangeApi* exchange_api(const Ref& type) {
  const Ref capsule = type.attr("__dlpack_c_exchange_api__");
  const auto* api = static_cast<const dlpack::ExchangeApi*>(
      PyCapsule_GetPointer(capsule.get(), "dlpack_exchange_api"));
  if (api == nullptr) throw PendingError{};
  while (api != nullptr && api->major != dlpack::kMajorVersion) api = api->older;
  if (api == nullptr || api->view == nullptr) {
    throw Refusal(PyExc_NotImplementedError, "this PyTorch lacks version 1 of DLPack's C API");
  }
  return api;
}

// PyTorch's own message speaks of its internals.
[[noreturn]] void refuse_storage(const Ref& tensor) {
  const std::string kind =
      tensor.attr("is_nested").get() == Py_True ? "nested" : str(tensor.attr("layout").get());
  throw Refusal(PyExc_TypeError, "it is a " + kind + " tensor of " +
                                     str(tensor.attr("dtype").get()) + " on " +
                                     str(tensor.attr("device").get()) +
                                     "; only dense float tensors that hold data are supported");
}

}  // namespace

TorchViewer::TorchViewer(const Ref& sample)
    : type_(Ref::own(PyObject_Type(sample.get()))),
      api_(exchange_api(type_)),
      intercepted_(own_hook(type_)) {}

bool TorchViewer::is_lazy(PyObject* tensor, const dlpack::Tensor& source) const {
  const auto is_true = [](PyObject* answer) { return Ref::own(answer).get() == Py_True; };
  return is_true(PyObject_CallFunctionObjArgs(is_neg_.get(), tensor, nullptr)) ||
         (source.code == dlpack::kComplex &&
          is_true(PyObject_CallMethod(tensor, "is_conj", nullptr)));
}

bool TorchViewer::describe(PyObject* tensor, dlpack::Tensor& out) const {
  if (api_->view(tensor, &out) == 0) return true;
  PyErr_Clear();
  return false;
}

void* TorchViewer::stream_of(const dlpack::Tensor& source) const {
  if (!dlpack::is_cuda(source.device_type)) return nullptr;
  if (source.device_id != stream_device_) {
    stream_device_ = -1;
    if (api_->current_stream(dlpack::kCuda, source.device_id, &stream_) != 0) throw PendingError{};
    stream_device_ = source.device_id;
  }
  return stream_;
}

dlpack::Tensor TorchViewer::view(PyObject* tensor, View& out) const {
  out.owner = Ref::share(tensor);
  if (!is_plain()) {
    throw Refusal(PyExc_TypeError, "it is a " + str(type_.attr("__name__").get()) +
                                       ", a tensor subclass with its own " + intercepted_);
  }
  dlpack::Tensor source;
  if (!describe(tensor, source)) refuse_storage(out.owner);
  if (!out.assign(source, stream_of(source))) refuse_dtype(out.owner);
  return source;
}

void TorchViewer::view_values(PyObject* tensor, Access access, View& out) const {
  if (!is_lazy(tensor, view(tensor, out))) return;
  if (access == Access::kWrite) {
    throw Refusal(PyExc_ValueError,
                  "it is a lazily conjugated or negated view; use resolve_conj() or resolve_neg()");
  }
  view_memory(Ref::own(PyObject_CallMethod(tensor, "clone", nullptr)).get(), out);
}

}  // namespace optim::python
