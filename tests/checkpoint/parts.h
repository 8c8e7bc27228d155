// Takes a checkpoint apart and puts it together, by the documented format and none of the
// library's code, so that an edited file gets past the checksums.
#pragma once

#include <string>
#include <string_view>

namespace optim_test {

struct Parts {
  explicit Parts(std::string_view file);

  // Where a tensor starts in `data`.
  [[nodiscard]] size_t offset_of(const std::string& key) const;
  // A file with the right length and, as far as the header makes sense, the right checksums.
  [[nodiscard]] std::string sealed() const;

  std::string header;
  std::string data;
};

}  // namespace optim_test
