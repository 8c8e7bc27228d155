package org.liboptim;

import java.nio.file.Path;
import java.util.List;

/** The library as a whole. */
public final class Liboptim {
  private Liboptim() {}

  /** Describes the library, and loads it if need be. */
  public static Info info() {
    return Descriptions.Info.of();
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
        out -> Native.optim_option_count(rule, out),
        index -> Descriptions.OptionInfo.of(rule, index));
  }
}
