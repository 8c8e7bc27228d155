use liboptim::Optimizer;

fn main() -> liboptim::Result<()> {
    let mut w = [1.0_f32, 2.0];
    let mut optimizer = Optimizer::builder("sgd")
        .lr(0.5)
        .param::<f32>("w", &[2])
        .build()?;
    optimizer.step([&mut w], [&[3.0_f32, 8.0]])?;
    println!("{w:?}");
    Ok(())
}
