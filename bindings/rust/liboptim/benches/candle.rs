//! Times an `AdamW` step against candle's own, both through `candle_nn::Optimizer`.
//!
//! The two take turns on the same variables and gradients, and each one's median counts.
//! `--quick` leaves out most of the tensors, to check that it runs.

use std::env;
use std::time::{Duration, Instant};

use candle_core::backprop::GradStore;
use candle_core::{Device, Result, Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};
use liboptim::Builder;

const WARM_UP_ROUNDS: usize = 2;
const ROUNDS: usize = 9;

fn gpt2_small() -> Vec<Vec<usize>> {
    let width = 768;
    let norm = || [vec![width], vec![width]];
    let linear = |inputs, outputs| [vec![inputs * width, outputs * width], vec![outputs * width]];
    let layer = [norm(), linear(1, 3), linear(1, 1), norm(), linear(1, 4), linear(4, 1)].concat();
    let embeddings = vec![vec![50257, width], vec![1024, width]];
    [embeddings, vec![layer; 12].concat(), norm().to_vec()].concat()
}

fn random_problem(shapes: &[Vec<usize>]) -> Result<(Vec<Var>, GradStore)> {
    let mut grads = Tensor::new(0.0_f32, &Device::Cpu)?.backward()?;
    let mut vars = vec![];
    for shape in shapes {
        // One row, repeated: drawing every element would take longer than the race.
        let row = || Tensor::rand(-0.02_f32, 0.02, shape[shape.len() - 1], &Device::Cpu);
        let random = || row()?.broadcast_as(shape.as_slice())?.contiguous();
        let var = Var::from_tensor(&random()?)?;
        grads.insert(&var, random()?);
        vars.push(var);
    }
    Ok((vars, grads))
}

fn time_step(optimizer: &mut impl Optimizer, grads: &GradStore) -> Result<Duration> {
    let start = Instant::now();
    optimizer.step(grads)?;
    Ok(start.elapsed())
}

fn median_ms(times: &mut [Duration]) -> f64 {
    let warm = &mut times[WARM_UP_ROUNDS..];
    warm.sort();
    warm[warm.len() / 2].as_secs_f64() * 1e3
}

fn race(name: &str, shapes: &[Vec<usize>]) -> Result<()> {
    let (vars, grads) = random_problem(shapes)?;
    let mut theirs = AdamW::new(vars.clone(), ParamsAdamW::default())?;
    let mut ours = liboptim::candle::Optimizer::new(vars, Builder::new("adamw"))?;
    let (mut their_times, mut our_times) = (vec![], vec![]);
    for _ in 0..WARM_UP_ROUNDS + ROUNDS {
        their_times.push(time_step(&mut theirs, &grads)?);
        our_times.push(time_step(&mut ours, &grads)?);
    }
    let (theirs, ours) = (median_ms(&mut their_times), median_ms(&mut our_times));
    println!("| {name} | {theirs:.2} ms | {ours:.2} ms | {:.1}× |", theirs / ours);
    Ok(())
}

fn main() -> Result<()> {
    let info = liboptim::info()?;
    println!("f32 AdamW, {} kernels, {} threads\n", info.kernels, info.num_threads);
    println!("| Tensors | candle | liboptim | Ratio |\n|---|---|---|---|");
    if env::args().any(|argument| argument == "--quick") {
        race("The last 3 of GPT-2 small", &gpt2_small()[145..])?;
        return race("20 of 1,024 elements", &vec![vec![32, 32]; 20]);
    }
    race("GPT-2 small: 148, with 124M elements", &gpt2_small())?;
    race("2,000 of 1,024 elements", &vec![vec![32, 32]; 2000])
}
