/* Prints a digest of the weights after some steps, for each rule named and each width. All kernels
 * give the same bits, so a port is right if it prints what a known machine does.
 *
 *   port_check [--pack PATH] [--no-f16] RULE...
 */
#include <inttypes.h>
#include <liboptim.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 4096 + 67, STEPS = 6 };

static void check(optim_status status) {
  if (status == OPTIM_OK) return;
  fprintf(stderr, "%s\n", optim_last_error());
  exit(EXIT_FAILURE);
}

/* Fills a tensor with numbers in [-1, 1), by integer arithmetic that every machine agrees on. */
static void fill(const optim_tensor* tensor, uint32_t* seed) {
  static float values[COUNT];
  for (int i = 0; i < COUNT; ++i) {
    *seed = *seed * 1664525 + 1013904223;
    values[i] = (float)(*seed >> 8) * 0x1p-23f - 1;
  }
  const optim_tensor source = OPTIM_TENSOR(values, OPTIM_F32, 1, tensor->shape);
  check(optim_encode(&source, tensor, NULL));
}

static uint64_t train(const char* rule, optim_dtype dtype, int state_bits) {
  static uint32_t weights[COUNT], grads[COUNT];
  const int64_t shape[] = {COUNT};
  const optim_tensor weight = OPTIM_TENSOR(weights, dtype, 1, shape);
  const optim_tensor grad = OPTIM_TENSOR(grads, dtype, 1, shape);
  uint32_t seed = 1;
  memset(weights, 0, sizeof weights);
  fill(&weight, &seed);

  optim_optimizer* opt;
  check(optim_create(rule, &opt));
  check(optim_add_params(opt, 0, NULL, &weight, 1));
  check(optim_set_float(opt, OPTIM_ALL_GROUPS, "lr", 0.1));
  check(optim_set_float(opt, OPTIM_ALL_GROUPS, "max_grad_norm", 10));
  check(optim_set_int(opt, OPTIM_ALL_GROUPS, "accumulation_steps", 2));
  check(optim_set_int(opt, OPTIM_ALL_GROUPS, "state_bits", state_bits));
  for (int step = 0; step < STEPS; ++step) {
    fill(&grad, &seed);
    check(optim_step(opt, &weight, &grad, 1, NULL));
  }
  optim_destroy(opt);

  uint64_t digest = 0;
  for (int i = 0; i < COUNT; ++i) digest = digest * 1099511628211 + weights[i];
  return digest;
}

int main(int argc, char** argv) {
  int first = 1, dtype_count = 3;
  for (; first < argc && argv[first][0] == '-'; ++first) {
    if (strcmp(argv[first], "--pack") == 0) {
      check(optim_load_pack(argv[++first]));
    } else if (strcmp(argv[first], "--no-f16") == 0) {
      dtype_count = 2;
    } else {
      fprintf(stderr, "usage: port_check [--pack PATH] [--no-f16] RULE...\n");
      return EXIT_FAILURE;
    }
  }
  OPTIM_INIT(optim_info, info);
  check(optim_get_info(&info));
  fprintf(stderr, "kernels: %s\n", info.kernels);

  const optim_dtype dtypes[] = {OPTIM_F32, OPTIM_BF16, OPTIM_F16};
  const char* names[] = {"f32", "bf16", "f16"};
  for (int rule = first; rule < argc; ++rule) {
    for (int dtype = 0; dtype < dtype_count; ++dtype) {
      for (int bits = 32; bits >= 4; bits /= 2) {
        printf("%s %s %d-bit %016" PRIx64 "\n", argv[rule], names[dtype], bits,
               train(argv[rule], dtypes[dtype], bits));
      }
    }
  }
  return EXIT_SUCCESS;
}
