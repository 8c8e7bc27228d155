package org.liboptim;

import java.util.ArrayList;
import java.util.List;

/**
 * A parameter, as {@link Optimizer#parameters} describes it.
 *
 * @param name unique within its optimizer
 * @param dtype that of its weights
 * @param shape its extents
 * @param elements their product
 * @param group the number of its group
 * @param steps the updates that it has had
 */
public record ParameterInfo(
    String name, DType dtype, List<Long> shape, long elements, int group, long steps) {

  static ParameterInfo of(optim_optimizer optimizer, int index) {
    try (optim_param_info info = new optim_param_info()) {
      Native.optim_get_param(optimizer, index, info);
      List<Long> shape = new ArrayList<>();
      for (int dimension = 0; dimension < info.getNdim(); dimension++) {
        shape.add(info.extent(dimension));
      }
      return new ParameterInfo(
          info.getName(),
          DType.of(info.getDtype()),
          List.copyOf(shape),
          info.getElements(),
          Math.toIntExact(info.getGroup()),
          info.getSteps());
    }
  }
}
