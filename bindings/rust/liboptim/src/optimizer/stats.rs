use std::time::Duration;

use liboptim_sys as sys;

use super::Optimizer;
use crate::Result;
use crate::ffi::{call, duration, get, sized, text};

/// What an optimizer has counted.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Stats {
    /// Windows closed: `applied_steps + skipped_steps`.
    pub steps: u64,
    /// Steps that updated the weights.
    pub applied_steps: u64,
    /// Steps that did not.
    pub skipped_steps: u64,
    /// Steps skipped for an inf or a NaN.
    pub overflows: u64,
    /// Sets of gradients taken in.
    pub micro_batches: u64,
    /// `overflows / steps`.
    pub overflow_rate: f64,
    /// `applied_steps / steps`; 1 before the first step.
    pub success_rate: f64,
    /// Whether under 5% of steps overflowed.
    pub stable: bool,
    /// Time inside the library, accumulation included.
    pub total_time: Duration,
    /// `total_time / steps`.
    pub mean_time: Duration,
    /// Its reciprocal.
    pub steps_per_second: f64,
    /// All slots of all parameters, whoever owns them.
    pub state_bytes: u64,
    /// The most state held at once, re-encoding included.
    pub peak_bytes: u64,
    /// The present scale.
    pub loss_scale: f64,
    /// Steps towards the scale's next growth.
    pub clean_steps: u64,
    /// As `adaptive_interval` has it now.
    pub growth_interval: u64,
    /// Times that the scale grew.
    pub scale_growths: u64,
    /// Times that it shrank.
    pub scale_backoffs: u64,
    /// Overflows that left it at `min_scale`.
    pub scale_floor_hits: u64,
    /// What to change about the loss scale.
    pub advice: Option<String>,
}

/// # Statistics
impl Optimizer {
    /// What has been counted since the start, or since the last reset.
    pub fn stats(&self) -> Result<Stats> {
        let raw = get(sized!(optim_stats), |out| unsafe { sys::optim_get_stats(self.raw(), out) })?;
        Ok(Stats {
            steps: raw.steps.unsigned_abs(),
            applied_steps: raw.applied_steps.unsigned_abs(),
            skipped_steps: raw.skipped_steps.unsigned_abs(),
            overflows: raw.overflows.unsigned_abs(),
            micro_batches: raw.micro_batches.unsigned_abs(),
            overflow_rate: raw.overflow_rate,
            success_rate: raw.success_rate,
            stable: raw.stable != 0,
            total_time: duration(raw.total_seconds),
            mean_time: duration(raw.mean_seconds),
            steps_per_second: raw.steps_per_second,
            state_bytes: raw.state_bytes.unsigned_abs(),
            peak_bytes: raw.peak_bytes.unsigned_abs(),
            loss_scale: raw.loss_scale,
            clean_steps: raw.clean_steps.unsigned_abs(),
            growth_interval: raw.growth_interval.unsigned_abs(),
            scale_growths: raw.scale_growths.unsigned_abs(),
            scale_backoffs: raw.scale_backoffs.unsigned_abs(),
            scale_floor_hits: raw.scale_floor_hits.unsigned_abs(),
            advice: Some(unsafe { text(raw.advice) }).filter(|advice| !advice.is_empty()),
        })
    }

    /// Clears counts, times and the peak. What steers training, such as `clean_steps`, stays.
    pub fn reset_stats(&mut self) -> Result<()> {
        call(|| unsafe { sys::optim_reset_stats(self.raw()) })
    }
}
