#include "tests/cuda_stand_in/ptx/syntax.h"

#include <algorithm>
#include <cctype>

#include "tests/cuda_stand_in/misuse.h"

namespace stand_in::ptx {
namespace {

bool is_word_part(char c) {
  return std::isalnum(c) != 0 || std::string_view("_$%.-").find(c) != std::string_view::npos;
}

// Words and single marks, without comments.
std::vector<std::string_view> tokens_of(std::string_view text) {
  std::vector<std::string_view> tokens;
  while (!text.empty()) {
    size_t length =
        std::max<size_t>(1, std::ranges::find_if_not(text, is_word_part) - text.begin());
    if (text.starts_with("//")) {
      length = std::min(text.find('\n'), text.size());
    } else if (std::isspace(text.front()) == 0) {
      tokens.push_back(text.substr(0, length));
    }
    text.remove_prefix(length);
  }
  return tokens;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(tokens_of(text)) {}

  Source run() {
    skip_past(".entry");
    source_.kernel = next();
    skip_past("(");
    while (accept(".param")) parameter();
    skip_past("{");
    while (at_ < tokens_.size()) body_item();
    return std::move(source_);
  }

 private:
  [[nodiscard]] std::string_view peek(size_t ahead = 0) const {
    require(at_ + ahead < tokens_.size(), "the PTX ends too soon");
    return tokens_[at_ + ahead];
  }

  std::string next() {
    const std::string_view token = peek();
    ++at_;
    return std::string(token);
  }

  bool accept(std::string_view token) {
    if (peek() != token) return false;
    ++at_;
    return true;
  }

  void skip_past(std::string_view token) {
    while (!accept(token)) ++at_;
  }

  // Names the next `size` bytes of a state space, of which `used` are taken.
  uint64_t place(const std::string& name, uint64_t size, uint64_t alignment, uint64_t& used) {
    const uint64_t address = (used + alignment - 1) / alignment * alignment;
    used = address + size;
    return source_.symbols[name] = address;
  }

  // .u64 .ptr .align 1 name,
  void parameter() {
    const uint64_t size = std::stoi(next().substr(2)) / 8;
    if (accept(".ptr") && accept(".align")) ++at_;
    source_.parameters.push_back({place(next(), size, size, source_.parameter_bytes), size});
    if (!accept(",") && peek() != ")") misuse("cannot read a parameter at ", peek());
  }

  // .align 4 .b8 name[16];
  void local_array() {
    skip_past(".align");
    const uint64_t alignment = std::stoi(next());
    skip_past(".b8");
    const std::string name = next();
    skip_past("[");
    place(name, std::stoi(next()), alignment, source_.local_bytes);
    skip_past(";");
  }

  // A register is known by its name alone, so scopes and declarations need no keeping.
  void body_item() {
    if (accept("{") || accept("}")) return;
    if (accept(".reg") || accept(".pragma")) {
      skip_past(";");
    } else if (accept(".local")) {
      local_array();
    } else if (peek(1) == ":" && peek(2) == ".branchtargets") {
      std::vector<std::string>& labels = source_.target_lists[next()];
      for (at_ += 2; !accept(";"); accept(",")) labels.push_back(next());
    } else if (peek(1) == ":") {
      source_.symbols[next()] = source_.statements.size();
      ++at_;
    } else {
      source_.statements.push_back(statement());
    }
  }

  Statement statement() {
    Statement statement;
    const auto* begin = peek().begin();
    if (accept("@")) {
      statement.guard_is_negated = accept("!");
      statement.guard = next();
    }
    std::istringstream name(next());
    std::getline(name, statement.opcode, '.');
    for (std::string part; std::getline(name, part, '.');) statement.modifiers.push_back(part);
    while (peek() != ";") {
      statement.operands.push_back(operand());
      accept(",");
    }
    statement.text.assign(begin, peek().begin());
    ++at_;
    return statement;
  }

  Operand operand() {
    Operand operand;
    if (accept("{")) {
      for (; !accept("}"); accept(",")) operand.words.push_back(next());
    } else if (accept("[")) {
      operand.words = {next()};
      if (accept("+")) operand.offset = std::stoll(next());
      skip_past("]");
    } else {
      operand.words = {next()};
    }
    return operand;
  }

  std::vector<std::string_view> tokens_;
  size_t at_ = 0;
  Source source_;
};

}  // namespace

Source parse(std::string_view text) { return Parser(text).run(); }

}  // namespace stand_in::ptx
