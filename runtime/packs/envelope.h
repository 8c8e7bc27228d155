// The file that a loadable pack is: two lines that identify and check it, a manifest, a blank line
// and a shared library. optimc seals it, and the runtime opens it.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace optim::packs {

inline constexpr const char* kFileName = "kernels.pack";  // In a pack's folder.
inline constexpr std::string_view kSignature = "liboptim pack\n";

// The release, and a digest of the headers that kernels and the runtime share.
std::string this_version();
// As a Halide target starts: arm-64-linux.
std::string this_architecture();

// All that must be known about a pack before its code may run.
struct Manifest {
  std::string version = this_version();
  std::string architecture;
  std::vector<std::string> cpu_features;
  std::vector<std::string> gpus;
  bool complete = true;  // Or else it has rules, but no conversions or norms.
  std::map<std::string, std::string> user_rules;  // Each one's name, and a checksum of its maths.
};

struct Contents {
  std::string_view checksum;
  Manifest manifest;
  std::string_view library;
};

std::string checksum_of(std::string_view bytes);
std::string to_string(const Manifest& manifest);

std::string seal(const Manifest& manifest, std::string_view library);
// Of a file that starts with kSignature. Refuses one that has changed since it was sealed.
Contents unseal(std::string_view file);

}  // namespace optim::packs
