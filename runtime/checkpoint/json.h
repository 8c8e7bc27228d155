// Reading JSON that may be damaged. The library is slow to compile: include this sparingly.
#pragma once

#include <cfenv>
#include <nlohmann/json.hpp>

#include "runtime/error.h"
#include "runtime/platform/cpu.h"
#include "runtime/tensor/tensor.h"

namespace optim::checkpoint {

using Json = nlohmann::json;

// Reads text without building anything, and stops where it is malformed or nests too deeply.
class JsonCheck : public Json::json_sax_t {
 public:
  explicit JsonCheck(std::string_view name) : name_(name) {}

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(int64_t) override { return true; }
  bool number_unsigned(uint64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool string(std::string&) override { return true; }
  bool binary(Json::binary_t&) override { return true; }
  bool key(std::string&) override { return true; }
  bool start_object(size_t) override { return nest(1); }
  bool end_object() override { return nest(-1); }
  bool start_array(size_t) override { return nest(1); }
  bool end_array() override { return nest(-1); }
  // Not the library's message, which quotes the damaged bytes.
  bool parse_error(size_t position, const std::string&, const Json::exception&) override {
    refuse(name_, " is damaged: it is not valid JSON at byte ", position);
  }

 private:
  static constexpr int kMaxDepth = 8;

  bool nest(int change) {
    depth_ += change;
    if (depth_ > kMaxDepth) refuse(name_, " is nested over ", kMaxDepth, " deep");
    return true;
  }

  std::string_view name_;
  int depth_ = 0;
};

// strtod obeys the C library's rounding mode, which is more than FloatMode sets.
class ExactNumbers {
 public:
  ExactNumbers() { std::fesetround(FE_TONEAREST); }
  ~ExactNumbers() { std::fesetround(rounding_); }
  ExactNumbers(const ExactNumbers&) = delete;
  ExactNumbers& operator=(const ExactNumbers&) = delete;

 private:
  platform::FloatMode mode_;
  int rounding_ = std::fegetround();
};

inline Json parse(std::string_view text, std::string_view name) {
  const ExactNumbers exact;
  JsonCheck check(name);
  Json::sax_parse(text, &check);
  return Json::parse(text);
}

// A value, and the name that errors give it.
class Field {
 public:
  Field(const Json& value, std::string name) : value_(&value), name_(std::move(name)) {}

  [[nodiscard]] const Json& json() const { return *value_; }

  [[nodiscard]] const Json::object_t& members() const { return as<Json::object_t>("an object"); }
  [[nodiscard]] const std::string& text() const { return as<std::string>("a string"); }
  [[nodiscard]] bool flag() const { return as<bool>("true or false"); }
  [[nodiscard]] uint64_t bits() const { return as<uint64_t>("an unsigned 64-bit integer"); }

  [[nodiscard]] bool has(const std::string& key) const { return value_->contains(key); }

  Field operator[](const std::string& key) const {
    const auto found = members().find(key);
    if (found == members().end()) refuse(name_, " lacks '", key, "'");
    return {found->second, name_ + "." + key};
  }

  [[nodiscard]] std::vector<Field> items() const {
    std::vector<Field> items;
    for (const Json& item : as<Json::array_t>("an array")) {
      items.emplace_back(item, name_ + "[" + std::to_string(items.size()) + "]");
    }
    return items;
  }

  [[nodiscard]] int64_t integer(int64_t min, int64_t max) const {
    const bool fits =
        value_->is_number_unsigned() ? bits() <= INT64_MAX : value_->is_number_integer();
    if (!fits || value_->get<int64_t>() < min || value_->get<int64_t>() > max) {
      must_be("an integer in [", min, ", ", max, "]");
    }
    return value_->get<int64_t>();
  }

  [[nodiscard]] double number(double min, double max) const {
    if (!value_->is_number() || value_->get<double>() < min || value_->get<double>() > max) {
      must_be("a number in [", min, ", ", max, "]");
    }
    return value_->get<double>();
  }

  // A shape, or a pair of offsets.
  [[nodiscard]] std::vector<int64_t> sizes() const {
    if (value_->size() > kMaxRank) must_be("at most ", kMaxRank, " long");
    std::vector<int64_t> sizes;
    for (const Field& item : items()) sizes.push_back(item.integer(0, INT64_MAX));
    return sizes;
  }

  // The item of `choices` that this string names.
  template <typename Choices, typename Name>
  [[nodiscard]] auto one_of(const Choices& choices, Name name) const {
    const auto found = std::ranges::find(choices, std::string_view(text()), name);
    if (found == choices.end()) must_be("one of ", list_of(choices, name));
    return found;
  }

  template <typename... Parts>
  [[noreturn]] void must_be(const Parts&... parts) const {
    refuse(name_, " must be ", parts...);
  }

 private:
  template <typename T>
  const T& as(const char* what) const {
    const T* held = value_->get_ptr<const T*>();
    if (held == nullptr) must_be(what);
    return *held;
  }

  const Json* value_;
  std::string name_;
};

}  // namespace optim::checkpoint
