package org.liboptim;

/**
 * What an optimizer has counted.
 *
 * @param steps windows closed, whether applied or skipped
 * @param appliedSteps those that updated the weights
 * @param skippedSteps those that did not
 * @param overflows those skipped for an infinity or a NaN
 * @param microBatches sets of gradients taken in
 * @param overflowRate overflows for each step
 * @param successRate applied steps for each step: 1 before the first
 * @param stable whether under 5% of steps overflowed
 * @param totalSeconds time inside the library, accumulation included
 * @param meanSeconds that time for each step
 * @param stepsPerSecond its inverse
 * @param stateBytes all slots of all parameters, whoever owns them
 * @param peakBytes the most state held at once
 * @param lossScale the scale now
 * @param cleanSteps steps towards its next growth
 * @param growthInterval the clean steps that a growth now takes
 * @param scaleGrowths times that the scale grew
 * @param scaleBackoffs times that it shrank
 * @param scaleFloorHits overflows that left it at {@code min_scale}
 * @param advice what to change about the loss scale, or ""
 */
public record Stats(
    long steps,
    long appliedSteps,
    long skippedSteps,
    long overflows,
    long microBatches,
    double overflowRate,
    double successRate,
    boolean stable,
    double totalSeconds,
    double meanSeconds,
    double stepsPerSecond,
    long stateBytes,
    long peakBytes,
    double lossScale,
    long cleanSteps,
    long growthInterval,
    long scaleGrowths,
    long scaleBackoffs,
    long scaleFloorHits,
    String advice) {

  static Stats of(optim_optimizer optimizer) {
    try (optim_stats stats = new optim_stats()) {
      Native.optim_get_stats(optimizer, stats);
      return new Stats(
          stats.getSteps(),
          stats.getApplied_steps(),
          stats.getSkipped_steps(),
          stats.getOverflows(),
          stats.getMicro_batches(),
          stats.getOverflow_rate(),
          stats.getSuccess_rate(),
          stats.getStable() != 0,
          stats.getTotal_seconds(),
          stats.getMean_seconds(),
          stats.getSteps_per_second(),
          stats.getState_bytes(),
          stats.getPeak_bytes(),
          stats.getLoss_scale(),
          stats.getClean_steps(),
          stats.getGrowth_interval(),
          stats.getScale_growths(),
          stats.getScale_backoffs(),
          stats.getScale_floor_hits(),
          stats.getAdvice());
    }
  }
}
