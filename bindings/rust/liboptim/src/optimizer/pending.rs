use std::marker::PhantomData;
use std::time::Duration;

use liboptim_sys as sys;

use super::Optimizer;
use super::offload::numbers;
use crate::ffi::{call, get, int};
use crate::{Error, Result, StepResult, Tensor, TensorMut};

/// How a step is to run once it has begun.
#[derive(Clone, Debug)]
#[must_use]
pub struct Pace {
    kind: sys::optim_pace,
    batch_weight: f64,
    groups: Option<Vec<i64>>,
}

impl Pace {
    /// On other threads, from the start.
    pub fn background() -> Self {
        Self { kind: sys::OPTIM_BACKGROUND, batch_weight: 1.0, groups: None }
    }

    /// Only during [`PendingStep::advance`], until it is waited for.
    pub fn sliced() -> Self {
        Self { kind: sys::OPTIM_SLICED, ..Self::background() }
    }

    /// Counts the micro-batch as [`Optimizer::step_weighted`] does.
    pub fn batch_weight(self, batch_weight: f64) -> Self {
        Self { batch_weight, ..self }
    }

    /// Counts parameters outside these groups as having no gradient.
    pub fn groups(self, groups: &[usize]) -> Self {
        Self { groups: Some(numbers(groups)), ..self }
    }
}

/// A step under way, which borrows the optimizer and the tensors. Dropping it waits for the end,
/// and leaves any failure for the next step to report.
#[derive(Debug)]
#[must_use = "dropping it waits at once"]
pub struct PendingStep<'a> {
    optimizer: &'a mut Optimizer,
    group_count: usize,
    /// The library reports it only once.
    failure: Option<Error>,
    tensors: PhantomData<TensorMut<'a>>,
}

/// # Steps that go on after their call
impl Optimizer {
    /// Begins a step, calls `meanwhile`, and waits for the step's result.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use liboptim::{Optimizer, Pace};
    /// # fn draw_frame() {}
    /// let mut w = [1.0_f32];
    /// let mut optimizer = Optimizer::builder("sgd").lr(0.5).param::<f32>("w", &[1]).build()?;
    /// optimizer.step_while([&mut w], [&[1.0_f32]], &Pace::sliced(), |step| {
    ///     while !step.advance(Duration::from_millis(5))? {
    ///         draw_frame();
    ///     }
    ///     Ok(())
    /// })?;
    /// assert_eq!(w, [0.5]);
    /// # Ok::<(), liboptim::Error>(())
    /// ```
    pub fn step_while<'a>(
        &mut self,
        weights: impl IntoIterator<Item: Into<TensorMut<'a>>>,
        grads: impl IntoIterator<Item: Into<Tensor<'a>>>,
        pace: &Pace,
        meanwhile: impl for<'s> FnOnce(&mut PendingStep<'s>) -> Result<()>,
    ) -> Result<StepResult> {
        let weights = weights.into_iter().map(|weight| -> TensorMut<'_> { weight.into() });
        let grads = grads.into_iter().map(|grad| -> Tensor<'_> { grad.into() });
        // SAFETY: it is dropped here. `meanwhile` can swap it for no other, since none has its
        // lifetime.
        let mut step = unsafe { self.begin_step(weights, grads, pace)? };
        meanwhile(&mut step)?;
        step.wait()
    }

    /// Begins a step, for a program that cannot do its other work inside
    /// [`step_while`](Self::step_while).
    ///
    /// # Safety
    ///
    /// The result must not be leaked, as by [`std::mem::forget`], or the step outlives its borrows.
    pub unsafe fn begin_step<'s, 'a: 's>(
        &'s mut self,
        weights: impl IntoIterator<Item: Into<TensorMut<'a>>>,
        grads: impl IntoIterator<Item: Into<Tensor<'a>>>,
        pace: &Pace,
    ) -> Result<PendingStep<'s>> {
        let groups = match pace.groups.as_deref() {
            Some([]) => return Err(Error::argument("the pace names no groups".into())),
            groups => groups.unwrap_or_default(),
        };
        let group_count = self.group_count()?;
        let (weights, grads) = (self.view_weights(weights)?, self.view_grads(grads)?);
        let count = self.paired_count()?;
        call(|| unsafe {
            sys::optim_begin_step(
                self.raw(),
                weights,
                grads,
                count,
                pace.batch_weight,
                groups.as_ptr(),
                int(groups.len()),
                pace.kind,
            )
        })?;
        Ok(PendingStep { optimizer: self, group_count, failure: None, tensors: PhantomData })
    }
}

impl PendingStep<'_> {
    /// Lets the step run for about that long at most, and says whether it is over.
    pub fn advance(&mut self, slice: Duration) -> Result<bool> {
        let milliseconds = slice.as_secs_f64() * 1e3;
        self.proceed(|raw| get(0, |done| unsafe { sys::optim_advance(raw, milliseconds, done) }))
            .map(|done| done != 0)
    }

    /// Waits until a group's weights are updated, which on a GPU means that the work is queued. The
    /// later groups go on in the background.
    pub fn wait_for_group(&mut self, group: usize) -> Result<()> {
        if group >= self.group_count {
            return Err(Error::argument(format!("there is no group {group}")));
        }
        self.proceed(|raw| call(|| unsafe { sys::optim_wait(raw, int(group)) }))
    }

    /// Waits until the step is over, and gives its result.
    pub fn wait(mut self) -> Result<StepResult> {
        self.proceed(|raw| StepResult::of(|out| unsafe { sys::optim_last_step(raw, out) }))
    }

    fn proceed<T>(
        &mut self,
        waiter: impl FnOnce(*mut sys::optim_optimizer) -> Result<T>,
    ) -> Result<T> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        waiter(self.optimizer.raw()).inspect_err(|error| self.failure = Some(error.clone()))
    }
}

impl Drop for PendingStep<'_> {
    fn drop(&mut self) {
        let raw = self.optimizer.raw();
        let waited = call(|| unsafe { sys::optim_wait(raw, sys::OPTIM_ALL_GROUPS.into()) });
        self.optimizer.unreported = waited.err();
    }
}
