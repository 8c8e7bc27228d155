#include "compiler/catalogue.h"

#include <algorithm>

namespace optim::compiler {

using abi::Format;
using enum abi::Format;

Signatures copy_signatures() {
  Signatures signatures{{kF32, kF32}, {kF64, kF64}};
  for (int id = static_cast<int>(kF64); id <= static_cast<int>(kInt8); ++id) {
    signatures.push_back({static_cast<Format>(id), kF32});
    signatures.push_back({kF32, static_cast<Format>(id)});
  }
  return signatures;
}

Signatures add_signatures() { return {{kF32, kF32}, {kF64, kF64}, {kBF16, kF32}, {kF16, kF32}}; }

Signatures scale_signatures() { return add_signatures(); }

Signatures remainder_signatures() { return {{kF32, kF32}, {kF64, kF64}}; }

Signatures sum_squares_signatures() { return {{kF32}, {kF64}, {kBF16}, {kF16}}; }

Signatures update_signatures(const gen::Rule& rule, unsigned variant) {
  std::vector<abi::Moment> moments;
  for (size_t i = 0; i < rule.moments.size(); ++i) {
    if ((variant >> i & 1) != 0) {
      moments.push_back(rule.moments[i]);
    } else if (!rule.moment_conditions[i].defined()) {
      return {};
    }
  }

  Signatures signatures{std::vector(2 + moments.size(), kF32),
                        std::vector(2 + moments.size(), kF64)};
  if (std::ranges::count(rule.fused_variants, variant) == 0) return signatures;
  for (const Format weight : {kF32, kBF16Plus16, kBF16Plus8, kBF16}) {
    for (const int state_bits : {32, 16, 8, 4}) {
      std::vector formats{weight == kF32 ? kF32 : kBF16, weight};
      for (const abi::Moment& moment : moments) {
        formats.push_back(abi::moment_format(state_bits, moment.non_negative));
      }
      if (std::ranges::count(signatures, formats) == 0) signatures.push_back(formats);
    }
  }
  return signatures;
}

}  // namespace optim::compiler
