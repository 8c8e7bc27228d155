package org.liboptim;

import java.time.Duration;
import java.util.function.BiConsumer;

/**
 * Sets ordinary options, for all groups, from a description of the hardware. {@link Options} can
 * then override them. Too little memory is refused with how much is needed, and changes nothing.
 */
public final class Profiles {
  /** For a GPU's memory or compute capability: ask the GPU. */
  public static final int DETECT = Native.OPTIM_DETECT;

  private final Handle handle;

  Profiles(Handle handle) {
    this.handle = handle;
  }

  /** Fits training to the GPU that holds the parameters, or else to the first CUDA device. */
  public Profile useGpu() {
    return useGpu(DETECT, DETECT, 0);
  }

  /**
   * Fits training into 75% of a GPU's memory.
   *
   * @param computeCapability 10 * major + minor, or 0 if there is none
   * @param cudaDevice the one to {@link #DETECT}, unless a GPU holds the parameters
   */
  public Profile useGpu(long memoryBytes, int computeCapability, int cudaDevice) {
    return use(
        (optimizer, out) ->
            Native.optim_use_gpu_profile(
                optimizer, memoryBytes, computeCapability, cudaDevice, out));
  }

  /** Fits it into 80% of a phone's, in slices that hold the app up for at most that long. */
  public Profile useMobile(long memoryBytes, int cores, Duration latency) {
    double latencyMillis = PendingStep.milliseconds(latency);
    return use(
        (optimizer, out) ->
            Native.optim_use_mobile_profile(optimizer, memoryBytes, cores, latencyMillis, out));
  }

  /** Fits it into that memory, under a {@link Governor} that starts at 4, 8 or 16 bits. */
  public Profile useEdge(long memoryBytes, double budgetWatts, int bits) {
    return use(
        (optimizer, out) ->
            Native.optim_use_edge_profile(optimizer, memoryBytes, budgetWatts, bits, out));
  }

  private Profile use(BiConsumer<optim_optimizer, optim_profile> call) {
    return handle.call(
        optimizer -> {
          try (optim_profile profile = new optim_profile()) {
            call.accept(optimizer, profile);
            return Descriptions.Profile.of(profile, new Options(handle, Native.OPTIM_ALL_GROUPS));
          }
        });
  }
}
