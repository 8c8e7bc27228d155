#include <Halide.h>
#include <getopt.h>

#include <array>
#include <iostream>

#include "compiler/compile.h"

namespace {

constexpr const char* kUsage = R"(Usage: optimc --target TARGET --name NAME [-o DIR] [--assembly]

Generates liboptim's kernels for one CPU: DIR/NAME.o, and their table DIR/NAME.cpp.

  -t, --target TARGET  a Halide target, such as x86-64-linux-sse41
  -n, --name NAME      what the kernel set is called, as in LIBOPTIM_KERNELS
  -o, --output DIR     where to write (default: here)
  -S, --assembly       also write DIR/NAME.s
  -h, --help           show this text
)";

constexpr std::array<option, 6> kOptions{{{"target", required_argument, nullptr, 't'},
                                          {"name", required_argument, nullptr, 'n'},
                                          {"output", required_argument, nullptr, 'o'},
                                          {"assembly", no_argument, nullptr, 'S'},
                                          {"help", no_argument, nullptr, 'h'},
                                          {}}};

int usage_error() {
  std::cerr << kUsage;
  return 2;
}

int failure(const char* cause) {
  std::cerr << "optimc: " << cause << '\n';
  return 1;
}

}  // namespace

int main(int argc, char** argv) try {
  optim::compiler::Request request{.target = "", .name = "", .directory = "."};
  for (int flag = 0; (flag = getopt_long(argc, argv, "t:n:o:Sh", kOptions.data(), nullptr)) >= 0;) {
    switch (flag) {
      case 't':
        request.target = optarg;
        break;
      case 'n':
        request.name = optarg;
        break;
      case 'o':
        request.directory = optarg;
        break;
      case 'S':
        request.assembly = true;
        break;
      case 'h':
        std::cout << kUsage;
        return 0;
      default:
        return usage_error();
    }
  }
  if (optind != argc || request.target.empty() || request.name.empty()) return usage_error();
  optim::compiler::compile(request);
  return 0;
} catch (const Halide::Error& error) {
  return failure(error.what());
} catch (const std::exception& error) {
  return failure(error.what());
}
