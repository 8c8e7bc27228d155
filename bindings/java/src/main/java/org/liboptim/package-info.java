/**
 * The optimizer step of neural-network training, in place on Java arrays and buffers.
 *
 * <p>Start with {@link org.liboptim.Optimizer} and {@link org.liboptim.Tensor}.
 *
 * <p>A call that fails changes nothing. What the library refuses is an {@link
 * org.liboptim.OptimException}. Memory that cannot be lent to it is an {@link
 * java.lang.IllegalArgumentException}, and so is a string that holds a NUL or half a surrogate
 * pair.
 *
 * <p>Later versions may add constants to enums and methods to interfaces, so give a switch a
 * default.
 *
 * <p>The jar loads its own native library. To use another copy, set the system property {@code
 * liboptim.library} to its absolute path, or to a name for {@link java.lang.System#loadLibrary}.
 */
package org.liboptim;
