use std::thread;
use std::time::Duration;

use liboptim::{ErrorKind, Group, Optimizer, Outcome, Pace, Result, Tensor, TensorMut};

use crate::support::{assert_refused, wave};

const LEN: usize = 60_001;
const SLOT_BYTES: u64 = 4 * LEN as u64;

/// Two parameters, in a group each.
fn adam() -> Result<Optimizer> {
    let second = Group::new().param::<f32>("b", &[LEN]);
    Optimizer::builder("adam").lr(0.1).param::<f32>("a", &[LEN]).group(second).build()
}

fn on_disk() -> Result<Optimizer> {
    let mut optimizer = adam()?;
    optimizer.set("offload", "disk")?;
    optimizer.set("offload_dir", env!("CARGO_TARGET_TMPDIR"))?;
    optimizer.set("min_offload_bytes", 0)?;
    Ok(optimizer)
}

fn pair(seed: u16) -> [Vec<f32>; 2] {
    [wave(LEN, seed), wave(LEN, seed + 1)]
}

fn after_plain_steps(count: usize) -> Result<[Vec<f32>; 2]> {
    let (mut optimizer, mut weights) = (adam()?, pair(0));
    for _ in 0..count {
        optimizer.step(&mut weights, &pair(2))?;
    }
    Ok(weights)
}

#[test]
fn state_on_disk_gives_the_same_bits_and_moves_when_asked() -> Result<()> {
    let (mut optimizer, mut weights) = (on_disk()?, pair(0));
    optimizer.step(&mut weights, &pair(2))?;
    optimizer.reset_stats()?;
    optimizer.step(&mut weights, &pair(2))?;
    assert!(weights == after_plain_steps(2)?);
    let stats = optimizer.offload_stats()?;
    assert_eq!((stats.resident_bytes, stats.disk_bytes), (0, 4 * SLOT_BYTES));
    assert_eq!((stats.bytes_in, stats.bytes_out), (4 * SLOT_BYTES, 4 * SLOT_BYTES));

    optimizer.prefetch(&[1])?;
    assert_eq!(optimizer.offload_stats()?.resident_bytes, 2 * SLOT_BYTES);
    optimizer.evict(&[1])?;
    assert_eq!(optimizer.offload_stats()?.resident_bytes, 0);
    Ok(())
}

#[test]
fn a_plan_counts_only_the_state_that_stays() -> Result<()> {
    let builder = Optimizer::builder("adam").param::<f32>("w", &[1 << 30]);
    let optimizer = builder.option("offload", "disk").option("memory_budget", 1 << 28).build()?;
    let plan = optimizer.plan_memory()?;
    assert!(plan.state_bytes > 1 << 33 && plan.resident_bytes <= 1 << 28);
    assert_eq!(plan.total_bytes, (1 << 33) + plan.resident_bytes);
    Ok(())
}

#[test]
fn a_parked_weight_comes_back_and_the_others_train_meanwhile() -> Result<()> {
    let (mut optimizer, [mut a, b], [grad, _]) = (on_disk()?, pair(0), pair(2));
    let parked = optimizer.park(1, &b)?;
    optimizer.step([(&mut a).into(), TensorMut::NONE], [(&grad).into(), Tensor::NONE])?;
    let refused = optimizer.step([(&mut a).into(), TensorMut::NONE], [&grad, &grad]);
    assert_refused(refused, ErrorKind::State, "is parked");
    let mut fetched = vec![0.0_f32; LEN];
    assert_refused(parked.recover(&mut fetched), ErrorKind::State, "fetch the weight from it");
    optimizer.fetch(1, &mut fetched)?;
    assert!(fetched == b && a == after_plain_steps(1)?[0]);
    Ok(())
}

#[test]
fn parked_weights_outlive_an_optimizer_whose_thread_panics() -> Result<()> {
    let (mut optimizer, mut weights) = (on_disk()?, pair(0));
    optimizer.step(&mut weights, &pair(2))?;
    let parked = [optimizer.park(0, &weights[0])?, optimizer.park(1, &weights[1])?];
    let owner = thread::spawn(move || panic!("while it owns {optimizer:?}"));
    assert!(owner.join().is_err());

    assert_refused(parked[0].recover(&mut [0.0_f32; 3]), ErrorKind::Argument, "shape");
    for (parked, weight) in parked.into_iter().zip(after_plain_steps(1)?) {
        let mut recovered = vec![0.0_f32; LEN];
        parked.recover(&mut recovered)?;
        assert!(recovered == weight);
        assert_refused(parked.recover(&mut recovered), ErrorKind::State, "not parked");
    }
    Ok(())
}

// A shared scale stands still, and moves by itself again once it has one user left.
#[test]
fn a_parked_weight_keeps_no_share_in_a_scaler() -> Result<()> {
    let (mut dropped, mut survivor) = (on_disk()?, adam()?);
    survivor.set("loss_scale", "dynamic")?;
    dropped.share_scaler(&survivor)?;
    let _parked = dropped.park(0, &pair(0)[0])?;
    drop(dropped);
    let (scale, overflow) = (survivor.loss_scale()?, vec![f32::INFINITY; LEN]);
    survivor.step(&mut pair(0), [&overflow, &overflow])?;
    assert_eq!(survivor.loss_scale()?, scale / 2.0);
    Ok(())
}

#[test]
fn a_sliced_step_gives_the_same_bits() -> Result<()> {
    let (mut optimizer, mut weights) = (adam()?, pair(0));
    let step = optimizer.step_while(&mut weights, &pair(2), &Pace::sliced(), |step| {
        while !step.advance(Duration::ZERO)? {}
        Ok(())
    })?;
    assert!(step.outcome == Outcome::Applied && weights == after_plain_steps(1)?);
    Ok(())
}

#[test]
fn a_dropped_step_is_finished_first() -> Result<()> {
    let (mut optimizer, mut weights, grads) = (adam()?, pair(0), pair(2));
    drop(unsafe { optimizer.begin_step(&mut weights, &grads, &Pace::sliced())? });
    assert!(weights == after_plain_steps(1)?);
    Ok(())
}

#[test]
fn the_failure_of_a_dropped_step_is_the_next_ones() -> Result<()> {
    let (mut optimizer, mut weights, grads) = (on_disk()?, pair(0), pair(2));
    optimizer.set("offload_dir", concat!(env!("CARGO_TARGET_TMPDIR"), "/missing"))?;
    drop(unsafe { optimizer.begin_step(&mut weights, &grads, &Pace::sliced())? });
    optimizer.set("offload_dir", env!("CARGO_TARGET_TMPDIR"))?;
    assert_refused(optimizer.step(&mut weights, &grads), ErrorKind::Io, "missing");
    optimizer.step(&mut weights, &grads)?;
    assert!(weights == after_plain_steps(1)?);
    Ok(())
}

#[test]
fn a_step_of_chosen_groups_leaves_the_others_alone() -> Result<()> {
    let (mut optimizer, mut weights) = (adam()?, pair(0));
    optimizer.step_while(&mut weights, &pair(2), &Pace::background().groups(&[1]), |step| {
        assert_refused(step.wait_for_group(2), ErrorKind::Argument, "no group 2");
        step.wait_for_group(1)
    })?;
    assert!(weights[0] == pair(0)[0] && weights[1] == after_plain_steps(1)?[1]);

    let none = Pace::background().groups(&[]);
    let refused = optimizer.step_while(&mut weights, &pair(2), &none, |_| Ok(()));
    assert_refused(refused, ErrorKind::Argument, "no groups");
    Ok(())
}

#[test]
fn a_failure_in_the_background_is_not_lost_by_ignoring_it_once() -> Result<()> {
    let (mut optimizer, mut weights) = (on_disk()?, pair(0));
    optimizer.set("offload_dir", concat!(env!("CARGO_TARGET_TMPDIR"), "/missing"))?;
    let failed = optimizer.step_while(&mut weights, &pair(2), &Pace::sliced(), |step| {
        while step.advance(Duration::ZERO) == Ok(false) {}
        Ok(())
    });
    assert_refused(failed, ErrorKind::Io, "missing");
    assert!(weights == pair(0));
    Ok(())
}
