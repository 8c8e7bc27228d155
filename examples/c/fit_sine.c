/* Fits a network with one hidden layer to sin(x), with AdamW, clipping and a falling learning rate.
 *
 *   cc -std=c99 fit_sine.c $(pkg-config --cflags --libs liboptim) -lm
 */
#include <liboptim.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { HIDDEN = 16, SAMPLES = 64, STEPS = 2000 };

/* y = sum of height * tanh(slope * x + bias) */
typedef struct {
  float slope[HIDDEN], bias[HIDDEN], height[HIDDEN];
} Network;

static void check(optim_status status) {
  if (status == OPTIM_OK) return;
  fprintf(stderr, "liboptim: %s\n", optim_last_error());
  exit(EXIT_FAILURE);
}

static float random_weight(void) { return (float)rand() / (float)RAND_MAX - 0.5f; }

/* The mean squared error over [-3, 3], and its gradient. */
static float backward(const Network* net, Network* grad) {
  float loss = 0;
  *grad = (Network){.slope = {0}};
  for (int sample = 0; sample < SAMPLES; ++sample) {
    const float x = 6.0f * (float)sample / (SAMPLES - 1) - 3;
    float hidden[HIDDEN];
    float error = -sinf(x);
    for (int i = 0; i < HIDDEN; ++i) {
      hidden[i] = tanhf(net->slope[i] * x + net->bias[i]);
      error += net->height[i] * hidden[i];
    }
    loss += error * error / SAMPLES;
    for (int i = 0; i < HIDDEN; ++i) {
      const float d_output = 2 * error / SAMPLES;
      const float d_input = d_output * net->height[i] * (1 - hidden[i] * hidden[i]);
      grad->height[i] += d_output * hidden[i];
      grad->slope[i] += d_input * x;
      grad->bias[i] += d_input;
    }
  }
  return loss;
}

int main(void) {
  Network net, grad;
  for (int i = 0; i < HIDDEN; ++i) {
    net.slope[i] = random_weight();
    net.bias[i] = random_weight();
    net.height[i] = random_weight();
  }

  const int64_t shape[] = {HIDDEN};
  const char* const names[] = {"slope", "bias", "height"};
  const optim_tensor params[] = {OPTIM_TENSOR(net.slope, OPTIM_F32, 1, shape),
                                 OPTIM_TENSOR(net.bias, OPTIM_F32, 1, shape),
                                 OPTIM_TENSOR(net.height, OPTIM_F32, 1, shape)};
  const optim_tensor grads[] = {OPTIM_TENSOR(grad.slope, OPTIM_F32, 1, shape),
                                OPTIM_TENSOR(grad.bias, OPTIM_F32, 1, shape),
                                OPTIM_TENSOR(grad.height, OPTIM_F32, 1, shape)};

  optim_optimizer* optimizer;
  check(optim_create("adamw", &optimizer));
  check(optim_set_float(optimizer, OPTIM_ALL_GROUPS, "max_grad_norm", 1));
  check(optim_add_params(optimizer, 0, names, params, 3));

  float loss = 0;
  for (int step = 0; step <= STEPS; ++step) {
    OPTIM_INIT(optim_result, result);
    loss = backward(&net, &grad);
    check(optim_set_float(optimizer, OPTIM_ALL_GROUPS, "lr", 0.03 * (STEPS - step) / STEPS));
    check(optim_step(optimizer, params, grads, 3, &result));
    if (step % 400 == 0) {
      printf("step %4d  loss %.6f  gradient norm %.4f\n", step, loss, result.grad_norm);
    }
  }

  OPTIM_INIT(optim_info, info);
  OPTIM_INIT(optim_stats, stats);
  check(optim_get_info(&info));
  check(optim_get_stats(optimizer, &stats));
  printf("%.2f us a step on the %s kernels\n", 1e6 * stats.mean_seconds, info.kernels);
  optim_destroy(optimizer);
  return loss < 1e-3f ? EXIT_SUCCESS : EXIT_FAILURE;
}
