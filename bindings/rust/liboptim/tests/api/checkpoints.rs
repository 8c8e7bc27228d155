use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use liboptim::ErrorKind::{Argument, Checkpoint, Io};
use liboptim::{Builder, Optimizer, Result};

use crate::support::{assert_refused, descent, wave};

fn train(optimizer: &mut Optimizer, w: &mut [f32], batches: Range<u16>) -> Result<()> {
    for batch in batches {
        optimizer.step([&mut *w], [&wave(4099, batch)])?;
    }
    Ok(())
}

#[test]
fn a_run_resumed_in_mid_window_gives_the_same_bits() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("оптимизатор.safetensors");
    let plain = Builder::new("adamw").param::<f32>("w", &[4099]);
    let tuned = plain.clone().lr(0.1).option("state_bits", 8).option("accumulation_steps", 2);
    let (mut original, mut w) = (tuned.build()?, wave(4099, 99));
    train(&mut original, &mut w, 0..5)?;
    original.save(&path)?;

    let (mut resumed, mut resumed_w) = (plain.build()?, w.clone());
    resumed.load_options(&path)?;
    assert_eq!(resumed.get_for(0, "state_bits")?, 8.into());
    resumed.load(&path)?;
    train(&mut original, &mut w, 5..10)?;
    train(&mut resumed, &mut resumed_w, 5..10)?;
    assert_eq!(w, resumed_w);
    Ok(())
}

#[test]
fn each_failure_has_its_kind() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    let mut optimizer = descent(&[2]).build()?;
    assert_refused(optimizer.load(&path), Io, "run");
    optimizer.save(&path)?;
    assert_refused(descent(&[3]).build()?.load(&path), Checkpoint, "'w'");
    fs::write(&path, "no checkpoint").unwrap();
    assert_refused(optimizer.load(&path), Checkpoint, "run");
    assert_refused(optimizer.save(folder.path().join("cut\0short")), Argument, "NUL");
    Ok(())
}

#[test]
fn a_path_need_not_be_utf8() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(OsStr::from_bytes(b"\xff"));
    let mut optimizer = descent(&[2]).build()?;
    optimizer.save(&path)?;
    assert!(path.is_file());
    optimizer.load(&path)
}

#[test]
fn progress_carries_the_scaler_and_the_statistics() -> Result<()> {
    let builder = descent(&[1]).option("loss_scale", "dynamic");
    let (mut original, mut resumed) = (builder.build()?, builder.build()?);
    original.step([&mut [0.0_f32]], [&[f32::NAN]])?;
    resumed.set_progress(&original.progress()?)?;
    assert_eq!((resumed.loss_scale()?, resumed.stats()?.overflows), (32768.0, 1));
    Ok(())
}
