package org.liboptim;

/** What an optimizer has counted. */
public sealed interface Stats permits Reports.Stats {
  /** Windows closed, whether applied or skipped. */
  long steps();

  /** Those that updated the weights. */
  long appliedSteps();

  /** Those that did not. */
  long skippedSteps();

  /** Those skipped for an infinity or a NaN. */
  long overflows();

  /** Sets of gradients taken in. */
  long microBatches();

  /** Overflows for each step. */
  double overflowRate();

  /** Applied steps for each step: 1 before the first. */
  double successRate();

  /** Whether under 5% of steps overflowed. */
  boolean stable();

  /** Time inside the library, accumulation included. */
  double totalSeconds();

  /** That time for each step. */
  double meanSeconds();

  /** Its inverse. */
  double stepsPerSecond();

  /** All slots of all parameters, whoever owns them. */
  long stateBytes();

  /** The most state held at once. */
  long peakBytes();

  /** The scale now. */
  double lossScale();

  /** Steps towards its next growth. */
  long cleanSteps();

  /** The clean steps that a growth now takes. */
  long growthInterval();

  /** Times that the scale grew. */
  long scaleGrowths();

  /** Times that it shrank. */
  long scaleBackoffs();

  /** Overflows that left it at {@code min_scale}. */
  long scaleFloorHits();

  /** What to change about the loss scale, or "". */
  String advice();
}
