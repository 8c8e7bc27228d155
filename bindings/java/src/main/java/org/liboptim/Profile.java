package org.liboptim;

import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Optional;
import java.util.OptionalDouble;
import java.util.OptionalInt;

/**
 * The options that a profile has set, and what it leaves to the caller.
 *
 * @param options with their values as {@link Options#get} gives them
 * @param weightDtype to add the parameters again in
 * @param gradDtype to encode each gradient as, once it is finished
 * @param threads for {@link Liboptim#setNumThreads}
 * @param sliceMillis how long to advance a sliced step for
 * @param totalBytes the most that weights, gradients and state take, if the dtypes are followed
 * @param text all of that, to print
 */
public record Profile(
    Map<String, Object> options,
    Optional<DType> weightDtype,
    Optional<DType> gradDtype,
    OptionalInt threads,
    OptionalDouble sliceMillis,
    long totalBytes,
    String text) {

  @Override
  public String toString() {
    return text;
  }

  static Profile of(optim_profile profile, Options live) {
    Map<String, Object> options = new LinkedHashMap<>();
    for (String key : profile.getKeys().split(",")) {
      options.put(key, live.get(key));
    }
    int threads = profile.getThreads();
    double slice = profile.getSlice_ms();
    return new Profile(
        Collections.unmodifiableMap(options),
        advised(profile.getWeight_dtype()),
        advised(profile.getGrad_dtype()),
        threads > 0 ? OptionalInt.of(threads) : OptionalInt.empty(),
        slice > 0 ? OptionalDouble.of(slice) : OptionalDouble.empty(),
        profile.getTotal_bytes(),
        profile.getText());
  }

  private static Optional<DType> advised(int dtype) {
    return dtype == Native.OPTIM_NONE ? Optional.empty() : Optional.of(DType.of(dtype));
  }
}
