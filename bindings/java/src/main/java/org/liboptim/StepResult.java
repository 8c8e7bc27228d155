package org.liboptim;

import java.util.OptionalDouble;
import java.util.OptionalInt;

/**
 * What a step did.
 *
 * @param outcome whether the weights were updated
 * @param reason why the step was skipped
 * @param nonFiniteParameter the number of the first parameter that held an infinity or a NaN
 * @param gradNorm the global L2 norm, unscaled and before clipping, if an option needed it
 * @param lossScale the scale that these gradients carried: 1 without scaling
 */
public record StepResult(
    Outcome outcome,
    Reason reason,
    OptionalInt nonFiniteParameter,
    OptionalDouble gradNorm,
    double lossScale) {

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

  static StepResult of(optim_result result) {
    long parameter = result.getParam();
    return new StepResult(
        Outcome.values()[result.getOutcome()],
        Reason.values()[result.getReason()],
        parameter < 0 ? OptionalInt.empty() : OptionalInt.of(Math.toIntExact(parameter)),
        result.getMeasured() == 0
            ? OptionalDouble.empty()
            : OptionalDouble.of(result.getGrad_norm()),
        result.getLoss_scale());
  }
}
