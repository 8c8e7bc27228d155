package org.liboptim;

/**
 * An option, as {@link Liboptim#options} describes it.
 *
 * @param key its name
 * @param description what it does
 * @param accepts its values in words, such as "a number in [0, 1)"
 * @param type Boolean, Long or Double; String if it takes only words
 * @param defaultValue what {@link Options#get} returns until it is set
 * @param min the lower bound of its numbers; {@code accepts} says whether that is included
 * @param max their upper bound
 * @param perGroup false for an option of the whole optimizer
 */
public record OptionInfo(
    String key,
    String description,
    String accepts,
    Class<?> type,
    Object defaultValue,
    double min,
    double max,
    boolean perGroup) {

  static OptionInfo of(String rule, int index) {
    try (optim_option_info info = new optim_option_info()) {
      Native.optim_describe_option(rule, index, info);
      Class<?> type =
          switch (info.getType()) {
            case Native.OPTIM_TYPE_BOOL -> Boolean.class;
            case Native.OPTIM_TYPE_INT -> Long.class;
            case Native.OPTIM_TYPE_FLOAT -> Double.class;
            default -> String.class;
          };
      Object defaultValue =
          switch (info.getDefault_type()) {
            case Native.OPTIM_TYPE_BOOL -> info.getDefault_number() != 0;
            case Native.OPTIM_TYPE_INT -> (long) info.getDefault_number();
            case Native.OPTIM_TYPE_FLOAT -> info.getDefault_number();
            default -> info.getDefault_string();
          };
      return new OptionInfo(
          info.getKey(),
          info.getDescription(),
          info.getAccepts(),
          type,
          defaultValue,
          info.getMin(),
          info.getMax(),
          info.getPer_group() != 0);
    }
  }
}
