package suite;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static suite.Support.assertFails;
import static suite.Support.assertIllegal;
import static suite.Support.assertRefused;
import static suite.Support.contents;
import static suite.Support.direct;
import static suite.Support.directBytes;
import static suite.Support.floats;
import static suite.Support.sgd;
import static suite.Support.vector;

import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.ShortBuffer;
import java.util.List;
import java.util.stream.LongStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledForJreRange;
import org.junit.jupiter.api.condition.JRE;
import org.junit.jupiter.api.function.Executable;
import org.liboptim.DType;
import org.liboptim.Gradients;
import org.liboptim.Optimizer;
import org.liboptim.Tensor;

class TensorTest {
  private static void subtract(Tensor weights, Tensor grad) {
    try (Optimizer optimizer = sgd(weights)) {
      optimizer.step(grad);
    }
  }

  @Test
  void aBufferIsViewedFromItsPositionToItsLimit() {
    FloatBuffer heap = FloatBuffer.wrap(floats(9, 1, 2, 3, 4)).position(1).slice();
    for (FloatBuffer buffer : List.of(direct(1, 2, 3, 4), heap)) {
      Tensor weights = Tensor.of(buffer.position(1).limit(3));
      assertEquals(1, buffer.position());
      buffer.clear();
      subtract(weights, Tensor.of(direct(9, 10, 20).position(1)));
      assertArrayEquals(floats(1, -8, -17, 4), contents(buffer));
    }
  }

  @Test
  void everyFloatDtypeCanBeUpdated() {
    double[] doubles = {1 + 0x1p-40};
    DoubleBuffer directDoubles = directBytes(8).asDoubleBuffer().put(0, 1);
    short[] bf16 = {0x3f80};
    ShortBuffer f16 = directBytes(2).asShortBuffer().put(0, (short) 0x3c00);
    ByteBuffer heapBytes = ByteBuffer.allocate(4).order(ByteOrder.nativeOrder()).putFloat(0, 1);
    for (Tensor weights :
        List.of(
            Tensor.of(doubles),
            Tensor.of(directDoubles),
            Tensor.of(bf16, DType.BF16),
            Tensor.of(f16, DType.F16),
            Tensor.of(heapBytes, DType.F32))) {
      subtract(weights, vector(0.5f));
    }
    assertEquals(0.5 + 0x1p-40, doubles[0]);
    assertEquals(0.5, directDoubles.get(0));
    assertEquals(0x3f00, bf16[0]);
    assertEquals(0x3800, f16.get(0));
    assertEquals(0.5, heapBytes.getFloat(0));
    assertIllegal("shorts cannot hold F32", () -> Tensor.of(bf16, DType.F32));
  }

  @Test
  void aShapeMustFillItsMemory() {
    assertIllegal("F32[2, 3] takes 24 bytes", () -> Tensor.of(new float[5], 2, 3));
    assertIllegal("has 28", () -> Tensor.of(new float[7], 2, 3));
    assertIllegal("has 4", () -> Tensor.of(direct(1, 2).position(1), 2));
    assertIllegal("has 6", () -> Tensor.of(directBytes(6), DType.F32));
    assertIllegal("takes 68 bytes", () -> Tensor.of(directBytes(64), DType.Q8, 64));
    assertIllegal("needs a shape", () -> Tensor.of(directBytes(68), DType.Q8));
    assertIllegal("negative", () -> Tensor.of(new float[1], -1, -1));
    assertIllegal("too large", () -> Tensor.of(new float[0], 1L << 32, 1L << 32));
    long[] ones = LongStream.generate(() -> 1).limit(65).toArray();
    assertRefused("ndim", () -> Gradients.norm(Tensor.of(new float[1], ones)));
  }

  @Test
  void aShapeCannotBeChangedAfterItWasChecked() {
    long[] shape = {2};
    Tensor tensor = Tensor.of(floats(3, 4), shape);
    shape[0] = 1000;
    tensor.shape()[0] = 1000;
    assertIllegal("outside the 2 elements", () -> tensor.slice(0, 3));
  }

  @Test
  void stridedViewsTouchOnlyTheirElements() {
    float[] data = new float[6];
    Tensor mirroredColumns = Tensor.of(data).strided(2, new long[] {2, 2}, new long[] {3, -2});
    subtract(mirroredColumns, Tensor.of(floats(1, 2, 3, 4), 2, 2));
    assertArrayEquals(floats(-2, 0, -1, -4, 0, -3), data);
  }

  @Test
  void viewsCannotLeaveTheirMemory() {
    Tensor four = vector(1, 2, 3, 4);
    long[] three = {3};
    assertIllegal("outside", () -> four.slice(2, 3));
    assertIllegal("outside", () -> four.slice(-1, 1));
    assertIllegal("outside", () -> four.slice(Long.MAX_VALUE, 2));
    assertIllegal("outside", () -> four.slice(1, 2).slice(1, 2));
    for (long stride : new long[] {2, -1, Long.MAX_VALUE, Long.MIN_VALUE}) {
      assertIllegal("outside", () -> four.strided(1, three, new long[] {stride}));
    }
    assertIllegal("0 strides for 1", () -> four.strided(0, three, new long[0]));
    assertIllegal("row-major", () -> four.strided(3, three, new long[] {0}).slice(0, 3));
    assertIllegal("row-major", () -> Tensor.of(directBytes(68), DType.Q8, 64).slice(0, 1));
    assertRefused("NULL", () -> Gradients.norm(Tensor.placeholder(DType.F32, 4).slice(1, 2)));
  }

  @Test
  void theWrongByteOrderIsRefused() {
    ByteBuffer bytes = ByteBuffer.allocateDirect(8).order(ByteOrder.BIG_ENDIAN);
    assertIllegal("nativeOrder", () -> Tensor.of(bytes, DType.F32));
    assertIllegal("nativeOrder", () -> Tensor.of(bytes.asFloatBuffer()));
    assertIllegal("nativeOrder", () -> Tensor.of(bytes.asDoubleBuffer()));
    assertIllegal("nativeOrder", () -> Tensor.of(bytes.asShortBuffer(), DType.F16));
    assertEquals("U8[8]", Tensor.of(bytes, DType.U8).toString());
  }

  @Test
  void onlyCompressedTensorsMustBeAligned() {
    for (ByteBuffer bytes : List.of(directBytes(69), ByteBuffer.allocate(69))) {
      bytes.order(ByteOrder.nativeOrder()).position(1);
      assertRefused("multiple of 4", () -> Gradients.norm(Tensor.of(bytes, DType.Q8, 64)));
      subtract(Tensor.of(bytes.putFloat(1, 3).limit(5), DType.F32), vector(1));
      assertEquals(2, bytes.getFloat(1));
    }
  }

  @Test
  void aReadOnlyBufferIsReadButNeverWritten() {
    Tensor readOnly = Tensor.of(direct(2).asReadOnlyBuffer());
    float[] weights = {0};
    try (Optimizer optimizer = sgd(Tensor.of(weights))) {
      optimizer.step(readOnly);
      assertEquals(-2, weights[0]);
      List<Executable> writers =
          List.of(
              () -> sgd(readOnly),
              () -> Gradients.clip(1, 1, readOnly.slice(0, 1)),
              () -> Gradients.encode(vector(1), readOnly),
              () -> Gradients.encode(vector(1), vector(1), readOnly),
              () -> Gradients.decode(vector(1), readOnly),
              () -> optimizer.state().read(0, "momentum_buffer", readOnly),
              () -> optimizer.state().bind(0, "momentum_buffer", readOnly),
              () -> optimizer.state().move(0, "momentum_buffer", readOnly),
              () -> optimizer.state().readMaster(0, readOnly),
              () -> optimizer.state().writeMaster(0, vector(1)),
              () -> optimizer.step(vector(1)));
      optimizer.setWeights(0, readOnly);
      writers.forEach(writer -> assertIllegal("is read-only", writer));
    }
    assertEquals(2, Gradients.norm(readOnly));
  }

  @Test
  void aHeapBufferThatHidesItsArrayIsRefused() {
    ByteBuffer bytes = ByteBuffer.allocate(4).order(ByteOrder.nativeOrder());
    assertIllegal("must be direct", () -> Tensor.of(bytes.asFloatBuffer()));
    assertIllegal("must be direct", () -> Tensor.of(FloatBuffer.allocate(1).asReadOnlyBuffer()));
  }

  // -Xcheck:jni answers every pin with a copy, so this fails unless an array is pinned just once.
  @Test
  void oneArrayCanHoldSeveralTensorsButNoElementTwice() {
    float[] data = {10, 20, 1, 2};
    Tensor all = Tensor.of(data);
    try (Optimizer optimizer =
        sgd().parameter("a", all.slice(0, 1)).parameter("b", all.slice(1, 1)).build()) {
      optimizer.step(all.slice(2, 1), Tensor.of(data).slice(3, 1));
      assertRefused("overlap", () -> optimizer.step(all.slice(1, 1), all.slice(3, 1)));
    }
    assertArrayEquals(floats(9, 18, 1, 2), data);
    assertRefused(
        "overlap", () -> sgd().parameter("a", all).parameter("b", Tensor.of(data)).build());
  }

  @Test
  void aCallCanHoldManyArrays() {
    Tensor[] ones = Stream.generate(() -> vector(1)).limit(30 * 30).toArray(Tensor[]::new);
    assertEquals(30, Gradients.norm(ones), 1e-6);
  }

  @Test
  void emptyTensorsAreFineAndNullOnesAreNot() {
    assertEquals(2, Gradients.norm(vector(), Tensor.of(direct()), Tensor.NONE, vector(2)));
    assertEquals(0, Gradients.norm());
    assertFails(NullPointerException.class, "grads[1]", () -> Gradients.norm(vector(), null));
  }

  @Test
  @EnabledForJreRange(min = JRE.JAVA_22, disabledReason = "inapplicable: it has no arenas")
  void theMemoryOfAClosedArenaIsRefused() throws Exception {
    Class<?> type = Class.forName("java.lang.foreign.Arena");
    AutoCloseable arena = (AutoCloseable) type.getMethod("ofShared").invoke(null);
    Method allocate = type.getMethod("allocate", long.class, long.class);
    Object segment = allocate.invoke(arena, 4, 4);
    ByteBuffer bytes =
        (ByteBuffer) allocate.getReturnType().getMethod("asByteBuffer").invoke(segment);
    Tensor tensor = Tensor.of(bytes.order(ByteOrder.nativeOrder()).putFloat(0, 3), DType.F32);
    assertEquals(3, Gradients.norm(tensor));
    arena.close();
    assertThrows(IllegalStateException.class, () -> Gradients.norm(tensor));
  }
}
