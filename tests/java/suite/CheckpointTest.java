package suite;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static suite.Support.assertFails;
import static suite.Support.assertRefused;
import static suite.Support.floats;
import static suite.Support.gaussian;
import static suite.Support.sgd;
import static suite.Support.vector;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.liboptim.Liboptim;
import org.liboptim.OptimException;
import org.liboptim.OptimException.Kind;
import org.liboptim.Optimizer;
import org.liboptim.OptimizerBuilder;
import org.liboptim.Tensor;

class CheckpointTest {
  private static final int COUNT = 5001;

  @TempDir Path folder;

  private static OptimizerBuilder adamw(float[] weights) {
    return Optimizer.builder("adamw").parameter("🦀", Tensor.of(weights));
  }

  private static void train(Optimizer optimizer, int from, int to) {
    IntStream.range(from, to).forEach(step -> optimizer.step(gaussian(COUNT, step)));
  }

  @Test
  void aResumedRunGivesTheSameBits() throws IOException {
    Path file = folder.resolve("état 💾.safetensors");
    float[] unbroken = gaussian(COUNT, -1);
    float[] resumed;
    try (Optimizer optimizer =
        adamw(unbroken).option("state_bits", 8).option("accumulation_steps", 2).build()) {
      train(optimizer, 0, 5);
      optimizer.save(file);
      resumed = unbroken.clone();
      train(optimizer, 5, 10);
    }
    try (Optimizer optimizer = adamw(resumed).build()) {
      optimizer.state().loadOptions(file);
      assertEquals(8, optimizer.options(0).getLong("state_bits"));
      optimizer.load(file);
      train(optimizer, 5, 10);
    }
    assertArrayEquals(unbroken, resumed);
    assertTrue(new String(Files.readAllBytes(file), StandardCharsets.UTF_8).contains("🦀"));
  }

  @Test
  void aMissingFileIsToldFromADamagedOne() throws IOException {
    Path file = folder.resolve("💾");
    try (Optimizer optimizer = adamw(new float[1]).build()) {
      assertEquals(
          Kind.IO, assertFails(OptimException.class, "💾", () -> optimizer.load(file)).kind());
      Files.writeString(file, "not a checkpoint");
      assertEquals(
          Kind.CHECKPOINT, assertThrows(OptimException.class, () -> optimizer.load(file)).kind());
    }
  }

  @Test
  void aFileThatIsNoPackIsRefused() throws IOException {
    Path file = Files.writeString(folder.resolve("kernels.pack"), "not a pack".repeat(10));
    assertRefused("it is not a pack that optimc linked", () -> Liboptim.loadPack(file));
  }

  @Test
  void progressCarriesTheScaleAndTheCounts() {
    OptimizerBuilder builder = sgd().option("loss_scale", "dynamic").parameter("w", vector(0));
    try (Optimizer first = builder.build();
        Optimizer second = builder.build()) {
      first.step(floats(Float.NaN));
      second.state().setProgress(first.state().progress());
      assertEquals(32768, second.scaler().scale());
      assertEquals(1, second.stats().overflows());
    }
  }
}
