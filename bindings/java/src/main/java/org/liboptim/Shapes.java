package org.liboptim;

import java.util.Arrays;

/** Keeps a view inside its memory, whose size the library is never told. */
final class Shapes {
  // Leaves room to count bytes without overflow.
  private static final long MAX_ELEMENTS = Long.MAX_VALUE / Double.BYTES;

  private Shapes() {}

  static long elements(long[] shape) {
    long elements = 1;
    for (long extent : shape) {
      if (extent < 0 || (extent > 0 && elements > MAX_ELEMENTS / extent)) {
        String fault = extent < 0 ? " has a negative extent" : " is too large";
        throw new IllegalArgumentException("shape " + Arrays.toString(shape) + fault);
      }
      elements *= extent;
    }
    return elements;
  }

  /** Null strides are row-major. */
  static void checkWithin(long available, long offset, long[] shape, long[] strides) {
    if (strides != null && strides.length != shape.length) {
      throw new IllegalArgumentException(
          "there are " + strides.length + " strides for " + shape.length + " extents");
    }
    if (offset < 0 || !fits(available, offset, shape, strides)) {
      throw new IllegalArgumentException(
          "shape "
              + Arrays.toString(shape)
              + (strides == null ? "" : " with strides " + Arrays.toString(strides))
              + " at offset "
              + offset
              + " reaches outside the "
              + available
              + " elements");
    }
  }

  private static boolean fits(long available, long offset, long[] shape, long[] strides) {
    long elements = elements(shape);
    if (strides == null || elements == 0) {
      return elements <= available - offset;
    }
    try {
      long first = offset;
      long last = offset;
      for (int i = 0; i < shape.length; i++) {
        long reach = Math.multiplyExact(strides[i], shape[i] - 1);
        first = Math.addExact(first, Math.min(reach, 0));
        last = Math.addExact(last, Math.max(reach, 0));
      }
      return first >= 0 && last < available;
    } catch (ArithmeticException overflow) {
      return false;
    }
  }
}
