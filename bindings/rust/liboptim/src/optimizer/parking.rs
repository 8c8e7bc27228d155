use std::sync::{Arc, Mutex, PoisonError};
use std::{mem, ptr};

use liboptim_sys as sys;

use super::{Handle, Optimizer};
use crate::ffi::{call, int};
use crate::{Error, ErrorKind, Result, Tensor, TensorMut};

/// Where a dropped optimizer goes on living, for as long as a [`Parked`] needs its weights.
pub(super) type Remains = Arc<Mutex<Option<Optimizer>>>;

/// Keeps a parked weight alive, even if its optimizer is dropped first.
///
/// ```
/// # use liboptim::Optimizer;
/// let builder = Optimizer::builder("sgd").option("offload", "disk").param::<f32>("w", &[2]);
/// let mut optimizer = builder.build()?;
/// let parked = optimizer.park(0, &[1.0_f32, 2.0])?;
/// drop(optimizer);
/// let mut w = [0.0_f32; 2];
/// parked.recover(&mut w)?;
/// assert_eq!(w, [1.0, 2.0]);
/// # Ok::<(), liboptim::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "without it, dropping the optimizer drops the weight"]
pub struct Parked {
    param: usize,
    remains: Remains,
}

impl Parked {
    /// As [`Optimizer::fetch`], once the optimizer has been dropped.
    pub fn recover<'a>(&self, weight: impl Into<TensorMut<'a>>) -> Result<()> {
        let mut remains = self.remains.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(optimizer) = remains.as_mut() else {
            let cause = "the optimizer has not been dropped: fetch the weight from it";
            return Err(Error::new(ErrorKind::State, cause.into()));
        };
        optimizer.fetch(self.param, weight)
    }
}

/// # Parked weights
impl Optimizer {
    /// Copies a weight away, so that you can free it. Until it is fetched, a step takes
    /// [`TensorMut::NONE`] for it, and no gradient.
    pub fn park<'a>(&mut self, param: usize, weight: impl Into<Tensor<'a>>) -> Result<Parked> {
        let views = self.views_for(param, [weight.into()])?;
        call(|| unsafe { sys::optim_park(self.raw(), int(param), views.at(0)) })?;
        Ok(Parked { param, remains: self.remains.get_or_insert_default().clone() })
    }

    /// Copies it back, and forgets the copy.
    pub fn fetch<'a>(&mut self, param: usize, weight: impl Into<TensorMut<'a>>) -> Result<()> {
        let views = self.views_for(param, [weight.into().0])?;
        call(|| unsafe { sys::optim_fetch(self.raw(), int(param), views.at(0)) })
    }

    /// Lets go of the state, which may be bound memory, and of a scaler that others share.
    fn keep_only_weights(&mut self) -> Result<()> {
        let _ = self.handle.finish(); // Nobody is left to hear that earlier work failed.
        for param in 0..self.param_count()? {
            for slot in self.slots(param)? {
                self.forget_state(param, &slot.name)?;
            }
        }
        self.share_scaler(&Self::new("sgd")?)
    }
}

impl Drop for Optimizer {
    fn drop(&mut self) {
        let Some(remains) = self.remains.take().filter(|all| Arc::strong_count(all) > 1) else {
            return;
        };
        let mut rest = Self::over(mem::replace(&mut self.handle, Handle(ptr::null_mut())));
        let _ = rest.keep_only_weights(); // The weights are safe either way.
        *remains.lock().unwrap_or_else(PoisonError::into_inner) = Some(rest);
    }
}
