use liboptim_sys as sys;

use super::Optimizer;
use crate::ffi::{call, get};
use crate::views::Views;
use crate::{Result, TensorMut};

/// # Loss scaling
///
/// The option `loss_scale`, `"dynamic"` or a number, turns it on.
impl Optimizer {
    /// What to multiply the next loss by; 1 without scaling.
    pub fn loss_scale(&self) -> Result<f64> {
        get(0.0, |scale| unsafe { sys::optim_get_loss_scale(self.raw(), scale) })
    }

    /// The same, into one `f32` or `f64`. A CUDA graph that captures this writes it at each replay.
    pub fn write_loss_scale<'a>(&mut self, out: impl Into<TensorMut<'a>>) -> Result<()> {
        let out = Views::of([out.into().0], None);
        call(|| unsafe { sys::optim_write_loss_scale(self.raw(), out.at(0)) })
    }

    /// Uses the scaler of `source`, options included, whichever is dropped first. A shared scale
    /// stands still until [`update_scale`](Self::update_scale).
    pub fn share_scaler(&mut self, source: &Self) -> Result<()> {
        call(|| unsafe { sys::optim_share_scaler(self.raw(), source.raw()) })
    }

    /// Moves a shared scale. Call it on any one of the optimizers, once all have stepped.
    pub fn update_scale(&mut self) -> Result<()> {
        call(|| unsafe { sys::optim_update_scale(self.raw()) })
    }

    /// Returns the scale to `init_scale`, and clears the scaler's counters.
    pub fn reset_scaler(&mut self) -> Result<()> {
        call(|| unsafe { sys::optim_reset_scaler(self.raw()) })
    }
}
