// The entries of abi::Call::scalars that a kernel uses. Each is an argument of its own, already in
// the kernel's type, so that no load or conversion is left inside a loop.
#pragma once

#include <Halide.h>

#include <map>
#include <string>

namespace optim::gen {

class Scalars {
 public:
  explicit Scalars(Halide::Type type) : type_(type) {}

  Halide::Expr operator[](int index) {
    return used_.try_emplace(index, type_, "scalar" + std::to_string(index)).first->second;
  }

  [[nodiscard]] const std::map<int, Halide::Param<>>& used() const { return used_; }

 private:
  Halide::Type type_;
  std::map<int, Halide::Param<>> used_;
};

}  // namespace optim::gen
