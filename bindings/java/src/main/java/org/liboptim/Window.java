package org.liboptim;

/** The micro-batches that are waiting for an update. */
public sealed interface Window permits Reports.Window {
  /** The option {@code accumulation_steps}. */
  long length();

  /** The micro-batches held. */
  long count();

  /** The sum of their weights. */
  double weight();

  /** Whether the next step closes the window. */
  boolean nextUpdates();
}
