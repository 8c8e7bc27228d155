#include "capi/boundary.h"

#include <algorithm>
#include <array>
#include <utility>

namespace optim::capi {
namespace {

static_assert(static_cast<int>(Fault::kArgument) == OPTIM_ERROR_ARGUMENT &&
              static_cast<int>(Fault::kCheckpoint) == OPTIM_ERROR_CHECKPOINT &&
              static_cast<int>(Fault::kDevice) == OPTIM_ERROR_DEVICE);
static_assert(kAllGroups == OPTIM_ALL_GROUPS);

// Fixed in size, so that keeping a message cannot fail.
thread_local std::array<char, 2048> last_error{};

// No call takes more than two.
thread_local std::array<const optim_optimizer*, 2> entered{};

optim_status keep(optim_status status, std::string_view message) {
  size_t length = std::min(message.size(), last_error.size() - 1);
  const auto is_continuation = [](char byte) { return (byte & 0xc0) == 0x80; };
  while (length > 0 && length < message.size() && is_continuation(message[length])) --length;
  last_error[message.copy(last_error.data(), length)] = '\0';
  return status;
}

}  // namespace

Optimizer& enter(const optim_optimizer* optimizer) {
  const int64_t caller = required(optimizer, "optimizer")->called_by;
  if (caller != 0 && caller != generation()) {
    throw Stranded(
        "this process was forked while another thread was using this optimizer: make a new "
        "optimizer here, and load a checkpoint");
  }
  optimizer->core.spaces.check_gpus();
  entered[entered[0] == nullptr ? 0 : 1] = optimizer;
  optimizer->called_by = generation();
  return optimizer->core;
}

// A step in the background has the optimizer to itself, until the next call has waited for it.
void tell_graphs() {
  for (const optim_optimizer* optimizer : entered) {
    if (optimizer == nullptr || optimizer->core.background.started()) continue;
    optimizer->core.step.ledger.tell_graphs();
  }
}

void leave() noexcept {
  for (const optim_optimizer* optimizer : std::exchange(entered, {})) {
    if (optimizer != nullptr) optimizer->called_by.store(0, std::memory_order_release);
  }
}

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

}  // namespace optim::capi

const char* optim_last_error() { return optim::capi::last_error.data(); }
