use liboptim::ErrorKind::Argument;
use liboptim::{DType, Layout, Optimizer, Owner, Result, SlotInfo, bf16};

use crate::support::{assert_close, assert_refused, descent, wave};

const BUFFER: &str = "momentum_buffer";

fn slot(optimizer: &Optimizer, name: &str) -> Result<SlotInfo> {
    Ok(optimizer.slots(0)?.into_iter().find(|slot| slot.name == name).unwrap())
}

#[test]
fn state_moves_to_the_caller_and_back() -> Result<()> {
    let (mut first, mut second) = ([0.0_f32; 2], [8.0_f32; 2]);
    let mut optimizer = descent(&[1, 2]).option("momentum", 0.5).build()?;
    let step = |optimizer: &mut Optimizer| optimizer.step([&mut [0.0_f32; 2]], [&[1.0_f32, 2.0]]);
    step(&mut optimizer)?;

    // SAFETY: both arrays outlive the optimizer, and are read only between calls.
    unsafe { optimizer.move_state(0, BUFFER, &mut first) }?;
    step(&mut optimizer)?;
    assert_eq!((first, slot(&optimizer, BUFFER)?.owner), ([1.5, 3.0], Owner::Caller));
    unsafe { optimizer.bind_state(0, BUFFER, &mut second) }?;
    step(&mut optimizer)?;

    optimizer.reclaim_state(0, BUFFER)?;
    step(&mut optimizer)?;
    let mut held = [0.0_f32; 2];
    optimizer.read_state(0, BUFFER, &mut held)?;
    assert_eq!((first, second, held), ([1.5, 3.0], [5.0, 6.0], [3.5, 5.0]));

    optimizer.forget_state(0, BUFFER)?;
    assert_eq!(slot(&optimizer, BUFFER)?.owner, Owner::None);
    Ok(())
}

#[test]
fn written_state_is_a_copy_that_continues_the_run() -> Result<()> {
    let builder = Optimizer::builder("adam").param::<f32>("w", &[3, 5]);
    let (mut original, mut copy) = (builder.build()?, builder.build()?);
    let mut w = wave(15, 0);
    original.step([&mut w], [&wave(15, 1)])?;
    copy.write_state(0, "step", &[1.0_f64])?;
    for name in ["exp_avg", "exp_avg_sq"] {
        let mut values = [0.0_f32; 15];
        original.read_state(0, name, &mut values)?;
        copy.write_state(0, name, &values)?;
        assert_refused(copy.write_state(0, name, &values[1..]), Argument, "must have shape");
        assert_eq!(slot(&copy, name)?.owner, Owner::Library);
    }
    let mut copied = w.clone();
    original.step([&mut w], [&wave(15, 2)])?;
    copy.step([&mut copied], [&wave(15, 2)])?;
    assert_eq!(w, copied);
    Ok(())
}

#[test]
fn packed_state_is_planned_described_and_decoded() -> Result<()> {
    let mut optimizer =
        descent(&[64, 65]).option("momentum", 0.9).option("state_bits", 8).build()?;
    let plan = optimizer.plan_memory()?;
    let (weights, state) = (4160 * 4, 65 * 68 + 8);
    assert_eq!((plan.weight_bytes, plan.grad_bytes, plan.state_bytes), (weights, weights, state));
    assert_eq!(optimizer.plan_headroom(plan.total_bytes + 250, 100)?, 2);
    assert_refused(optimizer.plan_headroom(1, 1), Argument, "too small");

    let before = slot(&optimizer, BUFFER)?;
    assert_eq!((before.dtype, before.layout, before.bytes), (DType::U8, Layout::Packed, 65 * 68));
    assert!(before.needed && !before.ready && !before.accumulates);

    let grad = wave(4160, 1);
    optimizer.step([&mut wave(4160, 0)], [&grad])?;
    let mut decoded = vec![0.0_f32; 4160];
    optimizer.read_state(0, BUFFER, &mut decoded)?;
    assert_close(&decoded, &grad, 0.125);
    assert_eq!(optimizer.stats()?.state_bytes, state);
    Ok(())
}

#[test]
fn a_16_bit_weight_keeps_its_master() -> Result<()> {
    let mut optimizer = Optimizer::builder("sgd").lr(1.0).param::<bf16>("w", &[3, 3]).build()?;
    let (master, mut w, mut read) = (wave(9, 0), [bf16::ZERO; 9], [0.0_f32; 9]);
    optimizer.write_master(0, &mut w, &master)?;
    assert_close(&master, &w, 1.0 / 256.0);
    optimizer.step([&mut w], [&[1e-5_f32; 9]])?;
    optimizer.read_master(0, &w, &mut read)?;
    assert_eq!(read.to_vec(), master.iter().map(|value| value - 1e-5).collect::<Vec<_>>());
    Ok(())
}
