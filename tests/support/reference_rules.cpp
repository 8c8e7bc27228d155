#include "tests/support/reference_rules.h"

#include <algorithm>
#include <cmath>

namespace optim_test {
namespace {

Values& slot(ReferenceParam& param, const std::string& name, double initial = 0) {
  return param.state.try_emplace(name, param.weight.size(), initial).first->second;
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

void decay_either_way(const Options& options, double lr, Values& grad, Values& weight) {
  const double decay = number(options, "weight_decay", 0);
  if (flag(options, "decoupled_weight_decay")) {
    weight = times(weight, 1 - lr * decay);
  } else {
    add_scaled(grad, decay, weight);
  }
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
  decay_either_way(options, lr, grad, param.weight);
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

// Duchi et al. 2011.
void adagrad(const Options& options, Values grad, ReferenceParam& param) {
  const double lr = number(options, "lr", 1e-2) /
                    (1 + static_cast<double>(param.steps - 1) * number(options, "lr_decay", 0));
  const double eps = number(options, "eps", 1e-10);
  add_scaled(grad, number(options, "weight_decay", 0), param.weight);
  Values& sum = slot(param, "sum", number(options, "initial_accumulator_value", 0));
  for (size_t i = 0; i < grad.size(); ++i) {
    sum[i] += grad[i] * grad[i];
    param.weight[i] -= lr * grad[i] / (std::sqrt(sum[i]) + eps);
  }
}

// Zeiler 2012.
void adadelta(const Options& options, Values grad, ReferenceParam& param) {
  const double rho = number(options, "rho", 0.9);
  const double eps = number(options, "eps", 1e-6);
  add_scaled(grad, number(options, "weight_decay", 0), param.weight);
  const Values& squares = average(slot(param, "square_avg"), rho, grad, 2);
  Values& deltas = slot(param, "acc_delta");
  for (size_t i = 0; i < grad.size(); ++i)
    grad[i] *= std::sqrt((deltas[i] + eps) / (squares[i] + eps));
  average(deltas, rho, grad, 2);
  add_scaled(param.weight, -number(options, "lr", 1), grad);
}

// Kingma and Ba 2015, algorithm 2, and the cap that docs/rules.md gives for narrow state.
void adamax(const Options& options, Values grad, ReferenceParam& param) {
  const double lr = number(options, "lr", 2e-3);
  const double beta1 = number(options, "beta1", 0.9);
  const double beta2 = number(options, "beta2", 0.999);
  const double eps = number(options, "eps", 1e-8);
  const bool narrow =
      number(options, "state_bits", 32) < 32 &&
      static_cast<double>(grad.size()) >= number(options, "min_quantized_size", 4096);
  const double cap = narrow ? 4 : kInf;
  add_scaled(grad, number(options, "weight_decay", 0), param.weight);
  const Values& first = average(slot(param, "exp_avg"), beta1, grad, 1);
  Values& norm = slot(param, "exp_inf");
  const double bias = 1 - std::pow(beta1, param.steps);
  for (size_t i = 0; i < grad.size(); ++i) {
    norm[i] = std::max(beta2 * norm[i], std::abs(grad[i]) + eps);
    param.weight[i] -= lr * std::clamp(first[i] / bias / norm[i], -cap, cap);
  }
}

// Dozat 2016.
void nadam(const Options& options, Values grad, ReferenceParam& param) {
  const double lr = number(options, "lr", 2e-3);
  const double beta1 = number(options, "beta1", 0.9);
  const double beta2 = number(options, "beta2", 0.999);
  const double eps = number(options, "eps", 1e-8);
  const double psi = number(options, "momentum_decay", 4e-3);
  const auto t = static_cast<double>(param.steps);
  const double mu = beta1 * (1 - 0.5 * std::pow(0.96, t * psi));
  const double next_mu = beta1 * (1 - 0.5 * std::pow(0.96, (t + 1) * psi));
  const double product = param.state.try_emplace("mu_product", 1, 1.0).first->second[0] *= mu;
  decay_either_way(options, lr, grad, param.weight);
  const Values& first = average(slot(param, "exp_avg"), beta1, grad, 1);
  const Values& second = average(slot(param, "exp_avg_sq"), beta2, grad, 2);
  const double second_bias = 1 - std::pow(beta2, t);
  for (size_t i = 0; i < grad.size(); ++i) {
    const double ahead =
        next_mu * first[i] / (1 - product * next_mu) + (1 - mu) * grad[i] / (1 - product);
    param.weight[i] -= lr * ahead / (std::sqrt(second[i] / second_bias) + eps);
  }
}

// Liu et al. 2020, with the threshold of their code. Their rho cancels, so it has extra digits.
void radam(const Options& options, Values grad, ReferenceParam& param) {
  const double lr = number(options, "lr", 1e-3);
  const double beta1 = number(options, "beta1", 0.9);
  const double beta2 = number(options, "beta2", 0.999);
  const double eps = number(options, "eps", 1e-8);
  const long double faded = std::pow(static_cast<long double>(beta2), param.steps);
  const long double limit = 2.0L / (1 - beta2) - 1;
  const long double rho = limit - 2 * param.steps * faded / (1 - faded);
  const auto rectifier =
      static_cast<double>((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho));
  decay_either_way(options, lr, grad, param.weight);
  const Values& first = average(slot(param, "exp_avg"), beta1, grad, 1);
  const Values& second = average(slot(param, "exp_avg_sq"), beta2, grad, 2);
  const double first_bias = 1 - std::pow(beta1, param.steps);
  const double second_bias = 1 - std::pow(beta2, param.steps);
  for (size_t i = 0; i < grad.size(); ++i) {
    const double rate =
        rho > 5 ? std::sqrt(rectifier * second_bias) / (std::sqrt(second[i]) + eps) : 1;
    param.weight[i] -= lr * rate * first[i] / first_bias;
  }
}

// Chen et al. 2023, algorithm 2.
void lion(const Options& options, Values grad, ReferenceParam& param) {
  const double lr = number(options, "lr", 1e-4);
  const double decay = number(options, "weight_decay", 0);
  const double beta1 = number(options, "beta1", 0.9);
  const Values before = slot(param, "exp_avg");
  average(slot(param, "exp_avg"), number(options, "beta2", 0.99), grad, 1);
  grad = times(grad, 1 - beta1);
  add_scaled(grad, beta1, before);
  for (size_t i = 0; i < grad.size(); ++i) {
    const double sign = grad[i] == 0 ? 0 : std::copysign(1, grad[i]);
    param.weight[i] -= lr * (sign + decay * param.weight[i]);
  }
}

}  // namespace

void reference_update(const std::string& rule, const Options& options, const Values& grad,
                      ReferenceParam& param) {
  static const std::map<std::string, decltype(&sgd)> rules{
      {"sgd", sgd},         {"adam", adam},         {"adamw", adamw},   {"rmsprop", rmsprop},
      {"adagrad", adagrad}, {"adadelta", adadelta}, {"adamax", adamax}, {"nadam", nadam},
      {"radam", radam},     {"lion", lion}};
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
      {"adagrad", "adagrad", {{"lr_decay", 0.1}, {"initial_accumulator_value", 0.25}}},
      {"adadelta", "adadelta", {}},
      {"adamax", "adamax", {{"beta2", 0.8}}},
      {"nadam", "nadam", {}},
      {"radam", "radam", {}},
      {"lion", "lion", {}},
  };
  return variants;
}

const std::vector<Variant>& widest_variants() {
  static const std::vector<Variant> variants{
      {"sgd", "sgd", {{"momentum", 0.9}}},
      {"adam", "adam", {{"amsgrad", true}}},
      {"adamw", "adamw", {{"amsgrad", true}}},
      {"rmsprop", "rmsprop", {{"centered", true}, {"momentum", 0.5}}},
      {"adagrad", "adagrad", {}},
      {"adadelta", "adadelta", {}},
      {"adamax", "adamax", {}},
      {"nadam", "nadam", {}},
      {"radam", "radam", {}},
      {"lion", "lion", {}},
  };
  return variants;
}

}  // namespace optim_test
