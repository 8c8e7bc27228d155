package org.liboptim;

import java.nio.Buffer;
import java.nio.ByteOrder;
import java.util.function.IntConsumer;

/**
 * The bytes behind a tensor: what lay between a buffer's position and its limit.
 *
 * @param owner an array, the direct buffer that keeps the address valid, or a {@link Gpu}; null for
 *     no memory
 * @param start an offset in bytes into the array or the GPU's memory, or else an address
 * @param probe throws if the memory is known to have been freed, as a closed arena's is
 */
record Memory(
    Object owner, boolean inArray, long start, long bytes, boolean readOnly, Runnable probe) {
  static final Memory NONE = new Memory(null, false, 0, 0, false, () -> {});

  /** The buffer must be a duplicate, whose position and limit nobody else can move. */
  static Memory of(Buffer buffer, int unitBytes, IntConsumer getter) {
    long skipped = (long) buffer.position() * unitBytes;
    long bytes = (long) buffer.remaining() * unitBytes;
    if (bytes == 0) {
      return NONE;
    }
    if (buffer.hasArray()) {
      long start = (long) buffer.arrayOffset() * unitBytes + skipped;
      return new Memory(buffer.array(), true, start, bytes, false, () -> {});
    }
    long address = buffer.isDirect() ? Native.direct_address(buffer) : 0;
    if (address == 0) {
      throw new IllegalArgumentException(
          "a buffer must be direct or expose its array, which a heap buffer does not if it is"
              + " read-only or a view of bytes");
    }
    Runnable probe = () -> getter.accept(buffer.position());
    return new Memory(buffer, false, address + skipped, bytes, buffer.isReadOnly(), probe);
  }

  static Memory of(Gpu gpu, long bytes) {
    return new Memory(gpu, false, 0, bytes, false, () -> {});
  }

  static void checkOrder(ByteOrder order) {
    if (order != ByteOrder.nativeOrder()) {
      throw new IllegalArgumentException(
          "the buffer is "
              + order
              + "; call order(ByteOrder.nativeOrder()) on the ByteBuffer before filling it");
    }
  }

  Gpu gpu() {
    return owner instanceof Gpu gpu ? gpu : Gpu.NONE;
  }

  Memory skip(long skipped) {
    return new Memory(owner, inArray, start + skipped, bytes - skipped, readOnly, probe);
  }
}
