#include "tests/cuda_stand_in/ptx/kernel.h"

#include <cfenv>
#include <cstring>

#include "tests/cuda_stand_in/misuse.h"

namespace stand_in::ptx {
namespace {

// The first registers of every kernel are the x, y and z of these.
constexpr std::array kSpecials{"%tid.", "%ntid.", "%ctaid.", "%nctaid."};

uint64_t volume(const Extents& extents) { return uint64_t{extents[0]} * extents[1] * extents[2]; }

Extents position(uint64_t index, const Extents& extents) {
  Extents position{};
  for (size_t axis = 0; axis < 3; index /= extents[axis++]) position[axis] = index % extents[axis];
  return position;
}

// A GPU does not inherit the floating-point mode of the thread that happens to run it here.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
};

}  // namespace

Kernel::Kernel(std::string_view text) : text_(text), source_(parse(text)) {
  for (const std::string special : kSpecials) {
    for (const char axis : {'x', 'y', 'z'}) file_.find(special + axis, source_);
  }
  for (const Statement& statement : source_.statements) {
    try {
      code_.push_back(decode(statement));
    } catch (const Misuse& fault) {
      misuse(name(), ": ", statement.text, ": ", fault.what());
    }
  }
  code_.emplace_back().flow = Flow::kReturn;
}

Kernel::Instruction Kernel::decode(const Statement& statement) {
  const auto word = [&](size_t operand) { return statement.operands.at(operand).words.at(0); };
  Instruction instruction;
  if (!statement.guard.empty()) instruction.guard = file_.find(statement.guard, source_);
  instruction.guard_is_negated = statement.guard_is_negated;
  instruction.awaits_warp = statement.opcode == "shfl";
  if (statement.opcode == "bra") {
    instruction.flow = Flow::kBranch;
    instruction.targets = {source_.symbols.at(word(0))};
  } else if (statement.opcode == "brx") {
    instruction.flow = Flow::kBranch;
    instruction.selector = file_.find(word(0), source_);
    for (const std::string& label : source_.target_lists.at(word(1))) {
      instruction.targets.push_back(source_.symbols.at(label));
    }
  } else if (statement.opcode == "bar" && statement.modifiers == std::vector<std::string>{"sync"}) {
    instruction.flow = Flow::kBarrier;
  } else if (statement.opcode == "ret") {
    instruction.flow = Flow::kReturn;
  } else {
    instruction.action = Decoder(statement, source_, file_).decode();
  }
  return instruction;
}

std::vector<uint8_t> Kernel::pack(void* const* arguments) const {
  std::vector<uint8_t> bytes(source_.parameter_bytes);
  for (const Parameter& parameter : source_.parameters) {
    std::memcpy(&bytes[parameter.offset], *arguments++, parameter.size);
  }
  return bytes;
}

void Kernel::run(const Launch& launch, const GlobalMemory& global) const {
  const DefaultFloatMode mode;
  const int threads = static_cast<int>(volume(launch.block));
  const size_t warp_count = (threads + kLanes - 1) / kLanes;
  const size_t local_bytes = kLanes * source_.local_bytes;
  // Kept from launch to launch: clearing it would cost more than most of them do.
  thread_local std::vector<Register> registers;
  registers.resize(std::max(registers.size(), warp_count * file_.numbers.size()));
  std::vector<uint8_t> locals(warp_count * local_bytes);
  SharedMemory shared(0);

  std::vector<Warp> warps;
  for (size_t w = 0; w < warp_count; ++w) {
    warps.push_back({static_cast<int>(w * kLanes),
                     &registers[w * file_.numbers.size()],
                     std::span(locals).subspan(w * local_bytes, local_bytes),
                     launch.parameters,
                     shared,
                     global,
                     {}});
    for (const auto& [number, value] : file_.constants) warps[w].registers[number].fill(value);
  }
  for (uint64_t block = 0; block < volume(launch.grid); ++block) {
    shared = SharedMemory(launch.shared_bytes);
    for (const Warp& warp : warps) set_specials(warp, launch, block);
    run_block(warps, threads);
  }
}

void Kernel::set_specials(const Warp& warp, const Launch& launch, uint64_t block) {
  const Extents block_position = position(block, launch.grid);
  for (int lane = 0; lane < kLanes; ++lane) {
    Register* special = warp.registers;
    for (const Extents& values : {position(warp.first_thread + lane, launch.block), launch.block,
                                  block_position, launch.grid}) {
      for (const uint32_t value : values) (*special++)[lane] = value;
    }
  }
}

void Kernel::run_block(std::vector<Warp>& warps, int threads) const {
  std::vector<Paths> paths;
  paths.reserve(warps.size());
  for (const Warp& warp : warps) {
    paths.push_back({{0, ~Mask{0} >> std::max(0, warp.first_thread + kLanes - threads)}});
  }
  for (bool waiting = true; waiting; warps[0].shared.barrier()) {
    Paths barriers;
    for (size_t w = 0; w < warps.size(); ++w) {
      paths[w] = run_warp(warps[w], std::move(paths[w]));
      barriers.insert(paths[w].begin(), paths[w].end());
    }
    if (barriers.size() > 1) misuse(name(), ": the threads of a block wait at different barriers");
    waiting = !barriers.empty();
  }
}

void Kernel::branch(const Instruction& instruction, const Warp& warp, Mask lanes, Paths& paths) {
  if (instruction.selector < 0) {
    paths[instruction.targets[0]] |= lanes;
    return;
  }
  for_each_lane(lanes, [&](int lane) {
    const auto index = static_cast<uint32_t>(warp.registers[instruction.selector][lane]);
    paths[instruction.targets.at(index)] |= Mask{1} << lane;
  });
}

// The lanes that are furthest behind go first, so that paths join again.
Kernel::Paths Kernel::run_warp(Warp& warp, Paths paths) const {
  Paths waiting, shuffling;
  while (!paths.empty()) {
    auto [at, lanes] = std::pair<size_t, Mask>(*paths.begin());
    paths.erase(paths.begin());
    const size_t next_path = paths.empty() ? code_.size() : paths.begin()->first;
    for (bool onward = true; onward && at < next_path; ++at) {
      const Instruction& instruction = code_[at];
      if (instruction.awaits_warp) {
        lanes = (shuffling[at] |= lanes) == ~Mask{0} ? shuffling.extract(at).mapped() : 0;
        if (lanes == 0) break;
      }
      Mask chosen = lanes;
      if (instruction.guard >= 0) {
        Mask truths = 0;
        const Register& guard = warp.registers[instruction.guard];
        for (int lane = 0; lane < kLanes; ++lane) truths |= (guard[lane] & 1) << lane;
        chosen &= instruction.guard_is_negated ? ~truths : truths;
      }
      if (chosen == 0) continue;
      onward = instruction.flow == Flow::kOnward;
      if (!onward) lanes &= ~chosen;
      if (instruction.flow == Flow::kBranch) branch(instruction, warp, chosen, paths);
      if (instruction.flow == Flow::kBarrier) waiting[at + 1] |= chosen;
      try {
        if (onward) instruction.action(warp, chosen);
      } catch (const Misuse& fault) {
        misuse(name(), ": ", source_.statements[at].text, ": ", fault.what());
      }
    }
    if (lanes != 0) paths[at] |= lanes;
  }
  if (!shuffling.empty()) misuse(name(), ": a shuffle waits for lanes that never come");
  return waiting;
}

}  // namespace stand_in::ptx
