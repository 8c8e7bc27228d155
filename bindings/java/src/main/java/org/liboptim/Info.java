package org.liboptim;

import java.util.List;

/** The library that is running. */
public sealed interface Info permits Descriptions.Info {
  /** Such as "0.2.0". */
  String version();

  /** The set in use: the best, or the one that {@code LIBOPTIM_KERNELS} names. */
  String kernels();

  /** The sets that this CPU can run, best first. */
  List<String> availableKernels();

  /** The threads that a call may use. */
  int numThreads();

  /** The folder that stands in while the option {@code offload_dir} is null. */
  String offloadDir();
}
