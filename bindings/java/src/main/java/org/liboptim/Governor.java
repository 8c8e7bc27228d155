package org.liboptim;

/**
 * Narrows the state when power is over 90% of the option {@code power_budget}, which turns it on,
 * and widens it under 50%.
 */
public final class Governor {
  /**
   * Where the governor stands.
   *
   * @param bits 4, 8 or 16, which caps {@code state_bits}
   * @param gradDtype to encode gradients as
   * @param watts of the last update that was judged
   * @param estimated whether that is an estimate, and no reading
   * @param bytesMoved by the kernels, for the last update and its window
   */
  public record Power(
      int bits, DType gradDtype, double watts, boolean estimated, long bytesMoved) {}

  private final Handle handle;

  Governor(Handle handle) {
    this.handle = handle;
  }

  /** Takes a reading. From the first on, an update that has none is not judged. */
  public void report(double watts) {
    handle.run(optimizer -> Native.optim_report_power(optimizer, watts));
  }

  /** Says that no more readings will come, so that power is estimated again. */
  public void endReadings() {
    report(Double.NaN);
  }

  /** Returns the width, and the power that was last seen. */
  public Power power() {
    try (optim_power power = new optim_power()) {
      handle.run(optimizer -> Native.optim_get_power(optimizer, power));
      return new Power(
          power.getBits(),
          DType.of(power.getGrad_dtype()),
          power.getWatts(),
          power.getEstimated() != 0,
          power.getBytes_moved());
    }
  }
}
