// No driver survives a fork.
#include <sys/wait.h>
#include <unistd.h>
#include <optional>

#include "tests/gpu/gpu.h"

namespace optim_test {
namespace {

TEST_F(Gpu, IsRefusedToAForkedChildWhichCanStillUseTheCpu) {
  const Tensors grads{weights(300)};
  std::optional<Optimizer> inherited;
  inherited.emplace("adam", Options{{"max_grad_norm", 1}}, Tensors{weights(300)});
  inherited->step(grads);
  const Tensor weight = inherited->params[0];  // Or the child would free it through the driver.

  const pid_t child = fork();
  ASSERT_GE(child, 0);
  if (child == 0) {
    alarm(30);  // Turns a deadlock into a failure.
    float value = -3;
    const optim_tensor on_cpu = OPTIM_TENSOR(&value, OPTIM_F32, 0, nullptr);
    double norm = 0;
    EXPECT_TRUE(fails(inherited->try_step(grads), OPTIM_ERROR_STATE, {"forked"}));
    EXPECT_TRUE(fails(optim_read_state(inherited->c(), 0, "exp_avg", grads[0].c()),
                      OPTIM_ERROR_STATE, {"forked"}));
    EXPECT_TRUE(fails(optim_norm(grads[0].c(), 1, &norm), OPTIM_ERROR_STATE, {"forked"}));
    inherited.reset();
    EXPECT_EQ(optim_norm(&on_cpu, 1, &norm), OPTIM_OK);
    EXPECT_EQ(norm, 3);
    std::_Exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  inherited->step(grads);
  EXPECT_EQ(inherited->param(0).steps, 2);
}

}  // namespace
}  // namespace optim_test
