package org.liboptim;

/** A call that the library refused, or could not carry out. The message is the library's own. */
public final class OptimException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The kinds of failure, in the order of the C API's statuses. */
  public enum Kind {
    /** A bad key, value or tensor. */
    ARGUMENT,
    /** A call that is not valid at this point. */
    STATE,
    /** This machine or build cannot do it. */
    UNSUPPORTED,
    /** An allocation failed. */
    MEMORY,
    /** A file could not be read or written. */
    IO,
    /** A checkpoint is damaged, too new, or of another optimizer. */
    CHECKPOINT,
    /** A bug in liboptim. */
    INTERNAL,
    /** A GPU's driver reported a fault. */
    DEVICE
  }

  /** The kind of failure. */
  private final Kind kind;

  private OptimException(String message, Kind kind) {
    super(message);
    this.kind = kind;
  }

  /** Returns the kind of failure. */
  public Kind kind() {
    return kind;
  }

  // The message is the native thread's. Nothing here blocks before it is read, so a virtual thread
  // cannot have moved.
  static void check(int status) {
    if (status != Native.OPTIM_OK) {
      throw new OptimException(Native.optim_last_error(), Kind.values()[status - 1]);
    }
  }
}
