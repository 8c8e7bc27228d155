#include "compiler/pack.h"

#include "runtime/error.h"

namespace optim::compiler {
namespace {

namespace fs = std::filesystem;

constexpr const char* kHalideHeader = "HalideRuntime.h";

std::string usual_compiler(const std::string& architecture) {
  if (architecture == packs::this_architecture()) return "c++";
  const std::map<std::string, std::string> triples{{"arm-32-linux", "arm-linux-gnueabihf"},
                                                   {"arm-64-linux", "aarch64-linux-gnu"},
                                                   {"riscv-64-linux", "riscv64-linux-gnu"},
                                                   {"x86-32-linux", "i686-linux-gnu"},
                                                   {"x86-64-linux", "x86_64-linux-gnu"}};
  const auto triple = triples.find(architecture);
  if (triple == triples.end()) refuse("no C++ compiler is known for ", architecture);
  return triple->second + "-g++";
}

}  // namespace

Pack::Pack(const Request& request, packs::Manifest manifest)
    : request_(request), manifest_(std::move(manifest)) {
  fs::create_directory(work_ / "pack");
  if (!request.link) return;
  try {
    cxx_ = request.cxx.empty() ? usual_compiler(manifest_.architecture) : request.cxx;
    if (!succeeds({cxx_, "-std=c++20", "-fsyntax-only", "-x", "c++", "/dev/null"})) {
      refuse(cxx_, " cannot compile C++20");
    }
  } catch (const Error& error) {
    refuse(error.what(), ". Name the target's C++ compiler with --cxx, or pass --no-link.");
  }
}

fs::path Pack::file(const char* extension) const {
  return work_ / "pack" / (request_.name + extension);
}

fs::path Pack::gpu_stem(const std::string& gpu) const { return work_ / "pack" / gpu / gpu; }

void Pack::link() const {
  for (const auto& [path, text] : table_headers()) write_file(work_ / "include" / path, text);
  std::string includes = concat("#include \"pack/", request_.name, ".cpp\"\n");
  std::string gpu_sets;
  for (const std::string& gpu : manifest_.gpus) {
    includes += concat("#include \"pack/", gpu, "/", gpu, ".cpp\"\n");
    gpu_sets += concat("&", gpu, "_kernels, ");
  }
  write_file(
      work_ / "entry.cpp",
      concat(includes, "using namespace optim::abi;\nextern \"C\" const Pack liboptim_pack{&",
             request_.name, "_kernels, {", gpu_sets, "}};\n"));
  // No kernel may be confused with one of the same name in the library or in another pack.
  write_file(work_ / "exports", "{ global: liboptim_pack; local: *; };\n");
  if (!succeeds({cxx_, "-std=c++20", "-O2", "-fPIC", "-shared", "-I", work_ / "include", "-include",
                 "generators/pack_abi.h", work_ / "entry.cpp", file(".o"), "-o", work_ / "library",
                 "-Wl,--as-needed,--no-undefined", "-Xlinker", "--version-script", "-Xlinker",
                 work_ / "exports"})) {
    refuse(cxx_, " could not link the pack for ", manifest_.architecture);
  }
  write_file(work_ / "pack" / packs::kFileName,
             packs::seal(manifest_, read_file(work_ / "library")));
}

void Pack::publish() const {
  const fs::path& folder = request_.directory;
  write_file(file(".manifest"), to_string(manifest_));
  // With this header, the folder serves a build that has no Halide.
  write_file(folder / kHalideHeader, table_headers().at(kHalideHeader));
  for (const fs::path& made : fs::recursive_directory_iterator(work_ / "pack")) {
    if (fs::is_directory(made)) continue;
    write_file(folder / made.lexically_relative(work_ / "pack"), read_file(made));
  }
  if (!request_.link) fs::remove(folder / packs::kFileName);  // It would be of an earlier run.
}

}  // namespace optim::compiler
