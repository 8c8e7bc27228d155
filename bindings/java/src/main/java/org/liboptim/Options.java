package org.liboptim;

import java.nio.file.Path;

/**
 * The live options of an optimizer, or of one of its groups. Any can change between steps.
 *
 * <p>A value is a {@link Boolean}, a whole or floating-point number, a {@link String} or {@link
 * Path}, or null for "none". Keys are the same in every language, and {@link Liboptim#options}
 * lists them.
 */
public final class Options {
  private final Handle handle;
  private final long group;

  Options(Handle handle, long group) {
    this.handle = handle;
    this.group = group;
  }

  /** Sets an option, and returns this object. An unknown key or a bad value is refused. */
  public Options set(String key, Object value) {
    handle.run(
        optimizer -> {
          if (value == null) {
            Native.optim_set_none(optimizer, group, key);
          } else if (value instanceof Boolean flag) {
            Native.optim_set_bool(optimizer, group, key, flag ? 1 : 0);
          } else if (value instanceof Long
              || value instanceof Integer
              || value instanceof Short
              || value instanceof Byte) {
            Native.optim_set_int(optimizer, group, key, ((Number) value).longValue());
          } else if (value instanceof Double || value instanceof Float) {
            Native.optim_set_float(optimizer, group, key, ((Number) value).doubleValue());
          } else if (value instanceof String word) {
            Native.optim_set_string(optimizer, group, key, word);
          } else if (value instanceof Path path) {
            Native.optim_set_string(optimizer, group, key, path.toFile().getPath());
          } else {
            throw new IllegalArgumentException(key + " cannot be a " + value.getClass().getName());
          }
        });
    return this;
  }

  /** Returns an option as it now is: a Boolean, a Long, a Double, a String or null. */
  public Object get(String key) {
    return handle.call(
        optimizer ->
            switch (Outputs.ofInt(out -> Native.optim_get_type(optimizer, group, key, out))) {
              case Native.OPTIM_TYPE_BOOL -> getBoolean(key);
              case Native.OPTIM_TYPE_INT -> getLong(key);
              case Native.OPTIM_TYPE_FLOAT -> getDouble(key);
              case Native.OPTIM_TYPE_STRING -> getString(key);
              default -> null;
            });
  }

  /** Returns an option that must now be true or false. */
  public boolean getBoolean(String key) {
    return handle.call(
        optimizer -> Outputs.ofInt(out -> Native.optim_get_bool(optimizer, group, key, out)) != 0);
  }

  /** Returns an option that must now be a whole number. */
  public long getLong(String key) {
    return handle.call(
        optimizer -> Outputs.ofLong(out -> Native.optim_get_int(optimizer, group, key, out)));
  }

  /** Returns an option that must now be a floating-point number. */
  public double getDouble(String key) {
    return handle.call(
        optimizer -> Outputs.ofDouble(out -> Native.optim_get_float(optimizer, group, key, out)));
  }

  /** Returns an option that must now be a word. */
  public String getString(String key) {
    return handle.call(
        optimizer -> Outputs.ofString(out -> Native.optim_get_string(optimizer, group, key, out)));
  }
}
