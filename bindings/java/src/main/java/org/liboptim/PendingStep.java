package org.liboptim;

import java.time.Duration;
import java.util.Objects;
import java.util.function.Predicate;

/**
 * A step that goes on after the call that began it. Leave its weights and gradients alone until it
 * is over. Any other call for its optimizer first waits for that, and so does closing either.
 *
 * <pre>{@code
 * try (PendingStep step = optimizer.beginStep(Pace.SLICED, gradients)) {
 *   while (!step.advance(Duration.ofMillis(5))) {
 *     drawFrame();
 *   }
 * }
 * }</pre>
 */
public final class PendingStep implements AutoCloseable {
  private final Handle handle;
  private final int groupCount;
  // Used only under the handle's lock. The step is over once one of them is set.
  private StepResult result;
  private RuntimeException failure;

  PendingStep(Handle handle, int groupCount) {
    this.handle = handle;
    this.groupCount = groupCount;
  }

  /** Lets the step run for about that long at most, and returns whether it is over. */
  public boolean advance(Duration slice) {
    if (slice.isNegative()) {
      throw new IllegalArgumentException("a slice cannot be negative, but is " + slice);
    }
    double milliseconds = milliseconds(slice);
    return proceed(
        optimizer -> Outputs.ofInt(out -> Native.optim_advance(optimizer, milliseconds, out)) != 0);
  }

  /** Waits until a group's weights are updated. The later groups go on in the background. */
  public void awaitGroup(int group) {
    Objects.checkIndex(group, groupCount);
    proceed(
        optimizer -> {
          Native.optim_wait(optimizer, group);
          return false;
        });
  }

  /** Waits until the step is over, and returns its result. */
  public StepResult await() {
    synchronized (handle) {
      proceed(optimizer -> true);
      return result;
    }
  }

  /** Waits until the step is over, unless that is already known. */
  @Override
  public void close() {
    synchronized (handle) {
      if (failure == null) {
        await();
      }
    }
  }

  static double milliseconds(Duration duration) {
    return duration.getSeconds() * 1e3 + duration.getNano() / 1e6;
  }

  /** {@code waiter} says whether to see the step to its end. Returns whether that has come. */
  private boolean proceed(Predicate<optim_optimizer> waiter) {
    synchronized (handle) {
      if (failure != null) {
        throw new IllegalStateException("the step has failed", failure);
      }
      if (result == null) {
        handle.resume(optimizer -> conclude(optimizer, waiter));
      }
      return result != null;
    }
  }

  private void conclude(optim_optimizer optimizer, Predicate<optim_optimizer> waiter) {
    try (optim_result raw = new optim_result()) {
      if (waiter.test(optimizer)) {
        Native.optim_last_step(optimizer, raw);
        result = Reports.StepResult.of(raw);
        handle.endStep();
      }
    } catch (RuntimeException error) {
      failure = error;
      handle.endStep();
      throw error;
    }
  }
}
