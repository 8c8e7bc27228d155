package org.liboptim;

/** How a tensor's numbers are stored. */
public enum DType {
  /** A {@code float}. */
  F32(Native.OPTIM_F32, 4),
  /** A {@code double}. */
  F64(Native.OPTIM_F64, 8),
  /** The upper half of a {@code float}. */
  BF16(Native.OPTIM_BF16, 2),
  /** IEEE half precision. */
  F16(Native.OPTIM_F16, 2),
  /** A 16-bit residual, found in optimizer state only. */
  I16(Native.OPTIM_I16, 2),
  /** An 8-bit residual, found in optimizer state only. */
  I8(Native.OPTIM_I8, 1),
  /** The bytes of a packed slot of optimizer state. */
  U8(Native.OPTIM_U8, 1),
  /** A compressed gradient: packed integers of 2 bits, with a scale for each 64. */
  Q2(Native.OPTIM_Q2, 0),
  /** A compressed gradient of 3 bits. */
  Q3(Native.OPTIM_Q3, 0),
  /** A compressed gradient of 4 bits. */
  Q4(Native.OPTIM_Q4, 0),
  /** A compressed gradient of 5 bits. */
  Q5(Native.OPTIM_Q5, 0),
  /** A compressed gradient of 6 bits. */
  Q6(Native.OPTIM_Q6, 0),
  /** A compressed gradient of 7 bits. */
  Q7(Native.OPTIM_Q7, 0),
  /** A compressed gradient of 8 bits. */
  Q8(Native.OPTIM_Q8, 0);

  final int code;
  final int elementBytes;

  DType(int code, int elementBytes) {
    this.code = code;
    this.elementBytes = elementBytes;
  }

  /** Returns the bytes that so many elements take. */
  public long bytes(long elements) {
    if (elements < 0) {
      throw new IllegalArgumentException("the number of elements is negative: " + elements);
    }
    return isCompressed()
        ? Outputs.ofLong(out -> Native.optim_encoded_size(code, elements, out))
        : Math.multiplyExact(elements, elementBytes);
  }

  boolean isCompressed() {
    return elementBytes == 0;
  }

  static DType of(int code) {
    for (DType dtype : values()) {
      if (dtype.code == code) {
        return dtype;
      }
    }
    throw new AssertionError("dtype " + code + " is missing from DType");
  }
}
