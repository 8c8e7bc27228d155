package org.liboptim;

/**
 * Narrows the state when power is over 90% of the option {@code power_budget}, which turns it on,
 * and widens it under 50%.
 */
public final class Governor {
  private final Handle handle;

  Governor(Handle handle) {
    this.handle = handle;
  }

  /** Takes a reading. From the first on, an update that has none is not judged. */
  public void report(double watts) {
    handle.run(optimizer -> Native.optim_report_power(optimizer, watts));
  }

  /**
   * Says that no more readings will come. The width then moves only if the option {@code
   * watts_per_byte} is set.
   */
  public void endReadings() {
    report(Double.NaN);
  }

  /** Returns the width, and the power that was last seen. */
  public Power power() {
    return handle.call(Reports.Power::of);
  }
}
