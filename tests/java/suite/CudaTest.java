package suite;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static suite.Support.contents;
import static suite.Support.direct;
import static suite.Support.floats;
import static suite.Support.sgd;

import java.nio.FloatBuffer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIfSystemProperty;
import org.liboptim.DType;
import org.liboptim.Optimizer;
import org.liboptim.Tensor;

/** Tensors on the second device of the stand-in for the CUDA driver. */
@EnabledIfSystemProperty(named = "cuda.jni.library", matches = ".+")
class CudaTest {
  private static final int DEVICE = 1;

  private static native long openStream(int device);

  private static native long upload(FloatBuffer values, long stream);

  private static native void download(long address, FloatBuffer values, long stream);

  @Test
  void aSliceTakesItsTurnOnTheStreamOfItsDevice() {
    System.load(System.getProperty("cuda.jni.library"));
    long stream = openStream(DEVICE);
    FloatBuffer values = direct(1, 1, 1, 1);
    long weights = upload(values, stream);
    long grad = upload(direct(3, 4), stream);

    try (Optimizer optimizer =
        sgd(Tensor.ofCuda(DEVICE, weights, stream, DType.F32, 4).slice(1, 2))) {
      optimizer.options().set("skip_nonfinite", true);
      optimizer.submit(1, Tensor.ofCuda(DEVICE, grad, stream, DType.F32, 2));
      download(weights, values, stream);
      assertArrayEquals(floats(1, -2, -3, 1), contents(values));
      assertEquals(5, optimizer.lastStep().gradNorm().orElseThrow());
    }
  }
}
