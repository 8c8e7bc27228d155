//! Borrows candle's memory, under candle's own locks.

#![forbid(unsafe_code)]

use std::cell::Cell;
use std::ptr;

use candle_core::{CpuStorage, InplaceOp1, Layout, Result, Storage, Var, bail};

use crate::{DType, Tensor, TensorMut};

/// The stack that a level of `lend_all` must find, enough for the step at the bottom; and the size
/// of the segment that is added when there is less.
const STACK_NEEDED: usize = 512 << 10;
const STACK_SEGMENT: usize = 4 << 20;

/// Tells storages apart, as long as they live.
pub fn address(storage: &Storage) -> usize {
    ptr::from_ref(storage).addr()
}

pub fn dtype_of(var: &Var, name: &str) -> Result<DType> {
    if !var.device().is_cpu() {
        bail!("variable '{name}' is not on the CPU");
    }
    match var.dtype() {
        candle_core::DType::F32 => Ok(DType::F32),
        candle_core::DType::F64 => Ok(DType::F64),
        candle_core::DType::BF16 => Ok(DType::BF16),
        candle_core::DType::F16 => Ok(DType::F16),
        other => bail!("variable '{name}' must be f32, f64, bf16 or f16, not {other:?}"),
    }
}

/// Views a `&CpuStorage` as a `Tensor`, or a `&mut CpuStorage` as a `TensorMut`.
macro_rules! view {
    ($tensor:ident, $storage:expr, $layout:expr, $get:ident) => {
        view!($tensor, $storage, $layout, $get, F32 F64 BF16 F16)
    };
    ($tensor:ident, $storage:expr, $layout:expr, $get:ident, $($dtype:ident)+) => {
        match $storage {
            $(CpuStorage::$dtype(data) => {
                let data = data.$get($layout.start_offset()..).unwrap_or_default();
                Ok($tensor::strided(data, $layout.dims(), $layout.stride())?)
            })+
            _ => bail!("a tensor must be f32, f64, bf16 or f16"),
        }
    };
}

pub fn gradient<'a>(storage: &'a Storage, layout: &'a Layout) -> Result<Tensor<'a>> {
    let Storage::Cpu(storage) = storage else { bail!("a gradient is not on the CPU") };
    view!(Tensor, storage, layout, get)
}

fn weight<'a>(storage: &'a mut CpuStorage, layout: &'a Layout) -> Result<TensorMut<'a>> {
    view!(TensorMut, storage, layout, get_mut)
}

/// Calls `body` with the memory of all the variables, no two of which may share a storage.
pub fn weights<R>(vars: &[Var], body: impl FnOnce(Vec<TensorMut>) -> R) -> Result<R> {
    lend_all(vars, Vec::with_capacity(vars.len()), body)
}

/// Candle lends a variable's memory only to a callback, so to hold them all the callbacks nest.
fn lend_all<R>(
    vars: &[Var],
    held: Vec<TensorMut>,
    body: impl FnOnce(Vec<TensorMut>) -> R,
) -> Result<R> {
    let Some((first, rest)) = vars.split_first() else { return Ok(body(held)) };
    lend(first, |weight| {
        let mut held = held; // Shortens the lifetime of its items to that of `weight`.
        held.push(weight);
        stacker::maybe_grow(STACK_NEEDED, STACK_SEGMENT, || lend_all(rest, held, body))
    })
}

fn lend<R>(var: &Var, body: impl FnOnce(TensorMut) -> Result<R>) -> Result<R> {
    let loan = Loan { body: Cell::new(Some(body)), result: Cell::new(None) };
    var.inplace_op1(&loan)?;
    Ok(loan.result.into_inner().expect("candle ran the operation"))
}

struct Loan<F, R> {
    body: Cell<Option<F>>,
    result: Cell<Option<R>>,
}

impl<F: FnOnce(TensorMut) -> Result<R>, R> InplaceOp1 for Loan<F, R> {
    fn name(&self) -> &'static str {
        "liboptim"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
        let body = self.body.take().expect("candle runs an operation once");
        self.result.set(Some(body(weight(storage, layout)?)?));
        Ok(())
    }
}
