// What only liboptim's own bindings call. The shared library does not export it.
#pragma once

#include <cstdint>

// The thread count of the framework that liboptim serves. It holds unless liboptim has its own.
void optim_set_host_threads(int64_t count) noexcept;
