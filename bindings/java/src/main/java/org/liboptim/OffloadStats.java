package org.liboptim;

/**
 * Where state and parked weights lie, and what moving them has cost since the last reset.
 *
 * @param residentBytes in their parameters' own memory
 * @param hostBytes on the host, for a GPU
 * @param diskBytes on disk
 * @param windowBytes what streaming them takes
 * @param savedBytes what is away, less the windows
 * @param savedPercent that, of the bytes in all three tiers
 * @param transfersIn transfers to the kernels
 * @param transfersOut transfers from them
 * @param bytesIn the bytes of the former
 * @param bytesOut the bytes of the latter
 * @param transferSeconds both ways; they may overlap each other and the kernels
 * @param stallSeconds for which the kernels waited
 * @param prefetchHits windows that had arrived when the kernels wanted them
 * @param prefetchMisses those that had not
 */
public record OffloadStats(
    long residentBytes,
    long hostBytes,
    long diskBytes,
    long windowBytes,
    long savedBytes,
    double savedPercent,
    long transfersIn,
    long transfersOut,
    long bytesIn,
    long bytesOut,
    double transferSeconds,
    double stallSeconds,
    long prefetchHits,
    long prefetchMisses) {

  static OffloadStats of(optim_optimizer optimizer) {
    try (optim_offload_stats stats = new optim_offload_stats()) {
      Native.optim_get_offload_stats(optimizer, stats);
      return new OffloadStats(
          stats.getResident_bytes(),
          stats.getHost_bytes(),
          stats.getDisk_bytes(),
          stats.getWindow_bytes(),
          stats.getSaved_bytes(),
          stats.getSaved_percent(),
          stats.getTransfers_in(),
          stats.getTransfers_out(),
          stats.getBytes_in(),
          stats.getBytes_out(),
          stats.getTransfer_seconds(),
          stats.getStall_seconds(),
          stats.getPrefetch_hits(),
          stats.getPrefetch_misses());
    }
  }
}
