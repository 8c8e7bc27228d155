use crate::{Error, Float, Optimizer, Param, Result, Value};

/// Describes an [`Optimizer`]. Its parameters form group 0, and come before those of other groups.
/// Its options hold for every group that does not set its own, but a group with another rule starts
/// from that rule's hyperparameters.
///
/// ```
/// use liboptim::{Group, Optimizer, Value, bf16};
///
/// let optimizer = Optimizer::builder("adamw")
///     .lr(3e-4)
///     .option("max_grad_norm", 1.0)
///     .param::<bf16>("weight", &[256, 64])
///     .group(Group::new().weight_decay(0.0).param::<f32>("bias", &[256]))
///     .build()?;
/// assert_eq!(optimizer.get_for(1, "lr")?, Value::Float(3e-4));
/// # Ok::<(), liboptim::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    rule: String,
    options: Vec<(String, Value)>,
    params: Vec<Param>,
    /// Each with the number of the builder's own parameters that came before it.
    groups: Vec<(usize, Group)>,
}

/// Describes parameters that have options of their own, for [`Builder::group`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Group {
    options: Vec<(String, Value)>,
    params: Vec<Param>,
}

macro_rules! shared_methods {
    () => {
        /// Sets any option that [`options`](crate::options) lists. It is checked by
        /// [`build`](Builder::build). `"rule"` is set before the others, since it decides which
        /// exist.
        pub fn option(mut self, key: &str, value: impl Into<Value>) -> Self {
            self.options.push((key.to_owned(), value.into()));
            self.options.sort_by_key(|(key, _)| key != "rule");
            self
        }

        /// Sets the learning rate.
        pub fn lr(self, lr: f64) -> Self {
            self.option("lr", lr)
        }

        /// Sets the weight decay.
        pub fn weight_decay(self, weight_decay: f64) -> Self {
            self.option("weight_decay", weight_decay)
        }

        /// Sets the decay rates of Adam's two moments.
        pub fn betas(self, beta1: f64, beta2: f64) -> Self {
            self.option("beta1", beta1).option("beta2", beta2)
        }

        /// Appends a parameter of element type `T`.
        pub fn param<T: Float>(self, name: &str, shape: &[usize]) -> Self {
            self.params([Param::new::<T>(name, shape)])
        }

        /// Appends several parameters.
        pub fn params(mut self, params: impl IntoIterator<Item = Param>) -> Self {
            self.params.extend(params);
            self
        }
    };
}

impl Group {
    /// A group with no parameters and no options of its own.
    pub fn new() -> Self {
        Self::default()
    }

    shared_methods!();
}

impl Builder {
    /// `rule` is `"sgd"`, `"adam"`, `"adamw"`, `"rmsprop"`, or another of [`rules`](crate::rules).
    pub fn new(rule: &str) -> Self {
        Self { rule: rule.to_owned(), options: vec![], params: vec![], groups: vec![] }
    }

    shared_methods!();

    /// Appends a group. Its parameters are numbered after all earlier ones.
    pub fn group(mut self, group: Group) -> Self {
        self.groups.push((self.params.len(), group));
        self
    }

    /// Checks all that was given, and makes the optimizer. No state is allocated until a step.
    pub fn build(&self) -> Result<Optimizer> {
        let mut optimizer = Optimizer::new(&self.rule)?;
        for (key, value) in &self.options {
            optimizer.set(key, value.clone())?;
        }
        optimizer.add_params(0, &self.params)?;
        for (earlier, group) in &self.groups {
            if let (Some(late), Some(first)) = (self.params.get(*earlier), group.params.first()) {
                return Err(Error::argument(format!(
                    "parameter '{}' was added after '{}', but a step would take it first: add the \
                     builder's own parameters before any group's",
                    late.name, first.name
                )));
            }
            let number = optimizer.add_group()?;
            for (key, value) in &group.options {
                optimizer.set_for(number, key, value.clone())?;
            }
            optimizer.add_params(number, &group.params)?;
        }
        optimizer.check_options()?;
        Ok(optimizer)
    }
}
