package org.liboptim;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.util.HashMap;
import java.util.Map;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Function;

/** Owns a native optimizer. Calls take turns, so that none can meet another, or a close. */
final class Handle {
  private static final Cleaner CLEANER = Cleaner.create();

  private record Slot(int parameter, String name) {}

  private final long address;
  private final optim_optimizer optimizer;
  private final Cleaner.Cleanable cleanable;
  // The library keeps the addresses of these, so they must outlive it.
  private final Map<Slot, Tensor> boundState = new HashMap<>();
  private boolean closed;

  Handle(String rule) {
    address = Outputs.ofLong(out -> Native.optim_create(rule, out));
    optimizer = new optim_optimizer(address, true);
    cleanable = CLEANER.register(this, optimizer::close);
  }

  synchronized <T> T call(Function<optim_optimizer, T> body) {
    if (closed) {
      throw new IllegalStateException("the optimizer is closed");
    }
    try {
      return body.apply(optimizer);
    } finally {
      Reference.reachabilityFence(this);
    }
  }

  void run(Consumer<optim_optimizer> body) {
    call(
        optimizer -> {
          body.accept(optimizer);
          return null;
        });
  }

  /** Locks the two in a fixed order, since another thread may name them the other way round. */
  void runWith(Handle other, BiConsumer<optim_optimizer, optim_optimizer> body) {
    if (address < other.address) {
      run(ours -> other.run(theirs -> body.accept(ours, theirs)));
    } else {
      other.run(theirs -> run(ours -> body.accept(ours, theirs)));
    }
  }

  /** Makes a call after which the library holds {@code memory}, in place of the slot's last. */
  synchronized void bind(
      int parameter, String slot, Tensor memory, Consumer<optim_optimizer> body) {
    run(body);
    boundState.put(new Slot(parameter, slot), memory);
  }

  synchronized void unbindFrom(int firstParameter) {
    boundState.keySet().removeIf(slot -> slot.parameter() >= firstParameter);
  }

  synchronized void close() {
    closed = true;
    cleanable.clean();
    boundState.clear();
  }
}
