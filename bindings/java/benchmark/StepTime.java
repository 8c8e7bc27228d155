import java.io.BufferedReader;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.FloatBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import org.liboptim.Info;
import org.liboptim.Liboptim;
import org.liboptim.Optimizer;
import org.liboptim.Tensor;

/** Times an AdamW step on a million parameters, taking turns with the same loop in step_time.c. */
final class StepTime {
  private static final int ELEMENTS = 1_000_000;
  private static final int STEPS_PER_BATCH = 200; // Or refilling the cache would be timed.
  private static final int WARM_UP_ROUNDS = 5;
  private static final int ROUNDS = 41;
  private static final int PAUSE_MILLIS = 10; // For the last contender's threads to stop spinning.

  private record Contender(String name, Callable<Double> batch, double[] seconds) {
    Contender(String name, Callable<Double> batch) {
      this(name, batch, new double[ROUNDS]);
    }

    double median() {
      return Arrays.stream(seconds).sorted().toArray()[ROUNDS / 2];
    }
  }

  public static void main(String[] args) throws Exception {
    float[] gradients = new float[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++) {
      gradients[i] = 0.01f * (i % 100 + 1);
    }
    Tensor directGradients = Tensor.of(direct().put(0, gradients));

    Process c = new ProcessBuilder(args[0]).redirectError(ProcessBuilder.Redirect.INHERIT).start();
    try (BufferedReader answers = c.inputReader();
        Optimizer onBuffers = adamw(Tensor.of(direct()));
        Optimizer onArrays = adamw(Tensor.of(new float[ELEMENTS]))) {
      race(
          List.of(
              new Contender("C", () -> ask(c, answers)),
              new Contender(
                  "Java, direct buffers", () -> time(() -> onBuffers.step(directGradients))),
              new Contender("Java, float[]", () -> time(() -> onArrays.step(gradients)))));
    } finally {
      c.destroy();
    }
  }

  private static void race(List<Contender> contenders) throws Exception {
    for (int round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
      for (Contender contender : contenders) {
        Thread.sleep(PAUSE_MILLIS);
        contender.seconds()[Math.max(round, 0)] = contender.batch().call();
      }
    }
    Info info = Liboptim.info();
    System.out.printf("%s kernels, %d threads%n%n", info.kernels(), info.numThreads());
    System.out.println("| From | Median step | Against C (target 1.05) |");
    System.out.println("|---|---|---|");
    for (Contender contender : contenders) {
      double ratio = contender.median() / contenders.get(0).median();
      System.out.printf(
          "| %s | %.3f ms | %.3f |%n", contender.name(), contender.median() * 1e3, ratio);
    }
  }

  private static double ask(Process c, BufferedReader answers) throws IOException {
    c.getOutputStream().write('\n');
    c.getOutputStream().flush();
    return Double.parseDouble(answers.readLine());
  }

  private static double time(Runnable step) {
    long start = System.nanoTime();
    for (int i = 0; i < STEPS_PER_BATCH; i++) {
      step.run();
    }
    return (System.nanoTime() - start) * 1e-9 / STEPS_PER_BATCH;
  }

  private static Optimizer adamw(Tensor weights) {
    return Optimizer.builder("adamw").parameter("w", weights).build();
  }

  private static FloatBuffer direct() {
    return ByteBuffer.allocateDirect(ELEMENTS * Float.BYTES)
        .order(ByteOrder.nativeOrder())
        .asFloatBuffer();
  }
}
