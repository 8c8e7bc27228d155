use liboptim::ErrorKind::{Argument, State};
use liboptim::{Group, Optimizer, Param, Result, Value, ValueType, bf16};

use crate::support::{assert_refused, descent};

#[test]
fn every_type_of_value_comes_back() -> Result<()> {
    let mut optimizer = Optimizer::new("adam")?;
    let values: [(_, Value); 5] = [
        ("amsgrad", true.into()),
        ("seed", ((1_i64 << 62) + 1).into()),
        ("max_grad_norm", 0.1.into()),
        ("max_grad_norm", None::<f64>.into()),
        ("loss_scale", "dynamic".into()),
    ];
    for (key, value) in values {
        assert_ne!(optimizer.get(key)?, value);
        optimizer.set(key, value.clone())?;
        assert_eq!(optimizer.get(key)?, value);
    }
    Ok(())
}

#[test]
fn a_builders_options_reach_its_groups_whatever_the_order() -> Result<()> {
    let optimizer =
        Optimizer::builder("sgd").group(Group::new().lr(0.5)).lr(0.1).weight_decay(0.2).build()?;
    assert_eq!(optimizer.get_for(0, "lr")?, 0.1.into());
    assert_eq!(optimizer.get_for(1, "lr")?, 0.5.into());
    assert_eq!(optimizer.get_for(1, "weight_decay")?, 0.2.into());
    Ok(())
}

#[test]
fn a_builder_refuses_parameters_in_another_order_than_a_step_takes() -> Result<()> {
    let biases = Group::new().param::<f32>("b", &[2]);
    let late = descent(&[2]).group(biases).param::<f32>("v", &[2]);
    assert_refused(late.build(), Argument, "'v' was added after 'b'");
    descent(&[2]).group(Group::new()).param::<f32>("v", &[2]).build().map(drop)
}

#[test]
fn listed_defaults_are_those_of_a_new_optimizer() -> Result<()> {
    let rules = liboptim::rules()?;
    assert!(rules.contains(&"adamw".to_owned()));
    for rule in rules {
        let mut optimizer = Optimizer::new(&rule)?;
        for option in liboptim::options(&rule)? {
            assert_eq!(optimizer.get(&option.key)?, option.default, "{rule}: {option:?}");
            assert_eq!(optimizer.set_for(0, &option.key, option.default).is_ok(), option.per_group);
        }
    }
    let beta1 =
        liboptim::options("adam")?.into_iter().find(|option| option.key == "beta1").unwrap();
    assert_eq!((beta1.value_type, beta1.min, beta1.max), (ValueType::Float, 0.0, 1.0));
    assert_eq!(beta1.accepts, "a number in [0, 1)");
    Ok(())
}

#[test]
fn mistakes_are_named() -> Result<()> {
    assert_refused(Optimizer::new("adamm"), Argument, "adamm");
    assert_refused(descent(&[1]).betas(0.9, 0.99).build(), Argument, "beta1");
    assert_refused(descent(&[1]).lr(f64::NAN).build(), Argument, "lr");
    assert_refused(descent(&[1]).option("nesterov", true).build(), Argument, "momentum");
    assert_refused(descent(&[1]).param::<f32>("w", &[2]).build(), Argument, "'w'");

    // As an i64 this would be -1, which C takes for all groups.
    let mut optimizer = descent(&[1]).build()?;
    assert_refused(optimizer.set_for(usize::MAX, "lr", 0.5), Argument, "group");
    assert_refused(optimizer.param(1), Argument, "parameter");
    Ok(())
}

#[test]
fn a_nul_never_cuts_a_string_short() -> Result<()> {
    let mut optimizer = descent(&[1]).build()?;
    let results = [
        Optimizer::new("sgd\0").map(drop),
        liboptim::options("sgd\0").map(drop),
        optimizer.set("lr\0", 0.5),
        optimizer.get("lr\0").map(drop),
        optimizer.set("loss_scale", "dynamic\0"),
        optimizer.add_params(0, &[Param::new::<f32>("b\0", &[1])]),
        optimizer.forget_state(0, "step\0"),
        optimizer.read_state(0, "step\0", &mut [0.0_f64]),
        optimizer.load("file\0"),
        optimizer.set_progress("{}\0"),
    ];
    for result in results {
        assert_refused(result, Argument, "contains a NUL");
    }
    Ok(())
}

#[test]
fn parameters_come_and_go() -> Result<()> {
    let mut optimizer = descent(&[1]).build()?;
    let group = optimizer.add_group()?;
    let param = Param::new::<bf16>("глава.重み", &[2, 5]);
    optimizer.add_params(group, std::slice::from_ref(&param))?;
    assert_eq!((optimizer.group_count()?, optimizer.param_count()?), (2, 2));
    let added = optimizer.param(1)?;
    assert_eq!((added.param, added.group), (param, 1));

    assert_refused(optimizer.remove_groups(group), State, "still has parameter");
    optimizer.remove_params(0)?;
    optimizer.remove_groups(group)?;
    assert_eq!(optimizer.group_count()?, 1);
    optimizer.add_params(0, &[Param::new::<f32>("w", &[1, 2])])?;
    let mut w = [0.0_f32; 2];
    optimizer.step([&mut w], [&[1.0_f32, 2.0]])?;
    assert_eq!(w, [-1.0, -2.0]);
    Ok(())
}

#[test]
fn the_library_describes_itself() -> Result<()> {
    liboptim::set_num_threads(3)?;
    assert_refused(liboptim::set_num_threads(usize::MAX), Argument, "1024");
    let info = liboptim::info()?;
    assert_eq!(info.num_threads, 3);
    assert!(info.available_kernels.contains(&info.kernels));
    Ok(())
}
