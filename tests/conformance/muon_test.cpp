// Muon's matrix stage against the f64 reference: shapes, spectra, options and errors.
#include <cmath>

#include "tests/conformance/machine.h"
#include "tests/support/support.h"

namespace optim_test {
namespace {

Tensor matrix(const Shape& shape, const Values& values) { return f32(values).view(shape); }

// The first step from zero, so that no weight hides the error of its update.
Values first_update(const Options& options, const Tensor& grad) {
  const Optimizer muon("muon", Options{{"lr", 1}} | options,
                       {Tensor::zeros(OPTIM_F32, grad.shape())});
  muon.step({grad});
  return muon.params[0].values();
}

void expect_accurate(const Options& options, const Tensor& grad) {
  ReferenceOptimizer reference("muon", Options{{"lr", 1}} | options);
  reference.add(Tensor::zeros(cpu(), OPTIM_F32, grad.shape()), 0);
  reference.step({grad}, 1);
  const Values& expected = reference.params[0].weight;
  Values error = first_update(options, grad);
  add_scaled(error, -1, expected);
  EXPECT_GT(l2_norm(expected), 0);
  EXPECT_LE(l2_norm(error), 1e-3 * l2_norm(expected))
      << testing::PrintToString(grad.shape()) << describe(options);
}

// A sum of outer products, each of which is `decay` times the one before.
Tensor of_rank(const Shape& shape, int rank, double decay) {
  Random random(rank);
  Values values(shape[0] * shape[1]);
  for (int term = 0; term < rank; ++term) {
    const Values left = random.values(shape[0], std::pow(decay, term)),
                 right = random.values(shape[1]);
    for (size_t i = 0; i < values.size(); ++i)
      values[i] += left[i / shape[1]] * right[i % shape[1]];
  }
  return matrix(shape, values);
}

const std::vector<Shape> kAspects{{40, 130}, {130, 40}, {51, 51}};

// Amsel et al. 2025, with their safety factor of 1.01. The first five together multiply a small
// singular value by a thousand.
const Options kPolarExpress{
    {"ns_coefficients",
     "[[8.2051, -22.9019, 16.4607], [4.0664, -2.8611, 0.5184], [3.9096, -2.8233, 0.5250],"
     " [3.2855, -2.4153, 0.4852], [2.2779, -1.6198, 0.3985], [1.875, -1.25, 0.375]]"}};

TEST(Muon, IsAccurateInEveryShapeAroundATile) {
  const Shape lengths =
      on_a_gpu() ? Shape{1, 2, 33} : Shape{1, 2, 3, 4, 7, 8, 9, 23, 24, 25, 32, 33, 48, 49};
  for (const int64_t rows : lengths) {
    for (const int64_t columns : lengths) expect_accurate({}, weights({rows, columns}));
  }
}

// Blocks are 192 wide and 384 deep, and a matrix of over 4 Mi elements has a wave to itself.
TEST(Muon, IsAccurateAcrossTheEdgesOfBlocks) {
  SKIP_ON_A_GPU("its products are the caller's");
  for (const Shape& shape : {Shape{5, 191}, {192, 5}, {5, 384}, {385, 5}, {50, 769}, {193, 197}})
    expect_accurate({}, weights(shape));
  expect_accurate({{"ns_steps", 2}}, weights({386, 385}));
  expect_accurate({{"ns_steps", 1}}, weights({3, 1'400'001}));
}

TEST(Muon, IsAccurateForGradientsOfLowRankOrNearlySo) {
  for (const Options& options : {Options{}, kPolarExpress}) {
    for (const Shape& shape : kAspects) {
      for (const auto& [rank, decay] :
           {std::pair{1, 1.0}, {2, 1e-3}, {5, 1.0}, {40, 0.7}, {40, 0.9}}) {
        SCOPED_TRACE(rank);
        expect_accurate(options, of_rank(shape, rank, decay));
      }
      // All rounding errors of its sums lean one way.
      expect_accurate(options, matrix(shape, filled(shape[0] * shape[1], 0.1)));
    }
  }
}

TEST(Muon, IsAccurateForGradientsWhoseSquaresLeaveF32sRange) {
  for (const Shape& shape : kAspects) {
    for (const double magnitude : {3e38, 1e20, 1e-9, 1e-30}) {
      SCOPED_TRACE(magnitude);
      const Tensor grad = matrix(shape, times(weights(shape).values(), magnitude));
      expect_accurate({{"eps", 0}, {"momentum", 0}}, grad);
      expect_accurate({}, grad);
    }
  }
}

TEST(Muon, TakesF64GradientsOfAnySizeForF64Weights) {
  for (const Shape& shape : {Shape{40, 130}, {130, 40}}) {
    const Options options{{"lr", 1}, {"eps", 0}, {"column_splits", 2}};
    const Values grad = weights(shape).values(), expected = first_update(options, weights(shape));
    for (const double magnitude : {1e300, 1e60, 1.0, 1e-60, 1e-300}) {
      const Optimizer muon("muon", options, {Tensor::zeros(OPTIM_F64, shape)});
      muon.step({Tensor(OPTIM_F64, times(grad, magnitude)).view(shape)});
      Values error = muon.params[0].values();
      add_scaled(error, -1, expected);
      EXPECT_LE(l2_norm(error), 1e-3 * l2_norm(expected)) << magnitude;
    }
  }
}

TEST(Muon, LeavesAWeightAloneUnderAZeroGradient) {
  for (const Shape& shape : kAspects) {
    for (const double eps : {1e-7, 1e-300, 0.0}) {
      const Optimizer muon("muon", {{"eps", eps}, {"weight_decay", 0}}, {weights(shape)});
      for (int step = 0; step < 2; ++step) muon.step({Tensor::zeros(OPTIM_F32, shape)});
      EXPECT_TRUE(muon.params[0].bytes() == weights(shape).bytes()) << eps;
    }
  }
}

TEST(Muon, IsAccurateForAnyNumberOfIterations) {
  for (const Options& options :
       {Options{}, kPolarExpress, {{"ns_coefficients", "[1.5, -0.5, 0]"}}}) {
    for (int steps = 0; steps <= 12; ++steps) {
      for (const Shape& shape : {Shape{9, 30}, {30, 9}, {17, 17}})
        expect_accurate(options | Options{{"ns_steps", steps}}, weights(shape));
    }
  }
}

TEST(Muon, AdjustsItsRateToEachMatrixOfAKernelAStackOrASplit) {
  for (const Option& adjustment :
       {Option(kNone), {"original"}, {"match_rms_adamw"}, {"spectral_unclamped"}}) {
    for (const Options& cut :
         std::vector<Options>{{},
                              {{"stacked", true}},
                              {{"row_splits", 3}},
                              {{"column_splits", 2}},
                              {{"stacked", true}, {"row_splits", 3}, {"column_splits", 2}}}) {
      for (const Shape& shape : {Shape{6, 50}, {51, 6}, {3, 9, 14}, {6, 2, 3, 4}})
        expect_accurate(cut | Options{{"adjust_lr_fn", adjustment}}, weights(shape));
    }
  }
}

TEST(Muon, TakesAKernelInEitherLayoutAsTheMatrixOfItsFilters) {
  for (const Shape& shape : {Shape{8, 3, 3, 3}, {64, 1, 3, 3}}) {
    const int64_t filter = 9 * shape[1];
    const auto channels_last = [&](const Values& values) {
      Tensor tensor = f32(values).view(shape, {filter, 1, 3 * shape[1], shape[1]});
      tensor.assign(values);
      return tensor;
    };
    const Values grad = weights(shape).values();
    const Values flat = first_update({}, matrix({shape[0], filter}, grad));
    EXPECT_EQ(first_update({}, matrix(shape, grad)), flat);
    const Optimizer muon("muon", {{"lr", 1}}, {channels_last(filled(std::ssize(grad), 0))});
    muon.step({channels_last(grad)});
    EXPECT_EQ(muon.params[0].values(), flat);
  }
  // Without iterations the update has a norm of 1, times the adjustment.
  EXPECT_NEAR(l2_norm(first_update({{"ns_steps", 0}}, weights({64, 1, 3, 3}))), 8.0 / 3, 1e-6);
}

TEST(Muon, StepsOnAWindowAsOnItsMean) {
  const Shape shape{7, 4};
  const Optimizer muon("muon", {{"lr", 1}, {"accumulation_steps", 4}},
                       {Tensor::zeros(OPTIM_F32, shape)});
  Random random(1);
  Values mean = filled(28, 0);
  for (int batch = 0; batch < 4; ++batch) {
    const Tensor grad = Tensor(OPTIM_BF16, random.values(28)).view(shape);  // Their sums are exact.
    add_scaled(mean, 0.25, grad.values());
    muon.step({grad});
  }
  EXPECT_EQ(muon.params[0].values(), first_update({}, matrix(shape, mean)));
}

TEST(Muon, FollowsOptionsThatDifferByGroupAndByStep) {
  Lockstep run("muon", {{"lr", 0.1}}, {weights({6, 10}), weights({0, 4}), weights({10, 6})});
  run.add_group({{"ns_steps", 2}}, {weights({6, 10}), weights({3, 0, 2}), weights({6, 10})});
  run.add_group(kPolarExpress, {weights({6, 10}), weights({2, 6, 10})});
  for (const Options& change : std::vector<Options>{{},
                                                    {{"stacked", true}, {"momentum", 0.5}},
                                                    {{"ns_steps", 7}, {"eps", 10}},
                                                    {{"ns_coefficients", "[2, -1.5, 0.5]"}},
                                                    {{"row_splits", 2}, {"ns_steps", 0}}}) {
    run.set(change);
    run.train(1);
    EXPECT_TRUE(run.agrees()) << describe(change);
  }
}

TEST(Muon, KeepsANanToItsOwnMatrix) {
  Values grad = weights(3 * 20).values();
  const Values clean = first_update({{"stacked", true}}, matrix({3, 4, 5}, grad));
  grad[25] = kNan;
  const Values spoilt = first_update({{"stacked", true}}, matrix({3, 4, 5}, grad));
  for (size_t i = 0; i < grad.size(); ++i)
    EXPECT_TRUE(i / 20 == 1 ? std::isnan(spoilt[i]) : spoilt[i] == clean[i]) << i;
}

// Threads share the first two matrices, or take them whole, and waves end in different places.
TEST(Threads, AnyCountAndAnyPaceGiveMuonTheSameBits) {
  SKIP_ON_A_GPU("its products are the caller's");
  const Recipe recipe{"", "muon", {{"stacked", true}, {"ns_steps", 4}}};
  const std::vector<Shape> shapes{{301, 430},  {401, 290}, {5, 70, 90},
                                  {2, 90'001}, {90, 70},   {1, 1}};
  const Tensors grads = recipe.gradients(recipe.start(shapes));
  const auto trained = [&](int32_t count, std::optional<optim_pace> pace) {
    const ThreadCount threads(count);
    const Optimizer muon = recipe.start(shapes);
    if (!pace) {
      muon.step(grads);
      return muon.snapshot();
    }
    check(optim_begin_step(muon.c(), c_array(muon.params).data(), c_array(grads).data(),
                           muon.count(), 1, nullptr, 0, *pace));
    int slices = 0;
    for (int32_t done = 0; done == 0; ++slices) check(optim_advance(muon.c(), 0, &done));
    EXPECT_TRUE(pace == OPTIM_BACKGROUND || slices > 100) << "a slice is part of one product";
    return muon.snapshot();
  };
  const Snapshot expected = trained(1, {});
  for (const int32_t count : {2, 3, 7}) EXPECT_EQ(trained(count, {}), expected) << count;
  for (const optim_pace pace : {OPTIM_SLICED, OPTIM_BACKGROUND})
    EXPECT_EQ(trained(3, pace), expected);
}

TEST(Muon, RefusesAVectorOrAScalarAndSaysWhereItBelongs) {
  for (const Shape& shape : {Shape{5}, {}}) {
    const Optimizer muon("muon");
    const Tensors params{weights({2, 2}), weights(shape)};
    EXPECT_TRUE(refused(optim_add_params(muon.c(), 0, nullptr, c_array(params).data(), 2),
                        {"'1'", "matrices", "adamw"}));
    EXPECT_EQ(muon.plan().weight_bytes, 0);

    const Optimizer late("adamw", {}, params);
    late.set({{"rule", "muon"}}, 0);
    const Snapshot before = late.snapshot();
    EXPECT_TRUE(refused(late.try_step({weights({2, 2}), weights(shape)}), {"'1'", "matrices"}));
    EXPECT_EQ(late.snapshot(), before);
  }
}

TEST(Muon, RefusesUnequalPartsSparseGradientsAndShardsWithNothingWritten) {
  const Optimizer muon("muon", {}, {weights({6, 6}), weights({4, 9})});
  muon.train(1);
  const Snapshot before = muon.snapshot();
  const Tensors grads{weights({6, 6}), weights({4, 9})};
  OPTIM_INIT(optim_memory_plan, plan);
  for (const auto& [key, parts] : {std::pair{"row_splits", 3}, {"column_splits", 2}}) {
    muon.set({{key, parts}});
    EXPECT_TRUE(refused(muon.try_step(grads), {"'1'", "4 by 9", key}));
    EXPECT_TRUE(refused(optim_plan_memory(muon.c(), &plan), {"'1'", key}));
    muon.set({{key, 1}});
  }
  EXPECT_TRUE(
      refused(muon.try_step({grads[0], weights({1, 9}).with_rows(Shape{2})}), {"muon", "sparse"}));
  check(optim_declare_shard(muon.c(), 1, 72, 1));
  EXPECT_TRUE(fails(muon.try_step(grads), OPTIM_ERROR_UNSUPPORTED, {"'1' is a shard", "muon"}));
  EXPECT_EQ(muon.snapshot(), before);
}

TEST(Muon, RefusesCoefficientsThatAreNotTriplesOfNumbers) {
  const Optimizer muon("muon");
  for (const char* text :
       {"[]", "[[]]", "3", "[1, 2]", "[1, 2, 3, 4]", "[[1, 2, 3], 4]", "[1, 2, 3", "[1, 2, true]",
        "[1, 2, 1e999]", "[1, 2, 1e39]", "[[[1, 2, 3]]]"}) {
    EXPECT_TRUE(refused(muon.try_set("ns_coefficients", text), {"ns_coefficients", "three"}))
        << text;
  }
}

}  // namespace
}  // namespace optim_test
