// Instructions that move bits: between registers, and to and from memory.
#include <algorithm>
#include <cstring>

#include "tests/cuda_stand_in/misuse.h"
#include "tests/cuda_stand_in/ptx/decoder.h"

namespace stand_in::ptx {
namespace {

// Where each state space lies among generic addresses.
enum class Space : uint64_t { kGlobal = 0, kShared = 1, kLocal = 2, kParam = 3, kGeneric };
constexpr int kWindowShift = 56;

constexpr Bits window_of(Space space) { return static_cast<Bits>(space) << kWindowShift; }

Space take_space(Decoder& d) {
  if (d.take("global")) return Space::kGlobal;
  if (d.take("shared")) return Space::kShared;
  if (d.take("local")) return Space::kLocal;
  return d.take("param") ? Space::kParam : Space::kGeneric;
}

[[noreturn]] void outside(const char* memory, uint64_t address) {
  misuse("address ", std::hex, std::showbase, address, " is outside ", memory);
}

// Moves one lane's bytes to or from memory.
template <bool kStores, size_t kSize>
void transfer(Warp& warp, int lane, Space space, uint64_t address, uint8_t* bytes) {
  if (space == Space::kGeneric) {
    const Space window = static_cast<Space>(address >> kWindowShift);
    space = window == Space::kShared || window == Space::kLocal ? window : Space::kGlobal;
    address -= window_of(space);
  }
  if (address % kSize != 0) misuse("address ", std::hex, std::showbase, address, " is misaligned");

  uint8_t* memory = nullptr;
  if (space == Space::kGlobal) {
    if (warp.last_used.find(address, kSize) == nullptr) warp.last_used = warp.global(address);
    memory = warp.last_used.find(address, kSize);
    if (memory == nullptr) outside("this device's allocations", address);
  } else if (space == Space::kLocal) {
    const size_t size = warp.locals.size() / kLanes;
    memory = Region{0, warp.locals.subspan(lane * size, size)}.find(address, kSize);
    if (memory == nullptr) outside("local memory", address);
  } else if (space == Space::kParam) {
    if (kStores || address + kSize > warp.parameters.size()) outside("the parameters", address);
    std::memcpy(bytes, &warp.parameters[address], kSize);
    return;
  } else {
    const int thread = warp.first_thread + lane;
    kStores ? warp.shared.store(thread, address, {bytes, kSize})
            : warp.shared.load(thread, address, {bytes, kSize});
    return;
  }
  kStores ? std::memcpy(memory, bytes, kSize) : std::memcpy(bytes, memory, kSize);
}

struct Access {
  Space space;
  Type type;
  int base;
  int64_t offset;
  std::vector<int> values;
};

// An access of `kSize` bytes in all. The host is little-endian, like the GPU.
template <bool kStores, size_t kSize>
Action access_of(const Access& access) {
  return [access](Warp& warp, Mask mask) {
    const size_t width = access.type.bits / 8;
    for_each_lane(mask, [&](int lane) {
      std::array<uint8_t, kSize + sizeof(Bits)> bytes{};
      const auto at = [&](size_t i) { return &bytes[i * width]; };
      for (size_t i = 0; kStores && i < access.values.size(); ++i) {
        std::memcpy(at(i), &warp.registers[access.values[i]][lane], sizeof(Bits));
      }
      const uint64_t address = warp.registers[access.base][lane] + access.offset;
      transfer<kStores, kSize>(warp, lane, access.space, address, bytes.data());
      for (size_t i = 0; !kStores && i < access.values.size(); ++i) {
        Bits value = 0;
        std::memcpy(&value, at(i), sizeof value);
        warp.registers[access.values[i]][lane] = access.type.extend(value);
      }
    });
  };
}

template <bool kStores>
Action decode_access(Decoder& d, Type type) {
  const size_t address = kStores ? 0 : 1;
  const Access access{take_space(d), type, d.registers(address)[0],
                      d.statement.operands[address].offset, d.registers(1 - address)};
  d.take("nc");
  const size_t count = d.take("v4") ? 4 : d.take("v2") ? 2 : 1;
  require(access.values.size() == count, "the vector has another length");
  switch (count * type.bits / 8) {
    case 1:
      return access_of<kStores, 1>(access);
    case 2:
      return access_of<kStores, 2>(access);
    case 4:
      return access_of<kStores, 4>(access);
    case 8:
      return access_of<kStores, 8>(access);
    case 16:
      return access_of<kStores, 16>(access);
    default:
      return {};
  }
}

// `mov.b32 a, {b, c}` packs, and `mov.b32 {b, c}, a` unpacks.
Action decode_mov(Decoder& d, Type type) {
  const std::vector<int> to = d.registers(0), from = d.registers(1);
  if (to.size() == from.size()) return d.compute([](Bits a) { return a; });
  const Type read('b', type.bits / static_cast<int>(from.size()));
  const int written_bits = type.bits / static_cast<int>(to.size());
  return [=](Warp& warp, Mask mask) {
    for_each_lane(mask, [&](int lane) {
      Bits whole = 0;
      for (size_t i = 0; i < from.size(); ++i) {
        whole |= read.extend(warp.registers[from[i]][lane]) << (i * read.bits);
      }
      for (size_t i = 0; i < to.size(); ++i)
        warp.registers[to[i]][lane] = whole >> (i * written_bits);
    });
  };
}

// Only the butterfly, and only by a whole warp.
Action decode_shuffle(Decoder& d) {
  if (!d.take("sync") || !d.take("bfly")) return {};
  std::array<int, 5> operands{};
  for (size_t i = 0; i < operands.size(); ++i) operands[i] = d.registers(i)[0];
  return [operands](Warp& warp, Mask mask) {
    const auto [to, from, distance, last_lane, members] = operands;
    const Register sent = warp.registers[from];
    for_each_lane(mask, [&](int lane) {
      const auto read = [&](int number) { return static_cast<Mask>(warp.registers[number][lane]); };
      require(mask == ~Mask{0} && read(members) == mask && read(last_lane) == kLanes - 1,
              "a shuffle lacks some lanes of its warp");
      warp.registers[to][lane] = sent.at(lane ^ read(distance));
    });
  };
}

}  // namespace

Action decode_move(Decoder& d, Type type) {
  const std::string& op = d.statement.opcode;
  if (op == "ld") return decode_access<false>(d, type);
  if (op == "st") return decode_access<true>(d, type);
  if (op == "mov") return decode_mov(d, type);
  if (op == "shfl") return decode_shuffle(d);
  if (op == "selp") return d.compute([](Bits a, Bits b, Bits p) { return (p & 1) != 0 ? a : b; });
  if (op == "cvta") {
    const Bits window = window_of(take_space(d));
    return d.compute([shift = d.take("to") ? -window : window](Bits a) { return a + shift; });
  }
  return {};
}

}  // namespace stand_in::ptx
