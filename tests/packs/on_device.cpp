// Steps a rule from a pack on the device that $LIBOPTIM_TEST_DEVICE names.
//
//   on_device PACK RULE [KEY NUMBER]...
//
// The files "weights" and "grads" hold f64s, with a gradient for each step. A file named after a
// slot is that slot's first value. The new weights go to "result".
#include <filesystem>
#include <fstream>
#include <iostream>

#include "tests/support/checks.h"
#include "tests/support/optimizer.h"

namespace {

using namespace optim_test;

Values read(const char* path) {
  Values values(std::filesystem::file_size(path) / sizeof(double));
  std::ifstream(path).read(reinterpret_cast<char*>(values.data()), values.size() * sizeof(double));
  return values;
}

}  // namespace

int main(int argc, char** argv) try {
  check(optim_load_pack(argv[1]));
  const Tensor weights = f32(read("weights"));
  Options options;
  for (int i = 3; i + 1 < argc; i += 2) {
    const bool is_whole = std::string_view(argv[i + 1]).find('.') == std::string_view::npos;
    options[argv[i]] = is_whole ? Option(std::stol(argv[i + 1])) : Option(std::stod(argv[i + 1]));
  }
  const Optimizer opt(argv[2], options, {weights});
  for (const optim_slot_info& slot : opt.slots(0)) {
    if (!std::filesystem::exists(slot.name)) continue;
    check(optim_write_state(opt.c(), 0, slot.name, f32(read(slot.name)).c()));
  }

  const Values grads = read("grads");
  for (auto grad = grads.begin(); grad != grads.end(); grad += weights.size()) {
    opt.step({f32(Values(grad, grad + weights.size()))});
  }
  const Values result = weights.values();
  std::ofstream("result").write(reinterpret_cast<const char*>(result.data()),
                                result.size() * sizeof(double));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
