#include "runtime/packs/envelope.h"

#include <iomanip>
#include <iterator>

#include "runtime/checkpoint/checksum.h"
#include "runtime/error.h"

namespace optim::packs {
namespace {

// Removes the first line from `text`, and returns it.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

// A key that is not known here comes from another version, which is refused as such.
Manifest take_manifest(std::string_view& text) {
  Manifest manifest;
  manifest.version.clear();
  for (std::string_view line; !(line = take_line(text)).empty();) {
    std::istringstream words{std::string(line)};
    std::string key, name;
    words >> key;
    if (key == "version") words >> manifest.version;
    if (key == "architecture") words >> manifest.architecture;
    if (key == "features") manifest.cpu_features = {std::istream_iterator<std::string>(words), {}};
    if (key == "gpus") manifest.gpus = {std::istream_iterator<std::string>(words), {}};
    if (key == "complete") words >> manifest.complete;
    if (key == "rule" && words >> name) words >> manifest.user_rules[name];
  }
  return manifest;
}

}  // namespace

std::string this_version() { return LIBOPTIM_PACK_VERSION; }
std::string this_architecture() { return LIBOPTIM_ARCHITECTURE; }

std::string checksum_of(std::string_view bytes) {
  checkpoint::Checksum checksum;
  checksum.add(std::as_bytes(std::span(bytes)));
  std::string text;
  for (const int byte : checksum.finish()) {
    text += concat(std::hex, std::setfill('0'), std::setw(2), byte);
  }
  return text;
}

std::string to_string(const Manifest& manifest) {
  std::string text = concat("version ", manifest.version, "\narchitecture ", manifest.architecture,
                            "\ncomplete ", manifest.complete, "\nfeatures");
  for (const std::string& feature : manifest.cpu_features) text += " " + feature;
  text += "\ngpus";
  for (const std::string& gpu : manifest.gpus) text += " " + gpu;
  for (const auto& [name, maths] : manifest.user_rules) text += concat("\nrule ", name, " ", maths);
  return text + "\n";
}

std::string seal(const Manifest& manifest, std::string_view library) {
  const std::string checked = concat(to_string(manifest), "\n", library);
  return concat(kSignature, checksum_of(checked), "\n", checked);
}

Contents unseal(std::string_view file) {
  file.remove_prefix(kSignature.size());
  const std::string_view checksum = take_line(file);
  if (checksum != checksum_of(file)) refuse("it is damaged: its checksum does not match");
  Manifest manifest = take_manifest(file);
  return {checksum, std::move(manifest), file};
}

}  // namespace optim::packs
