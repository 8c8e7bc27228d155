package org.liboptim;

/**
 * The bytes that training will need.
 *
 * @param weightBytes for the weights
 * @param gradBytes for gradients in their parameters' dtypes
 * @param stateBytes what {@link Stats} will report once every parameter has been updated
 * @param residentBytes that, less what is offloaded, and with its windows
 * @param totalBytes weights, gradients and resident bytes
 */
public record MemoryPlan(
    long weightBytes, long gradBytes, long stateBytes, long residentBytes, long totalBytes) {

  static MemoryPlan of(optim_optimizer optimizer) {
    try (optim_memory_plan plan = new optim_memory_plan()) {
      Native.optim_plan_memory(optimizer, plan);
      return new MemoryPlan(
          plan.getWeight_bytes(),
          plan.getGrad_bytes(),
          plan.getState_bytes(),
          plan.getResident_bytes(),
          plan.getTotal_bytes());
    }
  }
}
