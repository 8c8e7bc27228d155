use std::fmt::Debug;

use liboptim::{Builder, ErrorKind, Optimizer, Result};

/// Distinct values in [-1, 1], none of them zero.
pub fn wave(len: usize, seed: u16) -> Vec<f32> {
    let start = f32::from(seed) * 0.7 + 0.1;
    (0..u16::MAX).take(len).map(|index| (start + f32::from(index) * 1.3).sin()).collect()
}

/// Subtracts the gradient from one parameter, "w".
pub fn descent(shape: &[usize]) -> Builder {
    Optimizer::builder("sgd").lr(1.0).param::<f32>("w", shape)
}

#[track_caller]
pub fn assert_refused<T: Debug>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}

#[track_caller]
pub fn assert_close<T: Copy + Into<f64>>(actual: &[f32], expected: &[T], tolerance: f64) {
    assert_eq!(actual.len(), expected.len());
    for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        let expected = expected.into();
        let close = (f64::from(actual) - expected).abs() <= tolerance;
        assert!(close, "element {index} is {actual}, not {expected}");
    }
}
