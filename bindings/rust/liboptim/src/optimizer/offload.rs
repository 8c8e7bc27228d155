use std::time::Duration;

use liboptim_sys as sys;

use super::Optimizer;
use crate::Result;
use crate::ffi::{call, duration, get, int, sized};

/// Where state and parked weights lie, and what moving them has cost since the last reset.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct OffloadStats {
    /// In their parameters' own memory.
    pub resident_bytes: u64,
    /// On the host, for a GPU.
    pub host_bytes: u64,
    /// On disk.
    pub disk_bytes: u64,
    /// The frames through which the others pass.
    pub streaming_bytes: u64,
    /// What is away, less the frames; negative if they are larger.
    pub saved_bytes: i64,
    /// That, of the bytes in all three tiers.
    pub saved_percent: f64,
    /// Transfers to the kernels.
    pub transfers_in: u64,
    /// Transfers from them.
    pub transfers_out: u64,
    /// The bytes of the former.
    pub bytes_in: u64,
    /// The bytes of the latter.
    pub bytes_out: u64,
    /// Both ways; they may overlap each other and the kernels.
    pub transfer_time: Duration,
    /// For which the kernels waited.
    pub stall_time: Duration,
    /// Frames that had arrived when the kernels wanted them.
    pub prefetch_hits: u64,
    /// Those that had not.
    pub prefetch_misses: u64,
}

/// # Offload
///
/// The option `offload` says where state may go, and `memory_budget` how much of it stays.
impl Optimizer {
    /// Starts to bring these parameters' state back, and keeps it before all others'.
    pub fn prefetch(&mut self, params: &[usize]) -> Result<()> {
        let params = numbers(params);
        call(|| unsafe { sys::optim_prefetch(self.raw(), params.as_ptr(), int(params.len())) })
    }

    /// Sends these parameters' state away, until it is prefetched.
    pub fn evict(&mut self, params: &[usize]) -> Result<()> {
        let params = numbers(params);
        call(|| unsafe { sys::optim_evict(self.raw(), params.as_ptr(), int(params.len())) })
    }

    /// The bytes in each tier, and what moving them has cost.
    pub fn offload_stats(&self) -> Result<OffloadStats> {
        let raw = get(sized!(optim_offload_stats), |out| unsafe {
            sys::optim_get_offload_stats(self.raw(), out)
        })?;
        Ok(OffloadStats {
            resident_bytes: raw.resident_bytes.unsigned_abs(),
            host_bytes: raw.host_bytes.unsigned_abs(),
            disk_bytes: raw.disk_bytes.unsigned_abs(),
            streaming_bytes: raw.streaming_bytes.unsigned_abs(),
            saved_bytes: raw.saved_bytes,
            saved_percent: raw.saved_percent,
            transfers_in: raw.transfers_in.unsigned_abs(),
            transfers_out: raw.transfers_out.unsigned_abs(),
            bytes_in: raw.bytes_in.unsigned_abs(),
            bytes_out: raw.bytes_out.unsigned_abs(),
            transfer_time: duration(raw.transfer_seconds),
            stall_time: duration(raw.stall_seconds),
            prefetch_hits: raw.prefetch_hits.unsigned_abs(),
            prefetch_misses: raw.prefetch_misses.unsigned_abs(),
        })
    }
}

pub(super) fn numbers(indices: &[usize]) -> Vec<i64> {
    indices.iter().copied().map(int).collect()
}
