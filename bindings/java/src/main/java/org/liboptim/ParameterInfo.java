package org.liboptim;

import java.util.List;

/** A parameter, as {@link Optimizer#parameters} describes it. */
public sealed interface ParameterInfo permits Descriptions.ParameterInfo {
  /** Unique within its optimizer. */
  String name();

  /** That of its weights. */
  DType dtype();

  /** Its extents. */
  List<Long> shape();

  /** Their product. */
  long elements();

  /** The number of its group. */
  int group();

  /** The updates that it has had. */
  long steps();
}
