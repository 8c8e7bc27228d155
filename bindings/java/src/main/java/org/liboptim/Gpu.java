package org.liboptim;

/**
 * Memory on a GPU, in the words of {@code optim_tensor}.
 *
 * @param data a device pointer, or a {@code cl_mem}
 * @param stream a {@code CUstream}, or a {@code cl_command_queue}
 */
record Gpu(int device, int index, long data, long stream) {
  static final Gpu NONE = new Gpu(Native.OPTIM_DEVICE_CPU, 0, 0, 0);
}
