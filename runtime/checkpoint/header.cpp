#include "runtime/checkpoint/header.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "runtime/checkpoint/json.h"

namespace optim::checkpoint {
namespace {

constexpr const char* kMetadataKey = "__metadata__";
constexpr const char* kFormatName = "liboptim";

struct Dtype {
  const char* name;
  Format format;
  bool untyped = false;
};

constexpr std::array kDtypes{
    Dtype{"F64", Format::kF64},
    Dtype{"F32", Format::kF32},
    Dtype{"BF16", Format::kBF16},
    Dtype{"F16", Format::kF16},
    Dtype{"I16", Format::kFraction16},
    Dtype{"I8", Format::kFraction8},
    Dtype{"U8", Format::kFraction8, true},
};

const char* dtype_of(const Entry& entry) {
  return std::ranges::find_if(kDtypes,
                              [&](const Dtype& dtype) {
                                return dtype.format == entry.format &&
                                       dtype.untyped == entry.untyped;
                              })
      ->name;
}

Metadata decode_metadata(const Field& header) {
  if (!header.has(kMetadataKey) || !header[kMetadataKey].has("format") ||
      header[kMetadataKey]["format"].text() != kFormatName) {
    refuse("it is not a liboptim checkpoint");
  }
  const Field fields = header[kMetadataKey];
  // Before all else, which a later version may have changed.
  const Field stated = fields["format_version"];
  const std::string& text = stated.text();
  int64_t version = 0;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, version).ptr != end || version < 1) {
    stated.must_be("a positive integer");
  }
  check_version(version);
  Metadata metadata;
  for (const auto& [key, value] : fields.members()) metadata[key] = fields[key].text();
  return metadata;
}

Entry decode_entry(const std::string& key, const Field& field) {
  const Dtype dtype = *field["dtype"].one_of(kDtypes, &Dtype::name);
  Entry entry{key, dtype.format, dtype.untyped, field["shape"].sizes(), 0, 0};
  entry.bytes = storage_bytes(entry.format, entry.tensor().elements);
  const std::vector<int64_t> offsets = field["data_offsets"].sizes();
  if (offsets.size() != 2 || offsets[1] - offsets[0] != entry.bytes) {
    field["data_offsets"].must_be("two offsets, ", entry.bytes, " bytes apart");
  }
  entry.offset = offsets[0];
  return entry;
}

}  // namespace

Tensor Entry::tensor() const {
  Tensor view = make_tensor({}, format, shape, nullptr);
  view.untyped = untyped;
  return view;
}

void Header::append(std::string key, const Tensor& tensor) {
  const int64_t bytes = storage_bytes(tensor.format, tensor.elements);
  if (abi::is_packed(tensor.format)) {
    entries.push_back({std::move(key), Format::kFraction8, true, {bytes}, data_bytes(), bytes});
  } else {
    entries.push_back({std::move(key), tensor.format, tensor.untyped,
                       std::vector(tensor.shape.begin(), tensor.shape.end()), data_bytes(), bytes});
  }
}

void check_version(int64_t version) {
  if (version > kFormatVersion) {
    refuse("its format version is ", version, ", which is newer than this liboptim's ",
           kFormatVersion);
  }
}

std::string encode(const Header& header) {
  Json json;
  Json& metadata = json[kMetadataKey] = header.metadata;
  metadata["format"] = kFormatName;
  metadata["format_version"] = std::to_string(kFormatVersion);
  for (const Entry& entry : header.entries) {
    json[entry.key] = {{"dtype", dtype_of(entry)},
                       {"shape", entry.shape},
                       {"data_offsets", {entry.offset, entry.offset + entry.bytes}}};
  }
  std::string text = json.dump();
  text.append(-text.size() % sizeof(double), ' ');
  return text;
}

Header decode_header(std::string_view text) {
  const Json json = parse(text, "the header");
  const Field fields(json, "header");
  Header header{decode_metadata(fields), {}};
  for (const auto& [key, value] : fields.members()) {
    if (key != kMetadataKey) header.entries.push_back(decode_entry(key, fields[key]));
  }
  std::ranges::sort(header.entries, {},
                    [](const Entry& entry) { return std::pair(entry.offset, entry.bytes); });
  for (int64_t end = 0; const Entry& entry : header.entries) {
    if (entry.offset != end) {
      refuse("the header is damaged: tensor '", entry.key, "' does not start where another ends");
    }
    end += entry.bytes;
  }
  return header;
}

}  // namespace optim::checkpoint
