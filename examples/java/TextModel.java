import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Map;
import java.util.Random;
import org.liboptim.Liboptim;
import org.liboptim.Optimizer;
import org.liboptim.Tensor;

/**
 * Trains a small language model, which predicts each byte of a text from the few before it.
 *
 * <p>{@code java -cp liboptim-0.2.0.jar TextModel.java FILE}
 */
final class TextModel {
  private static final int BYTES = 256;
  private static final int CONTEXT = 4;
  private static final int HIDDEN = 48;
  private static final int BATCH = 32;
  private static final int STEPS = 1000;
  private static final double PEAK_LR = 0.02;
  private static final int HELD_OUT_EVERY = 10;

  /** The weights, or their gradients. */
  private record Layers(float[] embedding, float[] output, float[] bias) {
    Layers() {
      this(new float[CONTEXT * BYTES * HIDDEN], new float[HIDDEN * BYTES], new float[BYTES]);
    }

    void clear() {
      Arrays.fill(embedding, 0);
      Arrays.fill(output, 0);
      Arrays.fill(bias, 0);
    }
  }

  private final byte[] text;
  private final Random random = new Random(0);
  private final Layers weights = new Layers();
  private final Layers grads = new Layers();
  private final float[] hidden = new float[HIDDEN];
  private final float[] probabilities = new float[BYTES];

  private TextModel(byte[] text) {
    this.text = text;
    for (int i = 0; i < weights.embedding.length; i++) {
      weights.embedding[i] = (float) random.nextGaussian(0, 0.1);
    }
  }

  public static void main(String[] args) throws IOException {
    byte[] text = args.length == 1 ? Files.readAllBytes(Path.of(args[0])) : new byte[0];
    if (text.length < 1000) {
      System.err.println("usage: TextModel FILE, a text of at least 1,000 bytes");
      System.exit(2);
    }
    new TextModel(text).train();
  }

  private void train() {
    try (Optimizer optimizer =
        Optimizer.builder("adamw")
            .option("weight_decay", 0.1)
            .option("max_grad_norm", 1.0)
            .parameter("embedding", Tensor.of(weights.embedding, CONTEXT, BYTES, HIDDEN))
            .parameter("output", Tensor.of(weights.output, HIDDEN, BYTES))
            .group(Map.of("weight_decay", 0.0))
            .parameter("bias", Tensor.of(weights.bias))
            .build()) {
      for (int step = 1; step <= STEPS; step++) {
        findGradients();
        optimizer.options().set("lr", PEAK_LR * (STEPS + 1 - step) / STEPS);
        optimizer.step(grads.embedding, grads.output, grads.bias); // Updates `weights` in place.
        if (step == 1 || step % 200 == 0) {
          System.out.printf("step %4d: %.3f bits a byte on held-out text%n", step, heldOutBits());
        }
      }
      double microseconds = optimizer.stats().meanSeconds() * 1e6;
      System.out.printf(
          "A step took %.0f us, on the %s kernels.%n", microseconds, Liboptim.info().kernels());
    }
  }

  private void findGradients() {
    grads.clear();
    for (int taken = 0; taken < BATCH; ) {
      int position = random.nextInt(CONTEXT, text.length);
      if (position % HELD_OUT_EVERY != 0) {
        forward(position);
        backward(position);
        taken++;
      }
    }
  }

  private double heldOutBits() {
    int end = Math.min(text.length, 50_000);
    double total = 0;
    int count = 0;
    for (int position = HELD_OUT_EVERY; position < end; position += HELD_OUT_EVERY, count++) {
      forward(position);
      total -= Math.log(probabilities[byteAt(position)]) / Math.log(2);
    }
    return total / count;
  }

  /** probabilities = softmax(tanh(the sum of the context's embeddings) * output + bias) */
  private void forward(int position) {
    System.arraycopy(weights.bias, 0, probabilities, 0, BYTES);
    for (int h = 0; h < HIDDEN; h++) {
      float sum = 0;
      for (int back = 0; back < CONTEXT; back++) {
        sum += weights.embedding[embeddingOf(position, back) + h];
      }
      hidden[h] = (float) Math.tanh(sum);
      for (int b = 0; b < BYTES; b++) {
        probabilities[b] += hidden[h] * weights.output[h * BYTES + b];
      }
    }
    float total = 0;
    for (int b = 0; b < BYTES; b++) {
      probabilities[b] = (float) Math.exp(probabilities[b]);
      total += probabilities[b];
    }
    for (int b = 0; b < BYTES; b++) {
      probabilities[b] /= total;
    }
  }

  /** Adds one position's share of the gradient of the batch's mean cross-entropy. */
  private void backward(int position) {
    float[] dLogits = new float[BYTES];
    for (int b = 0; b < BYTES; b++) {
      dLogits[b] = (probabilities[b] - (b == byteAt(position) ? 1 : 0)) / BATCH;
      grads.bias[b] += dLogits[b];
    }
    for (int h = 0; h < HIDDEN; h++) {
      float dHidden = 0;
      for (int b = 0; b < BYTES; b++) {
        dHidden += dLogits[b] * weights.output[h * BYTES + b];
        grads.output[h * BYTES + b] += dLogits[b] * hidden[h];
      }
      for (int back = 0; back < CONTEXT; back++) {
        grads.embedding[embeddingOf(position, back) + h] += dHidden * (1 - hidden[h] * hidden[h]);
      }
    }
  }

  private int embeddingOf(int position, int back) {
    return (back * BYTES + byteAt(position - 1 - back)) * HIDDEN;
  }

  private int byteAt(int position) {
    return Byte.toUnsignedInt(text[position]);
  }
}
