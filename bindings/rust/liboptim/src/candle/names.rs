//! Names for variables that have none, by which a checkpoint matches the right ones or none at all.
//!
//! The order of a list may differ from run to run, as that of `VarMap::all_vars` does. So may the
//! order of creation, if a map was iterated for it. Nothing tells which of them has held, so a name
//! stands for both.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use candle_core::Var;

pub const ADVICE: &str = "variables given to `new` must be listed and created in the same order in \
    every run, and `all_vars()` keeps no order: save and load with `from_var_map` or `from_named`";

/// Each one's place in the list. If those of its shape were created in another order, also the place
/// of the one that was created in its turn. A load compares shapes itself.
pub fn by_order(vars: &[Var]) -> Vec<String> {
    let mut by_shape: HashMap<_, Vec<usize>> = HashMap::new();
    for (place, var) in vars.iter().enumerate() {
        by_shape.entry(var.dims()).or_default().push(place);
    }
    let mut names: Vec<_> = (0..vars.len()).map(|place| place.to_string()).collect();
    for listed in by_shape.into_values() {
        let mut created = listed.clone();
        created.sort_by_key(|&place| serial_number(&vars[place]));
        for (place, turn) in created.into_iter().zip(listed).filter(|(place, turn)| place != turn) {
            names[place] = format!("{place} (created as {turn})");
        }
    }
    names
}

/// Candle counts its tensors, and shows that number to a hasher.
fn serial_number(var: &Var) -> u64 {
    struct Number(u64);

    impl Hasher for Number {
        fn write(&mut self, _: &[u8]) {
            unreachable!("an id is one usize");
        }

        fn write_usize(&mut self, number: usize) {
            self.0 = number as u64;
        }

        fn finish(&self) -> u64 {
            self.0
        }
    }

    let mut number = Number(0);
    var.id().hash(&mut number);
    number.finish()
}
