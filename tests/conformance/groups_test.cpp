// Groups and parameters: adding, naming, describing and removing them.
#include <array>
#include <string>
#include <utility>

#include "tests/support/support.h"

namespace optim_test {
namespace {

int64_t param_count(const Optimizer& optimizer) {
  int64_t count = -1;
  check(optim_param_count(optimizer.c(), &count));
  return count;
}

TEST(Groups, HaveTheirOwnHyperparametersAndMayJoinBetweenSteps) {
  Lockstep run("adamw", {{"lr", 0.02}}, {weights(37)});
  run.train(2);
  const int64_t group = run.add_group({{"lr", 0.1}, {"amsgrad", true}, {"maximize", true}},
                                      {weights(67, OPTIM_BF16)});
  run.train(2);
  run.add(weights(5), 0);
  run.set({{"weight_decay", 0.2}}, group);
  run.train(2);
  EXPECT_TRUE(run.agrees());
}

TEST(Groups, InheritWhatWasSetForAllAndNotWhatWasSetForOne) {
  Optimizer sgd("sgd", {{"lr", 0.5}});
  sgd.set({{"lr", 0.25}}, 0);
  EXPECT_EQ(sgd.add_group(), 1);
  EXPECT_EQ(sgd.get("lr", 0), Option(0.25));
  EXPECT_EQ(sgd.get("lr", 1), Option(0.5));
  EXPECT_EQ(sgd.get("lr"), Option(0.5));

  sgd.set({{"lr", 2.0}});
  EXPECT_EQ(sgd.add_group(), 2);
  for (const int64_t group : {0, 1, 2}) EXPECT_EQ(sgd.get("lr", group), Option(2.0));
}

TEST(Groups, OneThatDoesNotExistIsRefused) {
  const Optimizer sgd("sgd");
  double lr = 0;
  EXPECT_TRUE(refused(sgd.try_set("lr", 0.1, 1), {"group"}));
  EXPECT_TRUE(refused(optim_get_float(sgd.c(), 1, "lr", &lr), {"group"}));
  for (const int64_t group : {1, int{OPTIM_ALL_GROUPS}}) {
    EXPECT_TRUE(refused(optim_add_params(sgd.c(), group, nullptr, f32({1}).c(), 1), {"group"}));
  }
}

TEST(Groups, CanBeRemovedOnceEmptyExceptTheFirst) {
  Optimizer sgd("sgd", {{"lr", 1}}, {f32({0})});
  sgd.add_group({{"lr", 2}});
  sgd.add_group({}, {f32({0})});
  EXPECT_TRUE(fails(optim_remove_groups(sgd.c(), 1), OPTIM_ERROR_STATE, {"group 2", "'1'"}));
  for (const int64_t first : {-1, 0, 4}) {
    EXPECT_TRUE(refused(optim_remove_groups(sgd.c(), first), {"group"}));
  }
  check(optim_remove_groups(sgd.c(), 3));
  EXPECT_EQ(sgd.measure({f32({3}), f32({4})}), (Values{3, 0, 4}));

  check(optim_remove_params(sgd.c(), 1));
  sgd.params.pop_back();
  check(optim_remove_groups(sgd.c(), 1));
  EXPECT_EQ(sgd.measure({f32({3})}), Values{3});
  EXPECT_EQ(sgd.get("lr", sgd.add_group()), Option(1.0));
}

TEST(Params, AreNumberedAcrossGroupsAndDescribed) {
  Optimizer sgd("sgd", {}, {weights(3)});
  std::string name = "blöck.重み \"0\"\n";
  sgd.add(weights(24, OPTIM_F16).view({2, 3, 4}), sgd.add_group(), name.c_str());
  sgd.add(weights(1).view({}), 0);
  const std::string original = std::exchange(name, std::string(name.size(), 'x'));
  sgd.step({Tensor(), weights(24).view({2, 3, 4}), Tensor()});

  const optim_param_info info = sgd.param(1);
  EXPECT_EQ(info.name, original);
  EXPECT_EQ(info.dtype, OPTIM_F16);
  EXPECT_EQ(Shape(info.shape, info.shape + info.ndim), (Shape{2, 3, 4}));
  EXPECT_EQ((Shape{info.elements, info.group, info.steps}), (Shape{24, 1, 1}));
  const optim_param_info last = sgd.param(2);
  EXPECT_STREQ(last.name, "2");
  EXPECT_EQ((Shape{last.ndim, last.elements, last.group, last.steps}), (Shape{0, 1, 0, 0}));

  OPTIM_INIT(optim_param_info, past_the_end);
  EXPECT_TRUE(refused(optim_get_param(sgd.c(), 3, &past_the_end)));
}

TEST(Params, AreAddedAllOrNone) {
  Optimizer sgd("sgd");
  sgd.add(weights(3), 0, "taken");
  const Tensors pair{weights(3), weights(3)};
  const auto add = [&](std::array<const char*, 2> names, const Tensors& params) {
    return optim_add_params(sgd.c(), 0, names.data(), c_array(params).data(), 2);
  };
  EXPECT_TRUE(refused(add({"new", "taken"}, pair), {"taken"}));
  EXPECT_TRUE(refused(add({"new", "new"}, pair), {"new"}));
  EXPECT_TRUE(refused(add({"2", nullptr}, pair), {"2"}));
  for (const optim_dtype dtype : {OPTIM_I16, OPTIM_I8, OPTIM_U8, OPTIM_Q8}) {
    EXPECT_TRUE(refused(add({"new", "ints"}, {pair[0], Tensor::zeros(dtype, {3})}), {"ints"}));
  }
  EXPECT_TRUE(refused(add({"new", "absent"}, {pair[0], Tensor()})));
  EXPECT_EQ(param_count(sgd), 1);
  EXPECT_EQ(add({"new", nullptr}, pair), OPTIM_OK);
  EXPECT_EQ(param_count(sgd), 3);
}

TEST(Params, ANameThatIsNotUtf8IsRefused) {
  for (const char* name : {"\xff", "cut short \xe9\x87"}) {
    EXPECT_TRUE(
        refused(optim_add_params(Optimizer("sgd").c(), 0, &name, f32({1}).c(), 1), {"UTF-8"}));
  }
}

TEST(Params, OnceRemovedFreeTheirStateAndTheirNames) {
  Optimizer adam("adam", {}, {weights(37)});
  adam.add(weights(67), 0, "head");
  adam.train(2);
  const int64_t bytes_of_both = adam.stats().state_bytes;
  const Values kept = adam.state(0, "exp_avg");

  EXPECT_TRUE(refused(optim_remove_params(adam.c(), 3)));
  check(optim_remove_params(adam.c(), 1));
  adam.params.pop_back();
  EXPECT_EQ(param_count(adam), 1);
  EXPECT_EQ(adam.stats().state_bytes, bytes_of_both - 2 * 4 * 67 - 8);
  EXPECT_EQ(adam.state(0, "exp_avg"), kept);

  adam.add(weights(5, OPTIM_F64), 0, "head");
  adam.train(1);
  EXPECT_EQ(adam.param(0).steps, 3);
  EXPECT_EQ(adam.param(1).steps, 1);
}

TEST(Params, AStepRefusesTensorsThatDifferFromThoseAddedAndWritesNothing) {
  Optimizer adam("adam", {}, {weights(5)});
  adam.add(weights(6).view({2, 3}), 0, "head");
  adam.train(1);
  const Snapshot before = adam.snapshot();
  const Tensors params = adam.params;
  const Tensors grads{weights(5), weights(6).view({2, 3})};

  for (const Tensor& wrong : {weights(6), weights(6).view({3, 2}), weights(6).view({2, 3, 1}),
                              Tensor::zeros(OPTIM_I16, {2, 3})}) {
    EXPECT_TRUE(refused(adam.try_step({grads[0], wrong}), {"head"}));
    adam.params[1] = wrong;
    EXPECT_TRUE(refused(adam.try_step(grads), {"head"}));
    adam.params = params;
  }
  adam.params[1] = weights(6, OPTIM_F64).view({2, 3});
  EXPECT_TRUE(refused(adam.try_step(grads), {"head"}));
  adam.params = params;
  EXPECT_TRUE(refused(adam.try_step({grads[0]})));
  EXPECT_EQ(adam.snapshot(), before);
  EXPECT_EQ(adam.stats().micro_batches, 1);
}

TEST(Params, AnOptimizerWithoutAnyCannotStep) {
  const Optimizer sgd("sgd");
  EXPECT_TRUE(fails(sgd.try_step({}), OPTIM_ERROR_STATE, {"parameters"}));
  EXPECT_TRUE(fails(optim_accumulate(sgd.c(), c_array({}).data(), 0, 1, nullptr), OPTIM_ERROR_STATE,
                    {"parameters"}));
}

}  // namespace
}  // namespace optim_test
