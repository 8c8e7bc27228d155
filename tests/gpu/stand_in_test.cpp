// The stand-in catches what it is there to catch.
#include <string>

#include "tests/gpu/gpu.h"

namespace optim_test {
namespace {

class StandInDeathTest : public StandIn {
 protected:
  // Runs 64 threads with 256 bytes of shared memory. %r0 is the thread, and %rd0 is `tensor`.
  static void run(const Tensor& tensor, const std::string& body) {
    const std::string text =
        ".entry probe(.param .u64 p) { ld.param.u64 %rd0, [p]; mov.u32 %r0, %tid.x;" + body + "}";
    void *module = nullptr, *function = nullptr, *address = tensor.c()->data;
    void* argument = static_cast<void*>(&address);
    device()("cuModuleLoadData", &module, text.c_str());
    device()("cuModuleGetFunction", &function, module, "probe");
    device()("cuLaunchKernel", function, 1U, 1U, 1U, 64U, 1U, 1U, 256U, device().stream, &argument,
             nullptr);
    device()("cuStreamSynchronize", device().stream);
  }
};

TEST_F(StandInDeathTest, StopsAKernelThatAGpuMightGetWrong) {
  const Tensor tensor = weights(64);
  const auto reverse = [](const std::string& between) {
    return "mul.wide.u32 %rd1, %r0, 4; add.s64 %rd2, %rd0, %rd1; ld.global.f32 %f0, [%rd2];"
           "st.shared.f32 [%rd1], %f0;" +
           between +
           "sub.s64 %rd3, 252, %rd1; ld.shared.f32 %f1, [%rd3]; st.global.f32 [%rd2], %f1;";
  };
  run(tensor, reverse("bar.sync 0;"));
  EXPECT_EQ(tensor.values(), weights(64).view({64}, {-1}, 63).values());

  for (const auto& [body, complaint] : std::vector<std::pair<std::string, const char*>>{
           {reverse(""), "races in shared memory"},
           {"ld.global.v2.f32 {%f0, %f1}, [%rd0+4];", "misaligned"},
           {"ld.global.f32 %f0, [%rd0+384];", "outside this device's allocations"},
           {"ld.shared.f32 %f0, [256];", "outside 256 bytes"},
           {"setp.lt.s32 %p0, %r0, 5; @%p0 bar.sync 0; bar.sync 0;", "different barriers"},
           {"mul.f32 %f0, %f0, %f0;", "does not know"},
           {"sqrt.approx.f32 %f0, %f0;", "does not know"}}) {
    EXPECT_DEATH(run(tensor, body), complaint);
  }
  EXPECT_DEATH(run(tensor.to(*other_gpu()), "ld.global.f32 %f0, [%rd0];"), "outside this device's");
}

TEST_F(StandInDeathTest, StopsACallThatTheDriverForbids) {
  const Tensor tensor = weights(64);
  EXPECT_DEATH(cuda()("cuStreamSynchronize", device().stream), "no context is current");
  EXPECT_DEATH(device()("cuStreamSynchronize", other_gpu()->stream), "of the current context");
  EXPECT_DEATH(device()("cuMemFree_v2", tensor.c()->data), "not the start");
  Bytes too_many(4096);
  EXPECT_DEATH(device().read(tensor.c()->data, 0, too_many), "not in a device allocation");
  EXPECT_FALSE(cuda().has("cuMemAlloc")) << "that one takes 32-bit pointers";
}

TEST_F(StandInDeathTest, StopsWhatWouldSpoilACapture) {
  void *event = nullptr, *memory = nullptr;
  device()("cuEventCreate", &event, 0U);
  device()("cuEventRecord", event, device().stream);
  void* const elsewhere = other_stream().stream;
  const auto relaxed = [](const auto&... call) {
    int32_t mode = 2;
    device()("cuThreadExchangeStreamCaptureMode", &mode);
    device()(call...);
  };
  const Graph graph([&] {
    EXPECT_DEATH(device()("cuMemAlloc_v2", &memory, size_t{4}), "not permitted");
    EXPECT_DEATH(device()("cuEventSynchronize", event), "not permitted");
    EXPECT_DEATH(device()("cuStreamSynchronize", elsewhere), "not permitted");
    EXPECT_DEATH(device()("cuStreamWaitEvent", device().stream, event, 0U), "bounds of a capture");
    EXPECT_DEATH(relaxed("cuStreamSynchronize", device().stream), "is being captured");
    EXPECT_DEATH(relaxed("cuCtxSynchronize"), "is being captured");
    device()("cuEventRecord", event, device().stream);
    EXPECT_DEATH(relaxed("cuEventSynchronize", event), "recorded in a capture");
  });
  device()("cuEventDestroy_v2", event);
}

TEST_F(StandIn, DoesNoWorkUntilItsStreamIsWaitedFor) {
  const Tensor source = f32({1}), target = f32({0}), witness = target.to(other_stream());
  queue_copy(source, target);
  queue_copy(target, witness);
  EXPECT_EQ(witness.values(), Values{0});
  EXPECT_EQ(target.values(), Values{1});
}

}  // namespace
}  // namespace optim_test
