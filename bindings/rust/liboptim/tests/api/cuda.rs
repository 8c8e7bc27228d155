//! Tensors on the second CUDA device, as the stand-in for the driver has one.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::{mem, ptr};

use liboptim::ErrorKind::Argument;
use liboptim::{DType, GpuMemory, Result, Tensor, TensorMut};

use crate::support::{assert_refused, descent};

const DEVICE: u8 = 1;
const RTLD_NOW: c_int = 2;
const NON_BLOCKING: c_uint = 1;

unsafe extern "C" {
    fn dlopen(file: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

fn symbol(name: &CStr) -> *mut c_void {
    let found = unsafe { dlsym(dlopen(c"libcuda.so.1".as_ptr(), RTLD_NOW), name.as_ptr()) };
    assert!(!found.is_null(), "no driver has {name:?}");
    found
}

macro_rules! driver {
    ($name:literal, $($argument:expr => $type:ty),+) => {{
        type Function = unsafe extern "C" fn($($type),+) -> c_int;
        let function = unsafe { mem::transmute::<*mut c_void, Function>(symbol($name)) };
        assert_eq!(unsafe { function($($argument),+) }, 0, "{:?}", $name);
    }};
}

type Handle = *mut c_void;

fn open_stream() -> Handle {
    let (mut context, mut stream) = (ptr::null_mut(), ptr::null_mut());
    driver!(c"cuInit", 0 => c_uint);
    driver!(c"cuDevicePrimaryCtxRetain", &raw mut context => *mut Handle, DEVICE.into() => c_int);
    driver!(c"cuCtxPushCurrent_v2", context => Handle);
    driver!(c"cuStreamCreate", &raw mut stream => *mut Handle, NON_BLOCKING => c_uint);
    stream
}

fn upload(values: [f32; 4], stream: Handle) -> usize {
    let (mut address, from, bytes) = (0, values.as_ptr(), size_of_val(&values));
    driver!(c"cuMemAlloc_v2", &raw mut address => *mut usize, bytes => usize);
    driver!(c"cuMemcpyHtoDAsync_v2",
        address => usize, from => *const f32, bytes => usize, stream => Handle);
    address
}

fn download(address: usize, stream: Handle) -> [f32; 4] {
    let mut values = [0.0; 4];
    let (to, bytes) = (values.as_mut_ptr(), size_of_val(&values));
    driver!(c"cuMemcpyDtoHAsync_v2",
        to => *mut f32, address => usize, bytes => usize, stream => Handle);
    driver!(c"cuStreamSynchronize", stream => Handle);
    values
}

#[test]
#[ignore = "needs a CUDA driver with two devices"]
fn a_step_takes_its_turn_on_the_stream_of_its_device() -> Result<()> {
    let stream = open_stream();
    let (w, g) = (upload([1.0; 4], stream), upload([1.0, 2.0, 2.0, 4.0], stream));
    let at = |address| GpuMemory::Cuda { device: DEVICE.into(), address, stream };
    let weight = unsafe { TensorMut::on_gpu(at(w), DType::F32, &[2, 2], None) }?;
    let grad = unsafe { Tensor::on_gpu(at(g), DType::F32, &[2, 2], Some(&[2, 0])) }?;

    let mut optimizer = descent(&[2, 2]).option("skip_nonfinite", true).build()?;
    optimizer.submit([weight], [grad], 1.0)?;
    assert_eq!(download(w, stream), [0.0, 0.0, -1.0, -1.0]);
    assert!((optimizer.last_step()?.grad_norm.unwrap().powi(2) - 10.0).abs() < 1e-6);
    Ok(())
}

#[test]
fn strides_must_match_the_shape() {
    let memory = GpuMemory::Cuda { device: 0, address: 0, stream: ptr::null_mut() };
    let tensor = unsafe { Tensor::on_gpu(memory, DType::F32, &[0, 2], Some(&[1])) };
    assert_refused(tensor, Argument, "differ in length");
}
