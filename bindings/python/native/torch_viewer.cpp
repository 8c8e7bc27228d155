#include "bindings/python/native/torch_viewer.h"

namespace optim::python {
namespace {

// The function under a class method; a built-in one stands for itself.
Ref function_of(const Ref& type, const char* name) {
  Ref method = type.attr(name);
  return method.has("__func__") ? method.attr("__func__") : std::move(method);
}

void require_plain(const Ref& type) {
  const Ref torch = import_module("torch");
  const Ref plain[] = {torch.attr("Tensor"), torch.attr("nn").attr("Parameter")};
  if (type.get() == plain[0].get() || type.get() == plain[1].get()) return;
  for (const char* hook : {"__torch_dispatch__", "__torch_function__"}) {
    const Ref own = function_of(type, hook);
    if (own.get() != function_of(plain[0], hook).get() &&
        own.get() != function_of(plain[1], hook).get()) {
      throw Refusal(PyExc_TypeError, "it is a " + str(type.attr("__name__").get()) +
                                         ", a tensor subclass with its own " + hook);
    }
  }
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

bool ask(PyObject* tensor, const char* method) {
  return Ref::own(PyObject_CallMethod(tensor, method, nullptr)).get() == Py_True;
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
    : type_(Ref::own(PyObject_Type(sample.get()))), api_(exchange_api(type_)) {
  require_plain(type_);
  layout_ = TorchLayout::find(sample);
}

// Each question drops the GIL, and costs more than all else that we do with a tensor.
bool TorchViewer::is_lazy(PyObject* tensor) const {
  if (layout_ != nullptr && layout_->keys_of(tensor) == plain_keys_) return false;
  if (ask(tensor, "is_neg") || ask(tensor, "is_conj")) return true;
  if (layout_ != nullptr) plain_keys_ = layout_->keys_of(tensor);
  return false;
}

dlpack::Tensor TorchViewer::describe(PyObject* tensor) const {
  dlpack::Tensor source;
  if (api_->view(tensor, &source) != 0) {
    PyErr_Clear();
    refuse_storage(Ref::share(tensor));
  }
  return source;
}

void* TorchViewer::stream_of(const dlpack::Tensor& source) const {
  void* stream = nullptr;
  if (dlpack::is_cuda(source.device_type) &&
      api_->current_stream(dlpack::kCuda, source.device_id, &stream) != 0) {
    throw PendingError{};
  }
  return stream;
}

void TorchViewer::view_memory(PyObject* tensor, View& out) const {
  const dlpack::Tensor source = describe(tensor);
  out.owner = Ref::share(tensor);
  if (!out.assign(source, stream_of(source))) refuse_dtype(out.owner);
}

void TorchViewer::view_values(PyObject* tensor, Access access, View& out) const {
  view_memory(tensor, out);
  if (!is_lazy(tensor)) return;
  if (access == Access::kWrite) {
    throw Refusal(PyExc_ValueError,
                  "it is a lazily conjugated or negated view; use resolve_conj() or resolve_neg()");
  }
  view_memory(Ref::own(PyObject_CallMethod(tensor, "clone", nullptr)).get(), out);
}

}  // namespace optim::python
