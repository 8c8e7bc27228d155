// Gathers a pack's files aside, links them, and moves them to its folder once all are there.
#pragma once

#include <map>

#include "compiler/request.h"
#include "compiler/system.h"
#include "runtime/packs/envelope.h"

namespace optim::compiler {

class Pack {
 public:
  // Fails at once if the pack is to be linked, and there is no compiler for it.
  Pack(const Request& request, packs::Manifest manifest);

  // Where to write the kernel set's file with this extension.
  [[nodiscard]] std::filesystem::path file(const char* extension) const;
  // And a GPU's table, less its extension.
  [[nodiscard]] std::filesystem::path gpu_stem(const std::string& gpu) const;

  // Adds the loadable file, from the object and the tables.
  void link() const;
  void publish() const;

 private:
  const Request& request_;
  packs::Manifest manifest_;
  std::string cxx_;
  TemporaryFolder work_;
};

// The headers that a table includes, by path. The build generates this.
std::map<std::string, std::string_view> table_headers();

}  // namespace optim::compiler
