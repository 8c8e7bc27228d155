// Functions that take no optimizer.
#include "capi/boundary.h"
#include "capi/private.h"
#include "runtime/engine/gradients.h"
#include "runtime/engine/thread_pool.h"
#include "runtime/platform/scratch_file.h"
#include "runtime/registry.h"

using namespace optim;
using namespace optim::capi;

namespace {

const std::vector<Option>& options_of(const char* rule) {
  return Schema::of(find_rule(required(rule, "rule"))).options();
}

}  // namespace

int32_t optim_version() { return OPTIM_VERSION; }

optim_status optim_get_info(optim_info* info) {
  return guarded([&] {
    Output(info, "info")
        .set({.struct_size = 0,
              .num_threads = thread_count(),
              .version = LIBOPTIM_VERSION_TEXT,
              .kernels = kernels().name,
              .available_kernels = runnable_sets().c_str(),
              .offload_dir = kept_forever(platform::ScratchFile::default_folder()).c_str()});
  });
}

optim_status optim_set_num_threads(int32_t count) {
  return guarded([&] { set_thread_count(count); });
}

void optim_set_host_threads(int64_t count) noexcept { set_host_thread_count(count); }

optim_status optim_rule_count(int64_t* count) {
  return guarded([&] { *required(count, "count") = std::ssize(kernels().rules); });
}

optim_status optim_rule_name(int64_t index, const char** name) {
  return guarded([&] { *required(name, "name") = item_at(kernels().rules, index, "rule").name; });
}

optim_status optim_option_count(const char* rule, int64_t* count) {
  return guarded([&] { *required(count, "count") = std::ssize(options_of(rule)); });
}

optim_status optim_describe_option(const char* rule, int64_t index, optim_option_info* info) {
  return guarded([&] {
    const Option& option = item_at(options_of(rule), index, "option");
    const auto* word = std::get_if<std::string_view>(&option.default_value);
    Output(info, "info")
        .set({.struct_size = 0,
              .type = static_cast<optim_type>(option.type),
              .key = option.key,
              .description = option.description,
              .accepts = option.accepts.c_str(),
              .default_string = word != nullptr ? word->data() : nullptr,
              .default_number = number_of(option.default_value),
              .min = option.range.min,
              .max = option.range.max,
              .default_type = static_cast<optim_type>(type_of(option.default_value)),
              .per_group = option.scope == Scope::kGroup,
              .saved = !is_local(index),
              .kept_on_load = !is_hyperparameter(index)});
  });
}

optim_status optim_norm(const optim_tensor* list, int64_t count, double* norm) {
  return guarded([&] {
    std::vector<Tensor> views;
    *required(norm, "norm") =
        norm_of(tensors(list, count, "tensors", spaces_of_this_call(), views));
  });
}

optim_status optim_clip(const optim_tensor* list, int64_t count, double max_norm, double max_value,
                        double* norm) {
  return guarded([&] {
    std::vector<Tensor> views;
    const double before =
        clip(tensors(list, count, "tensors", spaces_of_this_call(), views), max_norm, max_value);
    if (norm != nullptr) *norm = before;
  });
}

optim_status optim_encoded_size(optim_dtype dtype, int64_t elements, int64_t* bytes) {
  return guarded([&] {
    const Format format = format_of(dtype);
    if (!is_gradient_format(format)) refuse("dtype must be a float or q2 to q8, not ", dtype);
    const Tensor checked = make_tensor({}, format, {&elements, 1}, nullptr);
    *required(bytes, "bytes") = storage_bytes(format, checked.elements);
  });
}

optim_status optim_encode(const optim_tensor* values, const optim_tensor* encoded,
                          const optim_tensor* error) {
  return guarded([&] {
    Spaces& spaces = spaces_of_this_call();
    encode(tensor(values, "values", spaces), tensor(encoded, "encoded", spaces),
           optional_tensor(error, "error", spaces));
  });
}

optim_status optim_decode(const optim_tensor* encoded, const optim_tensor* values) {
  return guarded([&] {
    Spaces& spaces = spaces_of_this_call();
    decode(tensor(encoded, "encoded", spaces), tensor(values, "values", spaces));
  });
}
