// Loads mutations of version1.safetensors into a live optimizer. A file is either refused, with
// nothing changed, or leaves an optimizer that can step.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <tuple>
#include <vector>

#include "liboptim.h"
#include "tests/checkpoint/parts.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace {

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "%s (last error: %s)\n", what, optim_last_error());
  std::abort();
}

void check(optim_status status) { require(status == OPTIM_OK, "a call failed"); }

// The seed's parameters. One slot is the caller's, transposed and wider than in the seed.
class Model {
 public:
  Model() {
    constexpr std::array kNames{"weight", "bias", "embedding"};
    int64_t group = 0;
    check(optim_create("adamw", &optimizer_));
    check(optim_add_params(optimizer_, group, kNames.data(), params_.data(), 2));
    check(optim_add_group(optimizer_, &group));
    check(optim_add_params(optimizer_, group, &kNames[2], &params_[2], 1));
    optim_tensor slot = OPTIM_TENSOR(moment_.data(), OPTIM_F32, 2, kWeightShape.data());
    slot.strides = kTransposed.data();
    check(optim_bind_state(optimizer_, 0, "exp_avg", &slot));
    check(step());
  }
  ~Model() { optim_destroy(optimizer_); }
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  optim_status load(const std::string& path) { return optim_load(optimizer_, path.c_str()); }

  void take_slot_back() { check(optim_move_state(optimizer_, 0, "exp_avg", nullptr)); }

  optim_status step() {
    double scale = 0;
    check(optim_get_loss_scale(optimizer_, &scale));
    std::array<optim_tensor, 3> grads = params_;
    for (optim_tensor& grad : grads) grad.data = gradient_.data();
    return optim_step(optimizer_, params_.data(), grads.data(), 3, nullptr);
  }

  // Something of each kind that a load writes.
  auto sample() {
    const char* progress = nullptr;
    check(optim_get_progress(optimizer_, &progress));
    double lr = 0;
    check(optim_get_float(optimizer_, 0, "lr", &lr));
    std::array<float, 3> moment{};
    const optim_tensor out = OPTIM_TENSOR(moment.data(), OPTIM_F32, 1, &kBiasSize);
    check(optim_read_state(optimizer_, 1, "exp_avg", &out));
    return std::tuple(std::string(progress), lr, moment, moment_);
  }

 private:
  static constexpr std::array<int64_t, 2> kWeightShape{2, 65}, kTransposed{1, 2};
  static constexpr int64_t kBiasSize = 3, kEmbeddingSize = 70;

  std::vector<uint16_t> weight_ = std::vector<uint16_t>(130);
  std::vector<float> bias_ = std::vector<float>(kBiasSize);
  std::vector<float> embedding_ = std::vector<float>(kEmbeddingSize);
  std::vector<float> gradient_ = std::vector<float>(130, 0.25F);
  std::vector<float> moment_ = std::vector<float>(130);
  std::array<optim_tensor, 3> params_{
      {OPTIM_TENSOR(weight_.data(), OPTIM_BF16, 2, kWeightShape.data()),
       OPTIM_TENSOR(bias_.data(), OPTIM_F32, 1, &kBiasSize),
       OPTIM_TENSOR(embedding_.data(), OPTIM_F32, 1, &kEmbeddingSize)}};
  optim_optimizer* optimizer_ = nullptr;
};

void mutate(std::string& bytes, size_t growth) {
  const size_t size = bytes.size();
  bytes.resize(size + growth);
  if (bytes.empty()) return;
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
}

// Changing bytes at random nearly always breaks the JSON; this keeps it valid.
void replace_a_number(std::string& json, std::minstd_rand& random) {
  constexpr std::array kValues{"0",
                               "1",
                               "-1",
                               "4",
                               "8",
                               "16",
                               "64",
                               "0.5",
                               "1e308",
                               "5e-324",
                               "null",
                               "true",
                               "[]",
                               "{}",
                               "9007199254740992",
                               "9223372036854775807",
                               "18446744073709551615"};
  const size_t colon = json.find_first_of(":[,", random() % (json.size() + 1));
  const size_t begin = json.find_first_of("0123456789", colon);
  if (begin == std::string::npos) return;
  const size_t end = json.find_first_not_of("0123456789.e+-", begin);
  json.replace(begin, end - begin, kValues[random() % kValues.size()]);
}

}  // namespace

// Most mutations get the right length and checksums, so that they reach what lies behind those.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  std::minstd_rand random(seed);
  optim_test::Parts parts({reinterpret_cast<const char*>(data), size});
  switch (random() % 8) {
    case 0:
      return LLVMFuzzerMutate(data, size, max_size);
    case 1:
      mutate(parts.data, 0);
      break;
    case 2:
    case 3:
      mutate(parts.header, 64);
      break;
    default:
      replace_a_number(parts.header, random);
  }
  return parts.sealed().copy(reinterpret_cast<char*>(data), max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const int file = memfd_create("checkpoint", 0);
  require(ftruncate(file, 0) == 0 && pwrite(file, data, size, 0) == static_cast<ssize_t>(size),
          "cannot write the input");

  Model model;
  const auto before = model.sample();
  const optim_status loaded = model.load("/proc/self/fd/" + std::to_string(file));
  if (loaded != OPTIM_OK) {
    require(loaded == OPTIM_ERROR_CHECKPOINT, "a refusal has the wrong status");
    require(model.sample() == before, "a refusal changed the optimizer");
    return 0;
  }
  model.take_slot_back();
  for (int i = 0; i < 3; ++i) {
    // Options that contradict each other are the step's to refuse.
    const optim_status stepped = model.step();
    require(stepped == OPTIM_OK || stepped == OPTIM_ERROR_ARGUMENT, "a loaded file cannot step");
  }
  return 0;
}
