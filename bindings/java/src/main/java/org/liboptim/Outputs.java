package org.liboptim;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.IntFunction;

/** Turns the output parameters of C into results. */
final class Outputs {
  private Outputs() {}

  static int ofInt(Consumer<int[]> call) {
    return filled(new int[1], call)[0];
  }

  static long ofLong(Consumer<long[]> call) {
    return filled(new long[1], call)[0];
  }

  static int ofCount(Consumer<long[]> call) {
    return Math.toIntExact(ofLong(call));
  }

  static double ofDouble(Consumer<double[]> call) {
    return filled(new double[1], call)[0];
  }

  static String ofString(Consumer<byte[][]> call) {
    return Utf8.decode(filled(new byte[1][], call)[0]);
  }

  /** For what C lists with a count and a getter. */
  static <T> List<T> list(Consumer<long[]> counter, IntFunction<T> getter) {
    List<T> items = new ArrayList<>();
    for (int i = 0, count = ofCount(counter); i < count; i++) {
      items.add(getter.apply(i));
    }
    return Collections.unmodifiableList(items);
  }

  private static <T> T filled(T output, Consumer<T> call) {
    call.accept(output);
    return output;
  }
}
