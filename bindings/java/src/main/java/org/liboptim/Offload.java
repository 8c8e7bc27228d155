package org.liboptim;

import java.util.Arrays;
import java.util.List;

/** Moves an optimizer's state and weights by hand. The option {@code offload} says where to. */
public final class Offload {
  private final Handle handle;
  private final List<Tensor> weights;

  Offload(Handle handle, List<Tensor> weights) {
    this.handle = handle;
    this.weights = weights;
  }

  /** Starts to bring these parameters' state back, and keeps it before all others'. */
  public void prefetch(int... parameters) {
    long[] numbers = widen(parameters);
    handle.run(optimizer -> Native.optim_prefetch(optimizer, numbers, numbers.length));
  }

  /** Sends these parameters' state away, until it is prefetched. */
  public void evict(int... parameters) {
    long[] numbers = widen(parameters);
    handle.run(optimizer -> Native.optim_evict(optimizer, numbers, numbers.length));
  }

  /** Copies a parameter's weights away, and lets go of their memory. It cannot be updated then. */
  public void park(int parameter) {
    handle.park(
        parameter,
        optimizer -> {
          Native.optim_park(optimizer, parameter, Tensors.read("weights", weights.get(parameter)));
          weights.set(parameter, Tensor.NONE);
        });
  }

  /**
   * Copies parked weights into {@code memory}, where the parameter lies from now on. It works even
   * after the optimizer is closed.
   */
  public void fetch(int parameter, Tensor memory) {
    synchronized (handle) {
      boolean open =
          handle.fetch(
              parameter,
              optimizer ->
                  Native.optim_fetch(optimizer, parameter, Tensors.written("weights", memory)));
      if (open) {
        weights.set(parameter, memory);
      }
    }
  }

  /** Returns the bytes in each tier, and what moving them has cost. */
  public OffloadStats stats() {
    return handle.call(Reports.OffloadStats::of);
  }

  static long[] widen(int[] numbers) {
    return Arrays.stream(numbers).asLongStream().toArray();
  }
}
