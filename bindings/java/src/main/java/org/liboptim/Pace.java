package org.liboptim;

/** When a begun step runs. */
public enum Pace {
  /** On other threads, from the start. */
  BACKGROUND(Native.OPTIM_BACKGROUND),
  /** Only during {@link PendingStep#advance}, until it is waited for. */
  SLICED(Native.OPTIM_SLICED);

  final int code;

  Pace(int code) {
    this.code = code;
  }
}
