// The text of a PTX module with one kernel, as LLVM writes it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace stand_in::ptx {

// A register, a literal or a name; several for `{a, b}`; one with an offset for `[a+8]`.
struct Operand {
  std::vector<std::string> words;
  int64_t offset = 0;
};

struct Statement {
  std::string text;
  std::string guard;  // The predicate after @ or @!.
  bool guard_is_negated = false;
  std::string opcode;
  std::vector<std::string> modifiers;
  std::vector<Operand> operands;
};

struct Parameter {
  uint64_t offset;
  uint64_t size;
};

struct Source {
  std::string kernel;
  std::vector<Parameter> parameters;
  uint64_t parameter_bytes = 0;
  uint64_t local_bytes = 0;
  // A label's statement, or a variable's address in its own state space.
  std::map<std::string, uint64_t> symbols;
  // The labels that a `brx.idx` chooses among.
  std::map<std::string, std::vector<std::string>> target_lists;
  std::vector<Statement> statements;
};

Source parse(std::string_view text);

}  // namespace stand_in::ptx
