use liboptim::ErrorKind::Argument;
use liboptim::{DType, Encoded, Result, Tensor, clip, decode, encode, f16, norm};

use crate::support::{assert_close, assert_refused, descent, wave};

#[test]
fn clipping_scales_and_then_clamps() -> Result<()> {
    let mut grads = [vec![3.0_f32, -4.0], vec![12.0]];
    assert_eq!(norm(&grads)?, 13.0);
    assert_eq!(clip(&mut grads, Some(6.5), None)?, 13.0);
    assert_close(&grads.concat(), &[1.5, -2.0, 6.0], 1e-5);
    clip(&mut grads, None, Some(1.75))?;
    assert_close(&grads.concat(), &[1.5, -1.75, 1.75], 1e-5);
    assert_eq!(norm([Tensor::NONE])?, 0.0);
    Ok(())
}

#[test]
fn what_compression_loses_is_in_the_error() -> Result<()> {
    use DType::{Q2, Q3, Q4, Q5, Q6, Q7, Q8};
    let values = wave(135, 0);
    for (dtype, bits) in [Q2, Q3, Q4, Q5, Q6, Q7, Q8].into_iter().zip(2_u8..) {
        let mut encoded = Encoded::zeros(dtype, 135)?;
        assert_eq!(encoded.as_bytes().len(), 3 * (4 + 8 * usize::from(bits)));
        let (mut error, mut decoded) = ([0.0; 135], [0.0_f32; 135]);
        encode(Tensor::new(&values, &[5, 27])?, &mut encoded, Some(&mut error))?;
        decode(&encoded, &mut decoded)?;
        assert_close(&decoded, &values, 0.5_f64.powi(i32::from(bits) - 1));
        let restored: Vec<_> = decoded.iter().zip(error).map(|(kept, lost)| kept + lost).collect();
        assert_close(&restored, &values, 1e-6);

        let mut w = [0.0_f32; 135];
        descent(&[5, 27]).build()?.step([&mut w], [&encoded])?;
        assert_eq!(w, decoded.map(|value| -value));
    }
    Ok(())
}

#[test]
fn encoding_to_f16_agrees_with_the_half_crate() -> Result<()> {
    let (values, mut encoded) = (wave(67, 3), vec![f16::ZERO; 67]);
    encode(&values, &mut encoded, None)?;
    assert_eq!(encoded, values.into_iter().map(f16::from_f32).collect::<Vec<_>>());
    Ok(())
}

#[test]
fn buffers_of_another_size_are_refused() -> Result<()> {
    let mut encoded = Encoded::zeros(DType::Q4, 64)?;
    assert_refused(encode(&[1.0_f32; 65], &mut encoded, None), Argument, "shape");
    assert_refused(encode(&[1.0_f32; 64], &mut encoded, Some(&mut [0.0; 63])), Argument, "error");
    assert_refused(decode(&encoded, &mut [0.0_f32; 63]), Argument, "shape");
    assert_refused(Encoded::zeros(DType::U8, 1), Argument, "dtype");
    assert_refused(Encoded::zeros(DType::Q8, usize::MAX), Argument, "too large");
    Ok(())
}
