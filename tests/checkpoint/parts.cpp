#include "tests/checkpoint/parts.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace optim_test {
namespace {

constexpr size_t kWord = 8;

using Range = std::pair<size_t, size_t>;

std::string digest(std::string_view bytes) {
  XXH64_canonical_t canonical;
  XXH64_canonicalFromHash(&canonical, XXH3_64bits(bytes.data(), bytes.size()));
  return {std::begin(canonical.digest), std::end(canonical.digest)};
}

// In the file's order; none if the header is beyond reading.
std::vector<Range> tensor_ranges(const std::string& header) {
  std::vector<Range> ranges;
  try {
    const auto json = nlohmann::json::parse(header);
    for (const auto& [key, entry] : json.items()) {
      if (key != "__metadata__" && key != "checksums") ranges.push_back(entry.at("data_offsets"));
    }
  } catch (const nlohmann::json::exception&) {
    return {};
  }
  std::ranges::sort(ranges);
  return ranges;
}

}  // namespace

Parts::Parts(std::string_view file) {
  uint64_t length = 0;
  file.remove_prefix(file.copy(reinterpret_cast<char*>(&length), kWord));
  header = file.substr(0, length);
  data = file.substr(header.size());
}

size_t Parts::offset_of(const std::string& key) const {
  return nlohmann::json::parse(header).at(key).at("data_offsets").at(0);
}

std::string Parts::sealed() const {
  const uint64_t length = header.size();
  const std::string start = std::string(reinterpret_cast<const char*>(&length), kWord) + header;
  std::string table;
  for (const auto& [begin, end] : tensor_ranges(header)) {
    table += digest(std::string_view(data).substr(std::min(begin, data.size()), end - begin));
  }
  table += digest(start);
  return start + data.substr(0, data.size() - std::min(table.size(), data.size())) + table;
}

}  // namespace optim_test
