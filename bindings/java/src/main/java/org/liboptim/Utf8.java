package org.liboptim;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;

/** Strings to and from C. */
final class Utf8 {
  private Utf8() {}

  static byte[] encode(String text) {
    int nul = text.indexOf('\0');
    if (nul >= 0) {
      throw new IllegalArgumentException(
          "a string holds a NUL, after '" + text.substring(0, nul) + "'");
    }
    // getBytes() would put a '?' in its place.
    if (!UTF_8.newEncoder().canEncode(text)) {
      throw new IllegalArgumentException("'" + text + "' holds half a surrogate pair");
    }
    return text.getBytes(UTF_8);
  }

  static byte[][] encodeAll(String[] texts) {
    return Arrays.stream(texts).map(Utf8::encode).toArray(byte[][]::new);
  }

  static String decode(byte[] bytes) {
    return bytes == null ? null : new String(bytes, UTF_8);
  }
}
