//! Trains a candle network to tell two spirals apart, saves it, and resumes when run again.
//!
//!     cargo run --features candle --example spirals -- FOLDER [STEPS]

use std::error::Error;
use std::f32::consts::PI;
use std::path::PathBuf;
use std::{env, fs};

use candle_core::{D, DType, Device, Tensor};
use candle_nn::{Activation, Module, Optimizer as _, VarBuilder, VarMap, linear, loss};
use liboptim::Builder;
use liboptim::candle::Optimizer;

const HIDDEN: usize = 32;

/// Points along two interleaved arms, and the arm of each. `phase` shifts them along the arms.
fn spirals(phase: f32) -> candle_core::Result<(Tensor, Tensor)> {
    let (mut points, mut arms) = (vec![], vec![]);
    for index in 0..64_u8 {
        let radius = 0.2 + (f32::from(index) + phase) / 32.0;
        let (sin, cos) = (1.5 * PI * radius).sin_cos();
        points.extend([radius * cos, radius * sin, -radius * cos, -radius * sin]);
        arms.extend([0_u32, 1]);
    }
    Ok((Tensor::from_vec(points, ((), 2), &Device::Cpu)?, Tensor::new(arms, &Device::Cpu)?))
}

fn network(vars: &VarMap) -> candle_core::Result<impl Module + use<>> {
    let vars = VarBuilder::from_varmap(vars, DType::F32, &Device::Cpu);
    Ok(candle_nn::seq()
        .add(linear(2, HIDDEN, vars.pp("first"))?)
        .add(Activation::Relu)
        .add(linear(HIDDEN, HIDDEN, vars.pp("second"))?)
        .add(Activation::Relu)
        .add(linear(HIDDEN, 2, vars.pp("last"))?))
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let folder = PathBuf::from(arguments.next().ok_or("usage: spirals FOLDER [STEPS]")?);
    let steps: u64 = arguments.next().map_or(Ok(400), |steps| steps.parse())?;
    let weights_file = folder.join("weights.safetensors");
    let optimizer_file = folder.join("optimizer.safetensors");

    let mut vars = VarMap::new();
    let model = network(&vars)?;
    let config = Builder::new("adamw").lr(0.01).option("max_grad_norm", 1.0);
    let mut optimizer = Optimizer::from_var_map(&vars, &config)?;
    if optimizer_file.exists() {
        vars.load(&weights_file)?;
        optimizer.inner_mut().load(&optimizer_file)?;
    }
    let done = optimizer.inner().stats()?.steps;
    println!("starting after step {done}, with {} kernels", liboptim::info()?.kernels);

    let (points, arms) = spirals(0.0)?;
    for step in done + 1..=done + steps {
        let loss = loss::cross_entropy(&model.forward(&points)?, &arms)?;
        optimizer.backward_step(&loss)?;
        if step % 50 == 0 {
            println!("step {step}: loss {:.4}", loss.to_scalar::<f32>()?);
        }
    }

    fs::create_dir_all(&folder)?;
    vars.save(&weights_file)?;
    optimizer.inner().save(&optimizer_file)?;

    let (unseen, arms) = spirals(0.5)?;
    let right = model.forward(&unseen)?.argmax(D::Minus1)?.eq(&arms)?;
    let accuracy = right.to_dtype(DType::F32)?.mean_all()?.to_scalar::<f32>()?;
    println!("accuracy on unseen points: {accuracy:.3}");
    Ok(())
}
