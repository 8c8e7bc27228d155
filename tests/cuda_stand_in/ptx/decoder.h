// Turns a statement into an action, once.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "tests/cuda_stand_in/ptx/syntax.h"
#include "tests/cuda_stand_in/ptx/warp.h"

namespace stand_in::ptx {

struct Type {
  constexpr Type(char kind, int bits)
      : kind(kind),
        bits(bits),
        mask(~Bits{0} >> (64 - bits)),
        sign(kind == 's' ? Bits{1} << (bits - 1) : 0) {}

  // The same number in 64 bits.
  [[nodiscard]] Bits extend(Bits value) const { return ((value & mask) ^ sign) - sign; }
  // Unsigned numbers in the same order.
  [[nodiscard]] Bits rank(Bits value) const { return (value & mask) ^ sign; }

  char kind;  // b, u, s, f, or p for a predicate.
  int bits;
  Bits mask;
  Bits sign;
};

// Numbers every operand. A literal or a symbol gets a register too, which is set before a launch.
struct RegisterFile {
  int find(const std::string& word, const Source& source);

  std::map<std::string, int> numbers;
  std::vector<std::pair<int, Bits>> constants;
};

class Decoder {
 public:
  Decoder(const Statement& statement, const Source& source, RegisterFile& file)
      : statement(statement), modifiers_(statement.modifiers), source_(source), file_(file) {}

  // Refuses any opcode or modifier that it does not know.
  Action decode();

  // These consume modifiers. Types are taken from the last to the first.
  bool take(std::string_view modifier);
  Type take_type();

  // The registers of one operand.
  std::vector<int> registers(size_t operand);

  // The action that sets operand 0 to a function of the others, lane by lane.
  template <typename Function, typename... Args>
  Action compute(Function function) {
    if constexpr (std::is_invocable_v<Function, Args...>) {
      return compute_from(function, std::index_sequence_for<Args...>());
    } else {
      return compute<Function, Args..., Bits>(function);
    }
  }

  const Statement& statement;

 private:
  // One register for each of `count` operands.
  std::vector<int> scalars(size_t count);

  template <typename Function, size_t... I>
  Action compute_from(Function function, std::index_sequence<I...>) {
    const std::vector<int> all = scalars(1 + sizeof...(I));
    return [function, to = all[0], from = std::array{all[1 + I]...}](Warp& warp, Mask mask) {
      // Copies, which the compiler knows that no store can change.
      const Function local = function;
      const std::array sources{warp.registers[from[I]].data()...};
      Bits* results = warp.registers[to].data();
      for_each_lane(mask, [&](int lane) { results[lane] = local(sources[I][lane]...); });
    };
  }

  std::vector<std::string> modifiers_;
  const Source& source_;
  RegisterFile& file_;
};

// Each gives an empty action for an opcode that is not its own.
Action decode_move(Decoder& decoder, Type type);
Action decode_integer(Decoder& decoder, Type type);
Action decode_float(Decoder& decoder, Type type);
Action decode_conversion(Decoder& decoder, Type from);

}  // namespace stand_in::ptx
