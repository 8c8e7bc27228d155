#include "tests/support/reference_rules.h"

#include <algorithm>
#include <cmath>

namespace optim_test {
namespace {

Values& slot(ReferenceParam& param, const std::string& name) {
  return param.state.try_emplace(name, param.weight.size(), 0.0).first->second;
}

void add_scaled(Values& target, double factor, const Values& source) {
  for (size_t i = 0; i < target.size(); ++i) target[i] += factor * source[i];
}

// Moves a slot's exponential average towards a power of the gradient.
const Values& average(Values& moment, double decay, const Values& grad, int power) {
  for (size_t i = 0; i < grad.size(); ++i) {
    moment[i] = decay * moment[i] + (1 - decay) * std::pow(grad[i], power);
  }
  return moment;
}

// Sutskever et al. 2013, with the learning rate outside the velocity.
void sgd(const Options& options, Values grad, ReferenceParam& param) {
  const double momentum = number(options, "momentum", 0);
  add_scaled(grad, number(options, "weight_decay", 0), param.weight);
  if (momentum != 0) {
    const auto [entry, first] = param.state.try_emplace("momentum_buffer", grad);
    Values& velocity = entry->second;
    if (!first) {
      velocity = times(velocity, momentum);
      add_scaled(velocity, 1 - number(options, "dampening", 0), grad);
    }
    if (flag(options, "nesterov")) {
      add_scaled(grad, momentum, velocity);
    } else {
      grad = velocity;
    }
  }
  add_scaled(param.weight, -number(options, "lr", 1e-3), grad);
}

// Kingma and Ba 2015; AMSGrad by Reddi et al. 2018; decoupled decay by Loshchilov and Hutter 2019.
void adam(const Options& options, Values grad, ReferenceParam& param) {
  const double lr = number(options, "lr", 1e-3);
  const double beta1 = number(options, "beta1", 0.9);
  const double beta2 = number(options, "beta2", 0.999);
  const double eps = number(options, "eps", 1e-8);
  const double decay = number(options, "weight_decay", 0);
  if (flag(options, "decoupled_weight_decay")) {
    param.weight = times(param.weight, 1 - lr * decay);
  } else {
    add_scaled(grad, decay, param.weight);
  }
  const Values& first = average(slot(param, "exp_avg"), beta1, grad, 1);
  Values second = average(slot(param, "exp_avg_sq"), beta2, grad, 2);
  if (flag(options, "amsgrad")) {
    Values& peak = slot(param, "max_exp_avg_sq");
    for (size_t i = 0; i < grad.size(); ++i) peak[i] = std::max(peak[i], second[i]);
    second = peak;
  }
  const double first_bias = 1 - std::pow(beta1, param.steps);
  const double second_bias = 1 - std::pow(beta2, param.steps);
  for (size_t i = 0; i < grad.size(); ++i) {
    param.weight[i] -= lr * (first[i] / first_bias) / (std::sqrt(second[i] / second_bias) + eps);
  }
}

void adamw(const Options& options, Values grad, ReferenceParam& param) {
  const Options defaults{{"weight_decay", 0.01}, {"decoupled_weight_decay", true}};
  adam(defaults | options, std::move(grad), param);
}

// Tieleman and Hinton 2012; centered by Graves 2013.
void rmsprop(const Options& options, Values grad, ReferenceParam& param) {
  const double alpha = number(options, "alpha", 0.99);
  const double eps = number(options, "eps", 1e-8);
  const double momentum = number(options, "momentum", 0);
  add_scaled(grad, number(options, "weight_decay", 0), param.weight);
  Values variance = average(slot(param, "square_avg"), alpha, grad, 2);
  if (flag(options, "centered")) {
    const Values& centre = average(slot(param, "grad_avg"), alpha, grad, 1);
    for (size_t i = 0; i < grad.size(); ++i) variance[i] -= centre[i] * centre[i];
  }
  for (size_t i = 0; i < grad.size(); ++i) grad[i] /= std::sqrt(std::max(variance[i], 0.0)) + eps;
  if (momentum > 0) {
    Values& velocity = slot(param, "momentum_buffer");
    add_scaled(grad, momentum, velocity);
    velocity = grad;
  }
  add_scaled(param.weight, -number(options, "lr", 1e-2), grad);
}

}  // namespace

void reference_update(const std::string& rule, const Options& options, const Values& grad,
                      ReferenceParam& param) {
  static const std::map<std::string, decltype(&sgd)> rules{
      {"sgd", sgd}, {"adam", adam}, {"adamw", adamw}, {"rmsprop", rmsprop}};
  ++param.steps;
  rules.at(rule)(options, times(grad, flag(options, "maximize") ? -1 : 1), param);
}

const std::vector<Variant>& all_variants() {
  static const std::vector<Variant> variants{
      {"sgd", "sgd", {}},
      {"sgd_momentum", "sgd", {{"momentum", 0.9}}},
      {"sgd_dampened", "sgd", {{"momentum", 0.8}, {"dampening", 0.3}}},
      {"sgd_nesterov", "sgd", {{"momentum", 0.9}, {"nesterov", true}}},
      {"adam", "adam", {}},
      {"adam_amsgrad", "adam", {{"amsgrad", true}, {"beta2", 0.5}}},
      {"adam_decoupled", "adam", {{"decoupled_weight_decay", true}, {"eps", 0.01}}},
      {"adamw", "adamw", {}},
      {"adamw_amsgrad", "adamw", {{"amsgrad", true}, {"beta1", 0.7}, {"beta2", 0.5}}},
      {"adamw_coupled", "adamw", {{"decoupled_weight_decay", false}}},
      {"rmsprop", "rmsprop", {}},
      {"rmsprop_momentum", "rmsprop", {{"momentum", 0.5}, {"eps", 0.01}}},
      {"rmsprop_centered", "rmsprop", {{"centered", true}, {"alpha", 0.9}}},
      {"rmsprop_centered_momentum", "rmsprop", {{"centered", true}, {"momentum", 0.5}}},
  };
  return variants;
}

const std::vector<Variant>& widest_variants() {
  static const std::vector<Variant> variants{
      {"sgd", "sgd", {{"momentum", 0.9}}},
      {"adam", "adam", {{"amsgrad", true}}},
      {"adamw", "adamw", {{"amsgrad", true}}},
      {"rmsprop", "rmsprop", {{"centered", true}, {"momentum", 0.5}}},
  };
  return variants;
}

}  // namespace optim_test
