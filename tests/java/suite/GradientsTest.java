package suite;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static suite.Support.direct;
import static suite.Support.directBytes;
import static suite.Support.floats;
import static suite.Support.gaussian;
import static suite.Support.sgd;

import java.nio.FloatBuffer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.liboptim.DType;
import org.liboptim.Gradients;
import org.liboptim.Optimizer;
import org.liboptim.Tensor;

class GradientsTest {
  @Test
  void clippingScalesThenClampsInPlace() {
    float[] first = {6};
    FloatBuffer second = direct(-8);
    assertEquals(10, Gradients.clip(5, 3.5, Tensor.of(first), Tensor.of(second)));
    assertArrayEquals(floats(3, -3.5f), floats(first[0], second.get(0)), 1e-6f);
  }

  @ParameterizedTest
  @EnumSource(names = "Q.|B?F16", mode = EnumSource.Mode.MATCH_ALL)
  void aCompressedGradientAndItsErrorAddUpToTheOriginal(DType dtype) {
    int count = 129;
    float[] values = gaussian(count, 1);
    float[] error = new float[count];
    float[] decoded = new float[count];
    float[] weights = new float[count];
    Tensor encoded = Tensor.of(directBytes(dtype.bytes(count)), dtype, count);
    Gradients.encode(Tensor.of(values), encoded, Tensor.of(error));
    Gradients.decode(encoded, Tensor.of(decoded));
    Gradients.encode(Tensor.of(values), encoded);
    try (Optimizer optimizer = sgd(Tensor.of(weights))) {
      optimizer.step(encoded);
    }
    for (int i = 0; i < count; i++) {
      assertEquals(values[i], decoded[i] + error[i], 1e-6);
      assertEquals(-decoded[i], weights[i], 1e-6);
    }
    assertTrue(Gradients.norm(Tensor.of(error)) < 0.75 * Gradients.norm(Tensor.of(values)));
  }
}
