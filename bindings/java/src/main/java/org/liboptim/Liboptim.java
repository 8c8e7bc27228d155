package org.liboptim;

import java.nio.file.Path;
import java.util.List;

/** The library as a whole. */
public final class Liboptim {
  /**
   * The library that is running.
   *
   * @param version such as "0.1.0"
   * @param kernels the set in use: the best, or the one that {@code LIBOPTIM_KERNELS} names
   * @param availableKernels the sets that this CPU can run, best first
   * @param numThreads the threads that a call may use
   */
  public record Info(
      String version, String kernels, List<String> availableKernels, int numThreads) {}

  private Liboptim() {}

  /** Describes the library, and loads it if need be. */
  public static Info info() {
    try (optim_info info = new optim_info()) {
      Native.optim_get_info(info);
      return new Info(
          info.getVersion(),
          info.getKernels(),
          List.of(info.getAvailable_kernels().split(",")),
          info.getNum_threads());
    }
  }

  /** Sets the threads for all later calls, from 1 to 1024. Results do not depend on it. */
  public static void setNumThreads(int count) {
    Native.optim_set_num_threads(count);
  }

  /**
   * Adds the rules and kernels of a pack that optimc made. A pack is native code, so load only
   * those that you trust.
   *
   * @param pack its folder, or the file kernels.pack from there
   */
  public static void loadPack(Path pack) {
    Native.optim_load_pack(pack.toFile().getPath());
  }

  /** Returns the names that {@link Optimizer#builder} takes. */
  public static List<String> rules() {
    return Outputs.list(
        Native::optim_rule_count,
        index -> Outputs.ofString(out -> Native.optim_rule_name(index, out)));
  }

  /** Describes every option that an optimizer with this rule has. */
  public static List<OptionInfo> options(String rule) {
    return Outputs.list(
        out -> Native.optim_option_count(rule, out), index -> OptionInfo.of(rule, index));
  }
}
