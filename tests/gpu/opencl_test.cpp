// OpenCL's buffers have ends and parents, and its queues may be out of order.
#include <algorithm>
#include <array>
#include <cstring>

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

// Makes a device deny having f64, as many phones' and laptops' do. By the ICD extension, each
// object starts with a pointer to its driver's functions, and the loader calls through that.
class WithoutF64 {
 public:
  explicit WithoutF64(const OpenClDevice& device) : dispatch_(*static_cast<void***>(device.id())) {
    original_ = dispatch_;
    std::copy_n(original_, functions_.size(), functions_.begin());
    functions_[kGetDeviceInfo] = reinterpret_cast<void*>(&get_device_info);
    dispatch_ = functions_.data();
  }
  WithoutF64(const WithoutF64&) = delete;
  WithoutF64& operator=(const WithoutF64&) = delete;
  ~WithoutF64() { dispatch_ = original_; }

 private:
  static constexpr size_t kGetDeviceInfo = 3;

  static int32_t get_device_info(void* id, uint32_t query, size_t size, void* out,
                                 size_t* written) {
    constexpr uint32_t kDoubleFpConfig = 0x1032;
    const auto ask = reinterpret_cast<decltype(&get_device_info)>(original_[kGetDeviceInfo]);
    const int32_t status = ask(id, query, size, out, written);
    if (query == kDoubleFpConfig && out != nullptr) std::memset(out, 0, size);
    return status;
  }

  static inline void** original_ = nullptr;
  void**& dispatch_;
  std::array<void*, 100> functions_{};  // OpenCL 1.2's that take a device are among these.
};

TEST_F(OpenCl, ADeviceWithoutF64StillClipsAndSkipsButRefusesF64Tensors) {
  // The library asks once for each context, and this one outlives the test with it.
  static const auto& narrow = *new OpenClDevice();
  const WithoutF64 disguise(narrow);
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
