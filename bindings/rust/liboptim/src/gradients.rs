//! Gradients without an optimizer: norms, clipping and compression.

use liboptim_sys as sys;

use crate::ffi::{call, get, int};
use crate::tensor::Extent;
use crate::views::Views;
use crate::{DType, Error, ErrorKind, Result, Tensor, TensorMut};

/// The L2 norm of all the tensors together; inf or NaN if they hold one.
///
/// ```
/// assert_eq!(liboptim::norm([&[3.0_f32], &[4.0]])?, 5.0);
/// # Ok::<(), liboptim::Error>(())
/// ```
pub fn norm<'a>(tensors: impl IntoIterator<Item: Into<Tensor<'a>>>) -> Result<f64> {
    let views = Views::of(tensors.into_iter().map(Into::into), None);
    get(0.0, |norm| unsafe { sys::optim_norm(views.as_ptr(), views.count(), norm) })
}

/// Scales the tensors in place to a joint norm of at most `max_norm`, then clamps each element to
/// ±`max_value`. Returns the norm before clipping; if that is not finite, nothing is written.
pub fn clip<'a>(
    tensors: impl IntoIterator<Item: Into<TensorMut<'a>>>,
    max_norm: Option<f64>,
    max_value: Option<f64>,
) -> Result<f64> {
    let views = Views::of(tensors.into_iter().map(|tensor| tensor.into().0), None);
    let [max_norm, max_value] = [max_norm, max_value].map(|limit| limit.unwrap_or(f64::INFINITY));
    get(0.0, |norm| unsafe {
        sys::optim_clip(views.as_ptr(), views.count(), max_norm, max_value, norm)
    })
}

/// Compresses `values` into an [`Encoded`] or a narrower float, rounding to nearest. An inf or a
/// NaN survives. `error`, at first zeros, carries what rounding lost into the next call.
pub fn encode<'a>(
    values: impl Into<Tensor<'a>>,
    encoded: impl Into<TensorMut<'a>>,
    error: Option<&mut [f32]>,
) -> Result<()> {
    let error = error.map_or(Tensor::NONE, |error| TensorMut::from(error).0);
    let views = of_one_shape(&[values.into(), encoded.into().0, error]);
    call(|| unsafe { sys::optim_encode(views.at(0), views.at(1), views.at(2)) })
}

/// Expands what [`encode`] made. A step needs no such call: it takes encoded gradients as they are.
pub fn decode<'a>(encoded: impl Into<Tensor<'a>>, values: impl Into<TensorMut<'a>>) -> Result<()> {
    let views = of_one_shape(&[encoded.into(), values.into().0]);
    call(|| unsafe { sys::optim_decode(views.at(0), views.at(1)) })
}

/// Gives flat tensors the shape of the first that has one.
fn of_one_shape(tensors: &[Tensor]) -> Views {
    let shape: Option<Vec<i64>> = tensors.iter().find_map(|tensor| match tensor.extent {
        Extent::Shaped { shape, .. } => Some(shape.iter().copied().map(int).collect()),
        Extent::Flat { .. } => None,
    });
    Views::of(tensors.iter().copied(), shape.as_deref())
}

/// A buffer for an encoded gradient, such as packed integers with a scale for each 64.
///
/// ```
/// use liboptim::{Encoded, DType, Optimizer};
///
/// let mut sent = Encoded::zeros(DType::Q4, 1024)?;
/// liboptim::encode(&[0.5_f32; 1024], &mut sent, None)?;
///
/// let mut received = Encoded::zeros(DType::Q4, 1024)?;
/// received.as_bytes_mut().copy_from_slice(sent.as_bytes());
///
/// let mut w = [0.0_f32; 1024];
/// let mut optimizer = Optimizer::builder("sgd").lr(1.0).param::<f32>("w", &[32, 32]).build()?;
/// optimizer.step([&mut w], [&received])?;
/// assert!(w.iter().all(|w| (w + 0.5).abs() < 1e-6));
/// # Ok::<(), liboptim::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Encoded {
    dtype: DType,
    elements: usize,
    bytes: usize,
    /// Aligned for any dtype.
    words: Vec<u64>,
}

impl Encoded {
    /// A buffer for `elements` values of a `Q` or a float dtype.
    pub fn zeros(dtype: DType, elements: usize) -> Result<Self> {
        let bytes = dtype.encoded_size(elements)?;
        let (mut words, len) = (vec![], bytes.div_ceil(size_of::<u64>()));
        if words.try_reserve_exact(len).is_err() {
            return Err(Error::new(ErrorKind::Memory, format!("cannot allocate {bytes} bytes")));
        }
        words.resize(len, 0);
        Ok(Self { dtype, elements, bytes, words })
    }

    /// How it stores numbers.
    #[must_use]
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// How many numbers it holds.
    #[must_use]
    pub fn elements(&self) -> usize {
        self.elements
    }

    /// The encoded form, to send.
    #[must_use]
    pub fn as_bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.bytes]
    }

    /// The encoded form, to receive into.
    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.bytes]
    }
}

impl<'a> From<&'a Encoded> for Tensor<'a> {
    fn from(buffer: &'a Encoded) -> Self {
        // SAFETY: `zeros` sized the words for this dtype and count.
        unsafe {
            Self::flat(buffer.words.as_ptr().cast_mut().cast(), buffer.dtype, buffer.elements)
        }
    }
}

impl<'a> From<&'a mut Encoded> for TensorMut<'a> {
    fn from(buffer: &'a mut Encoded) -> Self {
        // SAFETY: `zeros` sized the words for this dtype and count.
        Self(unsafe {
            Tensor::flat(buffer.words.as_mut_ptr().cast(), buffer.dtype, buffer.elements)
        })
    }
}
