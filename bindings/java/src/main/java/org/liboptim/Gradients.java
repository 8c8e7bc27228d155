package org.liboptim;

/** Measures, clips and compresses gradients, without an optimizer. */
public final class Gradients {
  private Gradients() {}

  /** Returns the L2 norm of all the tensors together: infinite or NaN if they hold such a value. */
  public static double norm(Tensor... grads) {
    return Outputs.ofDouble(
        out -> Native.optim_norm(Tensors.read("grads", grads), grads.length, out));
  }

  /**
   * Scales the tensors in place to a norm of at most {@code maxNorm}, then clamps each element to
   * within {@code maxValue} of zero. {@link Double#POSITIVE_INFINITY} turns either off.
   *
   * @return the norm before clipping; if that is not finite, nothing was written
   */
  public static double clip(double maxNorm, double maxValue, Tensor... grads) {
    return Outputs.ofDouble(
        out ->
            Native.optim_clip(
                Tensors.written("grads", grads), grads.length, maxNorm, maxValue, out));
  }

  /** Compresses {@code values} into a tensor of the same shape, which a step takes as it is. */
  public static void encode(Tensor values, Tensor encoded) {
    encode(values, encoded, Tensor.NONE);
  }

  /**
   * Compresses with error feedback.
   *
   * @param error an f32 tensor, at first zero, that carries what rounding lost into the next call
   */
  public static void encode(Tensor values, Tensor encoded, Tensor error) {
    Native.optim_encode(
        Tensors.read("values", values),
        Tensors.written("encoded", encoded),
        Tensors.written("error", error));
  }

  /** Expands a compressed tensor into {@code values}. */
  public static void decode(Tensor encoded, Tensor values) {
    Native.optim_decode(Tensors.read("encoded", encoded), Tensors.written("values", values));
  }
}
