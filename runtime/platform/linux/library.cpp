#include "runtime/platform/library.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <system_error>

#include "runtime/error.h"

namespace optim::platform {

Library::Library(const char* path, std::string_view what)
    : handle_(dlopen(path, RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail(Fault::kUnsupported, "cannot load ", what, ": ", dlerror());
}

// The descriptor stays open: dlopen knows a library by its path, so that must never be used again.
Library Library::from_memory(std::string_view bytes, std::string_view what) {
  const int file = memfd_create("liboptim", MFD_CLOEXEC);
  try {
    if (file < 0 || write(file, bytes.data(), bytes.size()) != std::ssize(bytes)) {
      fail(Fault::kIo, "cannot load ", what, ": ", std::generic_category().message(errno));
    }
    return {concat("/proc/self/fd/", file).c_str(), what};
  } catch (const Error&) {
    close(file);
    throw;
  }
}

void* Library::find(const char* symbol) const { return dlsym(handle_, symbol); }

}  // namespace optim::platform
