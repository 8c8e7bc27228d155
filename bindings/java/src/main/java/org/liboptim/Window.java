package org.liboptim;

/**
 * The micro-batches that are waiting for an update.
 *
 * @param length the option {@code accumulation_steps}
 * @param count the micro-batches held
 * @param weight the sum of their weights
 * @param nextUpdates whether the next step closes the window
 */
public record Window(long length, long count, double weight, boolean nextUpdates) {

  static Window of(optim_optimizer optimizer) {
    try (optim_window window = new optim_window()) {
      Native.optim_get_window(optimizer, window);
      return new Window(
          window.getLength(), window.getCount(), window.getWeight(), window.getNext_updates() != 0);
    }
  }
}
