use half::{bf16, f16};
use liboptim_sys as sys;

use crate::Result;
use crate::ffi::{c_enum, get_size, int};

c_enum! {
    /// How a tensor's numbers are stored.
    pub enum DType {
        /// `f32`.
        F32 = OPTIM_F32,
        /// `f64`.
        F64 = OPTIM_F64,
        /// [`bf16`].
        BF16 = OPTIM_BF16,
        /// [`struct@f16`].
        F16 = OPTIM_F16,
        /// `i16`, in optimizer state only.
        I16 = OPTIM_I16,
        /// `i8`, in optimizer state only.
        I8 = OPTIM_I8,
        /// `u8`, in optimizer state only.
        U8 = OPTIM_U8,
        /// An [`Encoded`](crate::Encoded) gradient of 2 bits an element.
        Q2 = OPTIM_Q2,
        /// One of 3 bits.
        Q3 = OPTIM_Q3,
        /// One of 4 bits.
        Q4 = OPTIM_Q4,
        /// One of 5 bits.
        Q5 = OPTIM_Q5,
        /// One of 6 bits.
        Q6 = OPTIM_Q6,
        /// One of 7 bits.
        Q7 = OPTIM_Q7,
        /// One of 8 bits.
        Q8 = OPTIM_Q8,
    }
}

impl DType {
    /// The bytes that a gradient of this dtype takes, scales included.
    pub fn encoded_size(self, elements: usize) -> Result<usize> {
        get_size(|bytes| unsafe { sys::optim_encoded_size(self as i32, int(elements), bytes) })
    }
}

// Sealed, since the library trusts `DTYPE` for the size of an element.
mod sealed {
    pub trait Sealed {}
}

/// A type that tensors are made of.
pub trait Element: sealed::Sealed + Copy {
    /// Its dtype.
    const DTYPE: DType;
}

/// A type that weights are made of.
pub trait Float: Element {}

macro_rules! elements {
    ($($element:ty => $dtype:ident),+) => {$(
        impl sealed::Sealed for $element {}
        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
        }
    )+};
}

elements!(f32 => F32, f64 => F64, bf16 => BF16, f16 => F16, i16 => I16, i8 => I8, u8 => U8);

impl Float for f32 {}
impl Float for f64 {}
impl Float for bf16 {}
impl Float for f16 {}
