package suite;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.util.Random;
import org.junit.jupiter.api.function.Executable;
import org.liboptim.OptimException;
import org.liboptim.OptimException.Kind;
import org.liboptim.Optimizer;
import org.liboptim.OptimizerBuilder;
import org.liboptim.Tensor;

final class Support {
  private Support() {}

  /** With a learning rate of 1, so that a step subtracts the gradient exactly. */
  static OptimizerBuilder sgd() {
    return Optimizer.builder("sgd").option("lr", 1);
  }

  static Optimizer sgd(Tensor weights) {
    return sgd().parameter("w", weights).build();
  }

  static float[] floats(float... values) {
    return values;
  }

  static Tensor vector(float... values) {
    return Tensor.of(values);
  }

  static float[] gaussian(int count, long seed) {
    Random random = new Random(seed);
    float[] values = new float[count];
    for (int i = 0; i < count; i++) {
      values[i] = (float) random.nextGaussian();
    }
    return values;
  }

  static ByteBuffer directBytes(long count) {
    return ByteBuffer.allocateDirect(Math.toIntExact(count)).order(ByteOrder.nativeOrder());
  }

  static FloatBuffer direct(float... values) {
    return directBytes(Float.BYTES * values.length).asFloatBuffer().put(0, values);
  }

  static float[] contents(FloatBuffer buffer) {
    float[] values = new float[buffer.capacity()];
    buffer.duplicate().clear().get(values);
    return values;
  }

  static <T extends Throwable> T assertFails(Class<T> type, String words, Executable call) {
    T failure = assertThrows(type, call);
    assertContains(failure.getMessage(), words);
    return failure;
  }

  /** By the library. */
  static void assertRefused(String words, Executable call) {
    assertEquals(Kind.ARGUMENT, assertFails(OptimException.class, words, call).kind());
  }

  /** By the binding. */
  static void assertIllegal(String words, Executable call) {
    assertFails(IllegalArgumentException.class, words, call);
  }

  /** Fields as a report prints them, so that one which it gains later breaks no test. */
  static void assertReports(String fields, Object report) {
    assertContains(report.toString().replace("]", ","), fields.replace("]", ",") + ",");
  }

  static void assertContains(String text, String words) {
    assertTrue(text.contains(words), () -> "'" + words + "' is not in: " + text);
  }
}
