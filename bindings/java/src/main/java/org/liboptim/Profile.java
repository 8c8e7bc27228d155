package org.liboptim;

import java.time.Duration;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalInt;

/** The options that a profile has set, and what it leaves to the caller. */
public sealed interface Profile permits Descriptions.Profile {
  /** With their values as {@link Options#get} gives them. */
  Map<String, Object> options();

  /** To add the parameters again in. */
  Optional<DType> weightDtype();

  /** To encode each gradient as, once it is finished. */
  Optional<DType> gradDtype();

  /** For {@link Liboptim#setNumThreads}. */
  OptionalInt threads();

  /** How long to advance a sliced step for. */
  Optional<Duration> slice();

  /** The most that weights, gradients and state take, if the dtypes are followed. */
  long totalBytes();

  /** All of that, to print. */
  String text();
}
