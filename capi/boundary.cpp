#include "capi/boundary.h"

#include <array>

namespace optim::capi {
namespace {

static_assert(static_cast<int>(Fault::kArgument) == OPTIM_ERROR_ARGUMENT &&
              static_cast<int>(Fault::kCheckpoint) == OPTIM_ERROR_CHECKPOINT);
static_assert(kMaxRank == OPTIM_MAX_NDIM && kAllGroups == OPTIM_ALL_GROUPS);
static_assert(static_cast<int>(Format::kF32) == OPTIM_F32 &&
              static_cast<int>(Format::kF16) == OPTIM_F16);

// Fixed in size, so that keeping a message cannot fail.
thread_local std::array<char, 2048> last_error{};

optim_status keep(optim_status status, std::string_view message) {
  size_t length = std::min(message.size(), last_error.size() - 1);
  const auto is_continuation = [](char byte) { return (byte & 0xc0) == 0x80; };
  while (length > 0 && length < message.size() && is_continuation(message[length])) --length;
  last_error[message.copy(last_error.data(), length)] = '\0';
  return status;
}

Tensor view_of(const optim_tensor& tensor, Data data) {
  if (tensor.struct_size < sizeof(optim_tensor)) {
    refuse("struct_size is ", tensor.struct_size, "; set it to sizeof(optim_tensor)");
  }
  if (tensor.dtype == OPTIM_NONE) return {};
  if (tensor.device != OPTIM_DEVICE_CPU) {
    fail(Fault::kUnsupported, "device ", tensor.device, " is not supported; only the CPU is");
  }
  if (tensor.ndim < 0 || tensor.ndim > kMaxRank) {
    refuse("ndim must be from 0 to ", kMaxRank, ", not ", tensor.ndim);
  }
  Tensor view = make_tensor(static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
                            format_of(tensor.dtype), array(tensor.shape, tensor.ndim, "shape"),
                            tensor.strides);
  view.untyped = tensor.dtype == OPTIM_U8;
  if (view.data == nullptr && view.elements > 0 && data == Data::kRequired) refuse("data is NULL");
  return view;
}

}  // namespace

optim_status report_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return keep(static_cast<optim_status>(error.fault()), error.what());
  } catch (const std::bad_alloc&) {
    return keep(OPTIM_ERROR_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return keep(OPTIM_ERROR_INTERNAL, error.what());
  }
}

Format format_of(optim_dtype dtype) {
  if (dtype >= OPTIM_F32 && dtype <= OPTIM_F16) return static_cast<Format>(dtype);
  if (dtype >= OPTIM_Q2 && dtype <= OPTIM_Q8) return abi::int_format(dtype - OPTIM_Q2 + 2);
  if (dtype == OPTIM_I16) return Format::kFraction16;
  if (dtype == OPTIM_I8 || dtype == OPTIM_U8) return Format::kFraction8;
  refuse("dtype ", dtype, " is unknown");
}

optim_dtype dtype_of(Format format) {
  if (is_float(format)) return static_cast<optim_dtype>(format);
  if (abi::is_packed(format)) return OPTIM_U8;
  return format == Format::kFraction16 ? OPTIM_I16 : OPTIM_I8;
}

Tensor optional_tensor(const optim_tensor* tensor, const char* name) {
  try {
    return tensor == nullptr ? Tensor{} : view_of(*tensor, Data::kRequired);
  } catch (const Error& error) {
    fail(error.fault(), name, ": ", error.what());
  }
}

Tensor tensor(const optim_tensor* tensor, const char* name) {
  return optional_tensor(required(tensor, name), name);
}

Tensors tensors(const optim_tensor* first, int64_t count, const char* name,
                std::vector<Tensor>& views, const Optimizer* optimizer, Data data) {
  array(first, count, name);
  // Before reading any, since a wrong count would take us past the array's end.
  if (optimizer != nullptr) optimizer->check_count(count);
  views.clear();
  try {
    // The caller's structs may be longer than ours.
    const auto* next = reinterpret_cast<const std::byte*>(first);
    for (int64_t i = 0; i < count; ++i, next += first->struct_size) {
      views.push_back(view_of(*reinterpret_cast<const optim_tensor*>(next), data));
    }
  } catch (const Error& error) {
    const auto index = std::ssize(views);
    const std::string owner =
        optimizer == nullptr ? "" : concat(" (parameter '", optimizer->param(index).name, "')");
    fail(error.fault(), name, "[", index, "]", owner, ": ", error.what());
  }
  return views;
}

}  // namespace optim::capi

const char* optim_last_error() { return optim::capi::last_error.data(); }
