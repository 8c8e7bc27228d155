package suite;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static suite.Support.assertFails;
import static suite.Support.assertIllegal;
import static suite.Support.assertRefused;
import static suite.Support.contents;
import static suite.Support.direct;
import static suite.Support.gaussian;
import static suite.Support.vector;

import java.nio.FloatBuffer;
import java.nio.file.Path;
import java.time.Duration;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.liboptim.OffloadStats;
import org.liboptim.OptimException;
import org.liboptim.Optimizer;
import org.liboptim.Pace;
import org.liboptim.PendingStep;
import org.liboptim.StepResult.Outcome;
import org.liboptim.Tensor;

/** Each test has two parameters, in a group each. */
class OffloadTest {
  private static final int SIZE = 60_001;
  private static final long SLOT_BYTES = (long) Float.BYTES * SIZE;

  private final FloatBuffer first = direct(gaussian(SIZE, 0));
  private final FloatBuffer second = direct(gaussian(SIZE, 1));
  private final Tensor grad = Tensor.of(direct(gaussian(SIZE, 2)));
  private final Optimizer optimizer = adam(Tensor.of(first));

  @TempDir Path folder;

  OffloadTest() {
    optimizer.addParameter(optimizer.addGroup(), "second", Tensor.of(second));
  }

  @AfterEach
  void close() {
    optimizer.close();
  }

  @Test
  void stateOnDiskGivesTheSameBitsAndMovesWhenAsked() {
    offloadTo(folder);
    optimizer.step(grad, grad);
    optimizer.resetStats();
    optimizer.step(grad, grad);
    assertArrayEquals(afterPlainSteps(1, 2), contents(second));
    OffloadStats stats = optimizer.offload().stats();
    assertEquals(4 * SLOT_BYTES, stats.diskBytes());
    assertEquals(4 * SLOT_BYTES, stats.bytesOut());

    optimizer.offload().prefetch(1);
    assertEquals(2 * SLOT_BYTES, optimizer.offload().stats().residentBytes());
    optimizer.offload().evict(1);
    assertEquals(0, optimizer.offload().stats().residentBytes());
  }

  @Test
  void parkedWeightsComeBackAndTheOthersTrainMeanwhile() {
    offloadTo(folder);
    optimizer.offload().park(1);
    assertFails(IllegalStateException.class, "already parked", () -> optimizer.offload().park(1));
    optimizer.step(grad, Tensor.NONE);
    assertFails(OptimException.class, "is parked", () -> optimizer.step(grad, grad));
    float[] fetched = new float[SIZE];
    optimizer.offload().fetch(1, Tensor.of(fetched));
    optimizer.step(grad, grad);
    assertArrayEquals(afterPlainSteps(0, 2), contents(first));
    assertArrayEquals(afterPlainSteps(1, 1), fetched);
  }

  @Test
  void parkedWeightsOutlastAClose() {
    offloadTo(folder);
    optimizer.step(grad, grad);
    optimizer.offload().park(0);
    optimizer.offload().park(1);
    optimizer.close();
    optimizer.close();
    assertFails(IllegalStateException.class, "closed", optimizer::stats);
    assertRefused("shape", () -> optimizer.offload().fetch(0, vector(0)));
    for (int parameter = 0; parameter < 2; parameter++) {
      float[] fetched = new float[SIZE];
      int number = parameter;
      Runnable fetch = () -> optimizer.offload().fetch(number, Tensor.of(fetched));
      fetch.run();
      assertArrayEquals(afterPlainSteps(parameter, 1), fetched);
      assertFails(IllegalStateException.class, "closed", fetch::run);
    }
  }

  // A shared scale stands still, and moves by itself again once it has one user left.
  @Test
  void parkedWeightsKeepNoShareInAScaler() {
    offloadTo(folder);
    optimizer.offload().park(1);
    try (Optimizer survivor = adam(vector(0))) {
      survivor.options().set("loss_scale", "dynamic");
      optimizer.scaler().share(survivor.scaler());
      optimizer.close();
      double scale = survivor.scaler().scale();
      survivor.step(new float[] {Float.NaN});
      assertEquals(scale / 2, survivor.scaler().scale());
    }
    float[] fetched = new float[SIZE];
    optimizer.offload().fetch(1, Tensor.of(fetched));
    assertArrayEquals(gaussian(SIZE, 1), fetched);
  }

  @Test
  void slicedStepRunsOnlyWhenAdvanced() {
    PendingStep step = optimizer.beginStep(Pace.SLICED, grad, grad);
    assertArrayEquals(gaussian(SIZE, 0), contents(first));
    while (!step.advance(Duration.ZERO)) {
      Thread.onSpinWait();
    }
    assertArrayEquals(afterPlainSteps(0, 1), contents(first));
    assertEquals(Outcome.APPLIED, step.await().outcome());
  }

  @Test
  void stepOfChosenGroupsLeavesTheOthersAlone() {
    try (PendingStep step = optimizer.beginStep(Pace.BACKGROUND, 1, new int[] {1}, grad, grad)) {
      step.awaitGroup(1);
      assertArrayEquals(afterPlainSteps(1, 1), contents(second));
    }
    assertArrayEquals(gaussian(SIZE, 0), contents(first));
    assertIllegal("empty", () -> optimizer.beginStep(Pace.SLICED, 1, new int[0], grad, grad));
  }

  @Test
  void stepKeepsItsOwnResultWhenOtherCallsFinishIt() {
    optimizer.options().set("accumulation_steps", 2);
    PendingStep opening = optimizer.beginStep(Pace.SLICED, grad, grad);
    PendingStep closing = optimizer.beginStep(Pace.SLICED, grad, grad);
    optimizer.close();
    assertTrue(opening.advance(Duration.ZERO));
    assertEquals(Outcome.ACCUMULATED, opening.await().outcome());
    assertEquals(Outcome.APPLIED, closing.await().outcome());
  }

  @Test
  void failedStepHasNoResult() {
    offloadTo(folder.resolve("missing"));
    try (PendingStep step = optimizer.beginStep(Pace.BACKGROUND, grad, grad)) {
      assertFails(OptimException.class, "missing", optimizer::stats);
      assertFails(IllegalStateException.class, "has failed", step::await);
    }
    assertArrayEquals(gaussian(SIZE, 0), contents(first));
  }

  @Test
  void begunStepRefusesArraysSinceTheyMove() {
    Tensor array = Tensor.of(new float[SIZE]);
    assertIllegal("each gradient", () -> optimizer.beginStep(Pace.SLICED, grad, array));
    optimizer.setWeights(0, array);
    assertIllegal("each weight", () -> optimizer.beginStep(Pace.SLICED, grad, grad));
  }

  private void offloadTo(Path path) {
    optimizer.options().set("offload", "disk").set("offload_dir", path);
    optimizer.options().set("min_offload_bytes", 0);
  }

  private static Optimizer adam(Tensor weights) {
    return Optimizer.builder("adam").option("lr", 0.1).parameter("w", weights).build();
  }

  private float[] afterPlainSteps(long seed, int steps) {
    float[] weights = gaussian(SIZE, seed);
    try (Optimizer plain = adam(Tensor.of(weights))) {
      for (int i = 0; i < steps; i++) {
        plain.step(grad);
      }
    }
    return weights;
  }
}
