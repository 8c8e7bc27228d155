package org.liboptim;

/** Where the {@link Governor} stands. */
public sealed interface Power permits Reports.Power {
  /** 4, 8 or 16, which caps {@code state_bits}. */
  int bits();

  /** To encode gradients as. */
  DType gradDtype();

  /** Of the last update that was judged. */
  double watts();

  /** Whether that is an estimate, and no reading. */
  boolean estimated();

  /** By the kernels, for the last update and its window. */
  long bytesMoved();
}
