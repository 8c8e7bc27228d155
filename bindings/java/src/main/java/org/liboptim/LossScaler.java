package org.liboptim;

/** An optimizer's loss scale, which the option {@code loss_scale} turns on. */
public final class LossScaler {
  private final Handle handle;

  LossScaler(Handle handle) {
    this.handle = handle;
  }

  /** Returns what to multiply the next loss by: 1 without scaling. */
  public double scale() {
    return handle.call(
        optimizer -> Outputs.ofDouble(out -> Native.optim_get_loss_scale(optimizer, out)));
  }

  /** Writes that to one f32 or f64. A CUDA graph that captures this does so at each replay. */
  public void writeScale(Tensor out) {
    handle.run(optimizer -> Native.optim_write_loss_scale(optimizer, Tensors.written("out", out)));
  }

  /**
   * Gives this scaler up for {@code source}, options included, whichever optimizer is closed first.
   * A shared scale stands still until {@link #update}, so that all its users see the same one.
   */
  public void share(LossScaler source) {
    handle.runWith(source.handle, Native::optim_share_scaler);
  }

  /** Moves a shared scale. Call it on any one of its users, once all of them have stepped. */
  public void update() {
    handle.run(Native::optim_update_scale);
  }

  /** Returns the scale to {@code init_scale}, and clears the scaler's counters. */
  public void reset() {
    handle.run(Native::optim_reset_scaler);
  }
}
