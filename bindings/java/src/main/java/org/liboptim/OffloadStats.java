package org.liboptim;

/** Where state and parked weights lie, and what moving them has cost since the last reset. */
public sealed interface OffloadStats permits Reports.OffloadStats {
  /** In their parameters' own memory. */
  long residentBytes();

  /** On the host, for a GPU. */
  long hostBytes();

  /** On disk. */
  long diskBytes();

  /** The frames through which the others pass. */
  long streamingBytes();

  /** What is away, less the frames. */
  long savedBytes();

  /** That, of the bytes in all three tiers. */
  double savedPercent();

  /** Transfers to the kernels. */
  long transfersIn();

  /** Transfers from them. */
  long transfersOut();

  /** The bytes of the former. */
  long bytesIn();

  /** The bytes of the latter. */
  long bytesOut();

  /** Both ways; they may overlap each other and the kernels. */
  double transferSeconds();

  /** For which the kernels waited. */
  double stallSeconds();

  /** Frames that had arrived when the kernels wanted them. */
  long prefetchHits();

  /** Those that had not. */
  long prefetchMisses();
}
