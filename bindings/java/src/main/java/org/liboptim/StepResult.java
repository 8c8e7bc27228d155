package org.liboptim;

import java.util.OptionalDouble;
import java.util.OptionalInt;

/** What a step did. */
public sealed interface StepResult permits Reports.StepResult {
  /** What became of the gradients, in the order of the C API's constants. */
  public enum Outcome {
    /** The weights were updated. */
    APPLIED,
    /** They joined a window that is still open. */
    ACCUMULATED,
    /** Weights, state and step counts are untouched. This is not an error. */
    SKIPPED
  }

  /** Why a step was skipped, in the order of the C API's constants. */
  public enum Reason {
    /** It was not. */
    NONE,
    /** A gradient held an infinity. */
    INF,
    /** A gradient held a NaN. */
    NAN,
    /** The window was empty, or its weights summed to 0. */
    EMPTY
  }

  /** Whether the weights were updated. */
  Outcome outcome();

  /** Why the step was skipped. */
  Reason reason();

  /** The number of the first parameter that held an infinity or a NaN. */
  OptionalInt nonfiniteParameter();

  /** The global L2 norm, unscaled and before clipping, if an option needed it. */
  OptionalDouble gradNorm();

  /** The scale that these gradients carried: 1 without scaling. */
  double lossScale();
}
