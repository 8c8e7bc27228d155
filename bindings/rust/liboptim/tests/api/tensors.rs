use liboptim::ErrorKind::Argument;
use liboptim::{Optimizer, Result, Tensor, TensorMut, bf16, f16};

use crate::support::{assert_refused, descent};

#[test]
fn every_float_type_is_a_weight_and_a_gradient() -> Result<()> {
    let builder = descent(&[3]).param::<f64>("d", &[3]).param::<bf16>("b", &[3]);
    let mut optimizer = builder.param::<f16>("h", &[3]).build()?;
    let (mut single, mut double) = (vec![1.0_f32; 3], Box::<[f64]>::from([1.0; 3]));
    let (mut brain, mut half) = ([bf16::ONE; 3], [f16::ONE; 4]);
    let grad = [0.5_f32, 2.0, -4.0];
    optimizer.step(
        [
            TensorMut::from(&mut single),
            (&mut double).into(),
            (&mut brain).into(),
            (&mut half[1..]).into(),
        ],
        [
            Tensor::from(&grad.map(f16::from_f32)),
            (&grad.map(bf16::from_f32)).into(),
            (&grad.map(f64::from)).into(),
            (&grad).into(),
        ],
    )?;
    let expected = [0.5, -1.0, 5.0];
    assert_eq!((single, &*double), (expected.to_vec(), &expected.map(f64::from)[..]));
    assert_eq!(brain.map(f32::from), expected);
    assert_eq!(half.map(f32::from), [1.0, 0.5, -1.0, 5.0]);
    Ok(())
}

#[test]
fn strides_go_by_logical_index_and_spare_the_gaps() -> Result<()> {
    let mut optimizer = descent(&[2, 2]).param::<f32>("b", &[3]).build()?;
    let (mut rows, mut b) = ([0.0_f32; 6], [0.0_f32; 3]);
    optimizer.step(
        [TensorMut::strided(&mut rows, &[2, 2], &[3, 1])?, TensorMut::new(&mut b, &[3])?],
        [
            Tensor::strided(&[1.0_f32, 2.0, 3.0, 4.0], &[2, 2], &[1, 2])?,
            Tensor::strided(&[7.0_f32], &[3], &[0])?,
        ],
    )?;
    assert_eq!((rows, b), ([-1.0, -3.0, 0.0, -2.0, -4.0, 0.0], [-7.0; 3]));
    Ok(())
}

#[test]
fn scalars_and_empty_tensors_step() -> Result<()> {
    let mut optimizer = descent(&[]).param::<f32>("empty", &[4, 0]).build()?;
    let mut weights = [vec![1.0_f32], vec![]];
    let empty = Tensor::strided::<f32>(&[], &[4, 0], &[9, 9])?;
    optimizer.step(&mut weights, [Tensor::new(&[3.0_f32], &[])?, empty])?;
    assert_eq!(weights[0], [-2.0]);
    Ok(())
}

#[test]
fn the_stride_of_a_dimension_of_one_is_never_taken() -> Result<()> {
    let (mut w, strides) = ([0.0_f32; 3], [usize::MAX, 2]);
    descent(&[1, 2]).build()?.step(
        [TensorMut::strided(&mut w, &[1, 2], &strides)?],
        [Tensor::strided(&[1.0_f32, 2.0, 3.0], &[1, 2], &strides)?],
    )?;
    assert_eq!(w, [-1.0, 0.0, -3.0]);
    Ok(())
}

#[test]
fn no_view_reaches_outside_its_slice() {
    let data = [0.0_f32; 6];
    let huge = usize::MAX / 2 + 1;
    for shape in [&[7][..], &[5], &[], &[2, 0], &[2, huge + 3]] {
        assert_refused(Tensor::new(&data, shape), Argument, "does not fit 6 elements");
    }
    assert!(Tensor::strided(&data, &[2, 2], &[4, 1]).is_ok());
    for strides in [[5, 1], [huge, huge], [usize::MAX, 1]] {
        assert_refused(Tensor::strided(&data, &[2, 2], &strides), Argument, "reach past 6");
    }
    assert_refused(Tensor::strided(&data, &[3], &[huge]), Argument, "reach past 6");
    assert_refused(Tensor::strided(&data[..0], &[], &[]), Argument, "reach past 0");
    assert_refused(Tensor::strided(&data, &[2, 3], &[1]), Argument, "differ in length");
    assert_refused(TensorMut::new(&mut [0.0_f32], &[2]), Argument, "does not fit");
    assert_refused(TensorMut::strided(&mut [0.0_f32], &[2], &[1]), Argument, "reach past");
}

#[test]
fn a_tensor_that_is_not_its_parameters_is_refused_by_name() -> Result<()> {
    let mut optimizer = descent(&[2, 3]).build()?;
    let (mut w, grad) = ([1.0_f32; 6], [1.0_f32; 6]);
    assert_refused(optimizer.step([&mut w[1..]], [&grad]), Argument, "'w' has shape (2, 3)");
    assert_refused(optimizer.step([&mut w], [&grad[1..]]), Argument, "gradient has shape (5)");
    let transposed = Tensor::new(&grad, &[3, 2])?;
    assert_refused(optimizer.step([&mut w], [transposed]), Argument, "has shape (3, 2)");
    assert_refused(optimizer.step([&mut [f16::ONE; 6]], [&grad]), Argument, "dtype f16");
    assert_refused(optimizer.step([&mut w], [&[1_u8; 6]]), Argument, "must have a float");
    let repeating = TensorMut::strided(&mut w, &[2, 3], &[0, 1])?;
    assert_refused(optimizer.step([repeating], [&grad]), Argument, "overlaps itself");
    assert_eq!(w, [1.0; 6]);
    Ok(())
}

#[test]
fn impossible_shapes_are_refused() {
    let build = |shape: &[usize]| Optimizer::builder("sgd").param::<f32>("w", shape).build();
    assert_refused(build(&[usize::MAX]), Argument, "too large");
    assert_refused(build(&[1; 65]), Argument, "ndim");
}
