#include "tests/cuda_stand_in/ptx/decoder.h"

#include <cctype>

#include "tests/cuda_stand_in/misuse.h"

namespace stand_in::ptx {

int RegisterFile::find(const std::string& word, const Source& source) {
  const auto [entry, is_new] = numbers.try_emplace(word, numbers.size());
  const int number = entry->second;
  if (!is_new) return number;
  if (source.symbols.contains(word)) {
    constants.emplace_back(number, source.symbols.at(word));
  } else if (word.starts_with("0f") || word.starts_with("0d")) {
    constants.emplace_back(number, std::stoull(word.substr(2), nullptr, 16));
  } else if (word[0] == '-' || std::isdigit(word[0]) != 0) {
    constants.emplace_back(number, std::stoull(word, nullptr, 0));
  }
  return number;
}

Action Decoder::decode() {
  const Type type = take_type();
  Action action =
      statement.opcode == "cvt" ? decode_conversion(*this, type) : decode_move(*this, type);
  if (!action) action = type.kind == 'f' ? decode_float(*this, type) : decode_integer(*this, type);
  require(action && modifiers_.empty(), "the stand-in does not know this instruction");
  return action;
}

bool Decoder::take(std::string_view modifier) { return std::erase(modifiers_, modifier) > 0; }

Type Decoder::take_type() {
  require(!modifiers_.empty(), "the instruction has no type");
  const std::string name = modifiers_.back();
  modifiers_.pop_back();
  if (name == "pred") return {'p', 1};
  for (const char kind : {'b', 'u', 's', 'f'}) {
    for (const int bits : {8, 16, 32, 64}) {
      if (name == kind + std::to_string(bits)) return {kind, bits};
    }
  }
  misuse("the stand-in does not know the type ", name);
}

std::vector<int> Decoder::registers(size_t operand) {
  require(operand < statement.operands.size(), "an operand is missing");
  std::vector<int> numbers;
  for (const std::string& word : statement.operands[operand].words) {
    numbers.push_back(file_.find(word, source_));
  }
  return numbers;
}

std::vector<int> Decoder::scalars(size_t count) {
  std::vector<int> numbers;
  for (size_t operand = 0; operand < statement.operands.size(); ++operand) {
    for (const int number : registers(operand)) numbers.push_back(number);
  }
  require(numbers.size() == count, "the operands are not those of this instruction");
  return numbers;
}

}  // namespace stand_in::ptx
