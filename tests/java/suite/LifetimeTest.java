package suite;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static suite.Support.assertFails;
import static suite.Support.assertRefused;
import static suite.Support.direct;
import static suite.Support.directBytes;
import static suite.Support.floats;
import static suite.Support.gaussian;
import static suite.Support.sgd;
import static suite.Support.vector;

import java.lang.ref.WeakReference;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.function.Executable;
import org.liboptim.DType;
import org.liboptim.Optimizer;
import org.liboptim.Options;
import org.liboptim.State;
import org.liboptim.Tensor;

@Timeout(value = 120, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class LifetimeTest {
  private static final String MOMENTUM = "momentum_buffer";

  private static CompletableFuture<Void> inThread(Runnable work) {
    return CompletableFuture.runAsync(work, task -> new Thread(task).start());
  }

  private static WeakReference<ByteBuffer> bindBuffer(Optimizer optimizer) {
    ByteBuffer buffer = directBytes(4).putFloat(0, 8);
    optimizer.state().bind(0, MOMENTUM, Tensor.of(buffer, DType.F32));
    return new WeakReference<>(buffer);
  }

  private static boolean survivesCollection(WeakReference<?> reference) {
    System.gc();
    return reference.get() != null;
  }

  @Test
  void useAfterCloseThrows() {
    Optimizer closed = sgd(vector(0));
    Options options = closed.options();
    State state = closed.state();
    closed.close();
    closed.close();
    try (Optimizer open = sgd(vector(0))) {
      List<Executable> calls =
          List.of(
              () -> closed.step(floats(1)),
              closed::flush,
              closed::stats,
              () -> options.set("lr", 1),
              () -> state.readMaster(0, vector(0)),
              () -> state.bind(0, MOMENTUM, Tensor.NONE),
              () -> open.scaler().share(closed.scaler()),
              () -> closed.scaler().share(open.scaler()));
      calls.forEach(call -> assertFails(IllegalStateException.class, "closed", call));
    }
  }

  @Test
  void closeWaitsForTheStepInProgress() throws InterruptedException {
    for (int round = 0; round < 10; round++) {
      Optimizer optimizer =
          Optimizer.builder("adam").parameter("w", Tensor.of(direct(new float[300_000]))).build();
      Tensor grad = Tensor.of(direct(gaussian(300_000, round)));
      CountDownLatch stepping = new CountDownLatch(2);
      Executable stepForever =
          () -> {
            while (true) {
              optimizer.step(grad);
              stepping.countDown();
            }
          };
      CompletableFuture<Void> stepper =
          inThread(() -> assertFails(IllegalStateException.class, "closed", stepForever));
      stepping.await();
      optimizer.close();
      stepper.join();
    }
  }

  @Test
  void noStepIsLostToAnotherThreadOrToTheCollector() {
    float[] weights = new float[70_001];
    float[] ones = new float[weights.length];
    Arrays.fill(ones, 1);
    try (Optimizer optimizer = sgd(Tensor.of(weights))) {
      Runnable steps = () -> IntStream.range(0, 200).forEach(i -> optimizer.step(ones));
      Runnable collections = () -> IntStream.range(0, 5).forEach(i -> System.gc());
      CompletableFuture.allOf(inThread(steps), inThread(steps), inThread(collections)).join();
    }
    assertTrue(IntStream.range(0, weights.length).allMatch(i -> weights[i] == -400));
  }

  @Test
  void sharingInBothDirectionsAtOnceDoesNotDeadlock() {
    try (Optimizer a = sgd(vector(0));
        Optimizer b = sgd(vector(0))) {
      CompletableFuture.allOf(
              inThread(() -> IntStream.range(0, 20_000).forEach(i -> a.scaler().share(b.scaler()))),
              inThread(() -> IntStream.range(0, 20_000).forEach(i -> b.scaler().share(a.scaler()))))
          .join();
      a.options().set("loss_scale", 4);
      assertEquals(4, b.scaler().scale());
    }
  }

  @Test
  void boundStateIsKeptAliveForJustAsLongAsItIsBound() {
    float[] weights = {0};
    try (Optimizer optimizer =
        sgd().option("momentum", 0.5).parameter("w", Tensor.of(weights)).build()) {
      optimizer.step(floats(0)); // The first step would overwrite the momentum.
      WeakReference<ByteBuffer> first = bindBuffer(optimizer);
      assertRefused("shape", () -> optimizer.state().bind(0, MOMENTUM, Tensor.of(direct(1, 2))));
      assertTrue(survivesCollection(first));
      optimizer.step(floats(1));
      assertEquals(-5, weights[0]);

      WeakReference<ByteBuffer> second = bindBuffer(optimizer);
      assertFalse(survivesCollection(first));
      optimizer.removeParameters(0);
      assertFalse(survivesCollection(second));
    }
  }

  // A shared scale stands still, and moves by itself again once it has one user left.
  @Test
  void anOptimizerThatIsNeverClosedIsFreed() {
    try (Optimizer survivor =
        sgd().option("loss_scale", "dynamic").parameter("w", vector(0)).build()) {
      sgd().build().scaler().share(survivor.scaler());
      do {
        survivor.scaler().reset();
        System.gc();
        survivor.step(floats(Float.NaN));
      } while (survivor.scaler().scale() == 65536 && !Thread.interrupted());
      assertEquals(32768, survivor.scaler().scale());
    }
  }
}
