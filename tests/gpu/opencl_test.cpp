// OpenCL's buffers have ends and parents, and its queues may be out of order.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <set>

#include "tests/gpu/gpu.h"

namespace optim_test {
namespace {

// Part of a tensor's buffer as a buffer of its own, viewed as a vector of f32.
class SubBuffer {
 public:
  // In bytes. No device asks an origin for more alignment than this.
  static constexpr int64_t kAlignment = 1024;

  // Starts at the `part`th multiple of kAlignment.
  SubBuffer(const Tensor& parent, int64_t part, int64_t size) : size_(size), view_(*parent.c()) {
    constexpr uint32_t kRegion = 0x1220;  // CL_BUFFER_CREATE_TYPE_REGION
    const std::array region{part * kAlignment, 4 * size};
    first = (region[0] - view_.byte_offset) / 4;
    view_.data = opencl().create("clCreateSubBuffer", view_.data, OpenClDevice::kReadWrite, kRegion,
                                 region.data());
    view_.byte_offset = 0;
    view_.shape = &size_;
  }
  SubBuffer(const SubBuffer&) = delete;
  SubBuffer& operator=(const SubBuffer&) = delete;
  ~SubBuffer() { opencl()("clReleaseMemObject", view_.data); }

  [[nodiscard]] const optim_tensor* c() const { return &view_; }

  int64_t first;  // The parent's element where it starts.

 private:
  int64_t size_;
  optim_tensor view_;
};

TEST_F(OpenCl, StepsSubBuffersOfOneBuffer) {
  const Tensor parent = weights(1024);
  const SubBuffer weight(parent, 1, 200), grad(parent, 2, 200);
  Values expected = parent.values();
  for (int64_t i = 0; i < 200; ++i) expected[weight.first + i] -= expected[grad.first + i];
  const Optimizer sgd("sgd", {{"lr", 1}}, {weights(200)});
  check(optim_step(sgd.c(), weight.c(), grad.c(), 1, nullptr));
  EXPECT_EQ(parent.bytes(), f32(expected).bytes());
}

TEST_F(OpenCl, SeesThatSubBuffersOverlapEachOtherAndTheirParent) {
  const Tensor parent = weights(1024);
  const SubBuffer weight(parent, 1, 257), grad(parent, 2, 257);
  const Optimizer sgd("sgd", {}, {weights(257)});
  EXPECT_TRUE(refused(optim_step(sgd.c(), weight.c(), grad.c(), 1, nullptr), {"overlap"}));
  EXPECT_TRUE(
      refused(optim_step(sgd.c(), weight.c(), parent.slice(0, 257).c(), 1, nullptr), {"overlap"}));
  EXPECT_EQ(parent.bytes(), weights(1024).bytes());
}

TEST_F(OpenCl, RefusesAViewThatLeavesItsBuffer) {
  const Tensor parent = weights(1024);
  const SubBuffer part(parent, 1, 64);
  const auto norm_of = [&](int64_t size, int64_t stride, int64_t first) {
    optim_tensor view = *part.c();
    view.shape = &size, view.strides = &stride, view.byte_offset = 4 * first;
    double norm = 0;
    return optim_norm(&view, 1, &norm);
  };
  EXPECT_EQ(norm_of(64, 1, 0), OPTIM_OK);
  EXPECT_EQ(norm_of(64, -1, 63), OPTIM_OK);
  EXPECT_TRUE(refused(norm_of(65, 1, 0), {"buffer"}));
  EXPECT_TRUE(refused(norm_of(64, 1, 1), {"buffer"}));
  EXPECT_TRUE(refused(norm_of(33, 2, 0), {"buffer"}));
  EXPECT_TRUE(refused(norm_of(64, -1, 62), {"buffer"}));
  EXPECT_TRUE(refused(norm_of(1, 1, -1), {"buffer"}));
}

TEST_F(OpenCl, RefusesToWriteAReadOnlyBufferOrToReadAWriteOnlyOne) {
  constexpr uint64_t kWriteOnly = 2, kReadOnly = 4;
  const Tensor values = weights(64);
  const Optimizer sgd("sgd", {}, {values});
  for (const uint64_t access : {kReadOnly, kWriteOnly}) {
    optim_tensor view = *values.c();
    view.byte_offset = 0;
    view.data = opencl().create("clCreateBuffer", device().context(), access, size_t{256}, nullptr);
    const char* flag = access == kReadOnly ? "CL_MEM_READ_ONLY" : "CL_MEM_WRITE_ONLY";
    EXPECT_TRUE(refused(optim_step(sgd.c(), &view, values.c(), 1, nullptr), {flag}));
    const optim_status as_gradient = optim_step(sgd.c(), values.c(), &view, 1, nullptr);
    EXPECT_EQ(as_gradient, access == kReadOnly ? OPTIM_OK : OPTIM_ERROR_ARGUMENT);
    EXPECT_EQ(sgd.param(0).steps, 1);
    opencl()("clReleaseMemObject", view.data);
  }
}

TEST_F(OpenCl, RefusesAQueueThatIsMissingOutOfOrderOrOfAnotherContext) {
  constexpr uint64_t kOutOfOrder = 1;
  const Tensor values = weights(3);
  const auto norm_on = [&](void* queue) {
    optim_tensor view = *values.c();
    view.stream = queue;
    double norm = 0;
    return optim_norm(&view, 1, &norm);
  };
  EXPECT_TRUE(refused(norm_on(nullptr), {"queue"}));
  EXPECT_TRUE(refused(norm_on(other_gpu()->stream), {"context"}));
  void* unordered = device().create_queue(kOutOfOrder);
  EXPECT_TRUE(fails(norm_on(unordered), OPTIM_ERROR_UNSUPPORTED, {"order"}));
  opencl()("clReleaseCommandQueue", unordered);
}

// Stands in for one function of the driver, for a scope. By the ICD extension, each object starts
// with a pointer to its driver's functions, in a fixed order, and the loader calls through that.
template <size_t kIndex, typename... Parameters>
class Interposed {
 public:
  using Function = int32_t (*)(Parameters...);

  explicit Interposed(std::function<int32_t(Function original, Parameters...)> body)
      : entry_((*static_cast<Function**>(
            static_cast<const OpenClDevice&>(test_device()).id()))[kIndex]) {
    const auto page = static_cast<uintptr_t>(getpagesize());
    auto* const at = reinterpret_cast<char*>(&entry_);
    mprotect(at - reinterpret_cast<uintptr_t>(at) % page, page, PROT_READ | PROT_WRITE);
    body_ = std::move(body);
    original_ = entry_;
    entry_ = [](Parameters... arguments) { return body_(original_, arguments...); };
  }
  Interposed(const Interposed&) = delete;
  Interposed& operator=(const Interposed&) = delete;
  ~Interposed() { entry_ = original_; }

 private:
  static inline std::function<int32_t(Function, Parameters...)> body_;
  static inline Function original_;
  Function& entry_;
};

using GetDeviceInfo = Interposed<3, void*, uint32_t, size_t, void*, size_t*>;
using SetKernelArg = Interposed<38, void*, uint32_t, size_t, const void*>;
using GetKernelWorkGroupInfo = Interposed<40, void*, void*, uint32_t, size_t, void*, size_t*>;
using Finish = Interposed<47, void*>;
template <size_t kIndex>
using Transfer =
    Interposed<kIndex, void*, void*, uint32_t, size_t, size_t, void*, uint32_t, void*, void*>;
using Launch = Interposed<59, void*, void*, uint32_t, void*, void*, void*, uint32_t, void*, void*>;

// For a query whose answer has 64 bits.
auto answering(uint32_t query, uint64_t answer) {
  return [=](auto original, auto... arguments) {
    const int32_t status = original(arguments...);
    const std::tuple all(arguments...);
    constexpr size_t kCount = sizeof...(arguments);
    if (std::get<kCount - 4>(all) == query && std::get<kCount - 2>(all) != nullptr)
      std::memcpy(std::get<kCount - 2>(all), &answer, sizeof(answer));
    return status;
  };
}

TEST_F(OpenCl, RefusesAKernelThatTheDeviceCannotHoldBeforeAnythingIsWritten) {
  constexpr uint32_t kWorkGroupSize = 0x11b0, kLocalMemSize = 0x1023;
  // The library asks once for each context, and this one outlives the test with it.
  static const auto& small = *new OpenClDevice();
  const Optimizer sgd("sgd", {{"lr", 1}, {"max_grad_norm", 100}}, {f32({1}).to(small)});
  const Tensors grads{f32({3}).to(small)};
  EXPECT_TRUE(fails((GetKernelWorkGroupInfo(answering(kWorkGroupSize, 64)), sgd.try_step(grads)),
                    OPTIM_ERROR_UNSUPPORTED, {"work-groups of at most 64", "128"}));
  EXPECT_TRUE(fails((GetDeviceInfo(answering(kLocalMemSize, 16)), sgd.try_step(grads)),
                    OPTIM_ERROR_UNSUPPORTED, {"16 bytes of local memory"}));
  sgd.step(grads);
  EXPECT_EQ(sgd.params[0].values(), Values{-2});
}

// Counts the commands that use a buffer on which another queue has unfinished work.
class SharedBuffers {
 public:
  std::atomic<int> clashes = 0;
  std::set<void*> queues;

 private:
  void use(void* queue, void* buffer) {
    const std::lock_guard lock(mutex_);
    for (const auto& [other, held] : unfinished_) clashes += other != queue && held == buffer;
    unfinished_.emplace(queue, buffer);
    queues.insert(queue);
  }
  std::function<int32_t(Transfer<48>::Function, void*, void*, uint32_t, size_t, size_t, void*,
                        uint32_t, void*, void*)>
      transfer_ = [this](auto original, void* queue, void* buffer, auto... rest) {
        use(queue, buffer);
        return original(queue, buffer, rest...);
      };

  std::mutex mutex_;
  std::multimap<void*, void*> unfinished_;
  std::vector<void*> arguments_;

  Transfer<48> read_{transfer_};
  Transfer<49> write_{transfer_};
  SetKernelArg set_{[this](auto original, void* kernel, uint32_t at, size_t size, const void* to) {
    if (size == sizeof(void*) && to != nullptr)
      arguments_.push_back(*static_cast<void* const*>(to));
    return original(kernel, at, size, to);
  }};
  Launch launch_{[this](auto original, void* queue, auto... rest) {
    for (void* buffer : std::exchange(arguments_, {})) {
      if (buffer != nullptr) use(queue, buffer);
    }
    return original(queue, rest...);
  }};
  // Lingers, so that the other threads get as far as they may.
  Finish finish_{[this](auto original, void* queue) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    const std::lock_guard lock(mutex_);
    unfinished_.erase(queue);
    return original(queue);
  }};
};

TEST_F(OpenCl, OffloadUsesNoBufferFromTwoQueuesAtOnce) {
  for (const auto& [tier, site] :
       {std::pair{"cpu", "device"}, {"disk", "device"}, {"cpu", "host"}}) {
    const Options options{{"offload", tier}, {"offload_compute", site}, {"memory_budget", 5 << 20}};
    const Optimizer plain("adam", {}, {weights(1 << 20), weights(99)});
    const Optimizer adam("adam", options, {weights(1 << 20), weights(99)});
    const Tensors grads{weights(1 << 20), weights(99)};
    for (int step = 0; step < 2; ++step) plain.step(grads);
    adam.step(grads);
    {
      SharedBuffers watch;
      adam.step(grads);
      EXPECT_EQ(watch.clashes, 0) << tier << ", " << site;
      EXPECT_EQ(watch.queues.size(), site == std::string("device") ? 3 : 1) << "for overlap";
    }
    EXPECT_EQ(adam.snapshot(), plain.snapshot());
  }
}

// As many phones' and laptops' are.
TEST_F(OpenCl, ADeviceWithoutF64StillClipsAndSkipsButRefusesF64Tensors) {
  // The library asks once for each context, and this one outlives the test with it.
  static const auto& narrow = *new OpenClDevice();
  constexpr uint32_t kDoubleFpConfig = 0x1032;
  const GetDeviceInfo disguise(answering(kDoubleFpConfig, 0));
  Lockstep run("adamw", {{"lr", 0.02}, {"max_grad_norm", 3}, {"loss_scale", "dynamic"}},
               {weights(5).to(narrow), weights(20'011).to(narrow)});
  run.train(2);
  EXPECT_EQ(run.step(moved_to(narrow, {weights(5), f32(filled(20'011, kInf))})).nonfinite_param, 1);
  run.train(2);
  EXPECT_TRUE(run.agrees());

  const Optimizer wide("sgd", {}, {weights(5, OPTIM_F64).to(narrow)});
  EXPECT_TRUE(fails(wide.try_step({wide.params[0].clone()}), OPTIM_ERROR_UNSUPPORTED, {"f64"}));
}

}  // namespace
}  // namespace optim_test
