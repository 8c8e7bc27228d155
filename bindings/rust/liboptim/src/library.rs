//! What the C library is, and what it offers.

use std::path::{Path, PathBuf};
use std::ptr;

use liboptim_sys as sys;

use crate::ffi::{c_path, c_string, call, get, size, sized, text};
use crate::{Result, Value, ValueType};

/// The running library.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Info {
    /// Such as `"0.2.0"`.
    pub version: String,
    /// The kernel set in use: the best, or `$LIBOPTIM_KERNELS`.
    pub kernels: String,
    /// The sets that this CPU can run, best first.
    pub available_kernels: Vec<String>,
    /// See [`set_num_threads`].
    pub num_threads: usize,
    /// The folder that stands in while the option of that name is none.
    pub offload_dir: PathBuf,
}

/// Describes the running library.
pub fn info() -> Result<Info> {
    let raw = get(sized!(optim_info), |info| unsafe { sys::optim_get_info(info) })?;
    let available = unsafe { text(raw.available_kernels) };
    Ok(Info {
        version: unsafe { text(raw.version) },
        kernels: unsafe { text(raw.kernels) },
        available_kernels: available.split(',').map(str::to_owned).collect(),
        num_threads: size(raw.num_threads.into()),
        offload_dir: unsafe { text(raw.offload_dir) }.into(),
    })
}

/// Sets the threads of all later calls, from 1 to 1024. Results do not depend on it.
///
/// The default is `$LIBOPTIM_NUM_THREADS`, or else `$OMP_NUM_THREADS`, or else the number of CPUs
/// that the process may run on.
pub fn set_num_threads(count: usize) -> Result<()> {
    call(|| unsafe { sys::optim_set_num_threads(count.try_into().unwrap_or(i32::MAX)) })
}

/// Adds the rules and kernels of a pack that optimc made: its folder, or its `kernels.pack`.
///
/// # Safety
///
/// A pack is native code, which runs in this process. Damage is detected, but forgery is not: it
/// must come from optimc.
pub unsafe fn load_pack(path: impl AsRef<Path>) -> Result<()> {
    let path = c_path(path.as_ref())?;
    call(|| unsafe { sys::optim_load_pack(path.as_ptr()) })
}

/// The names of all rules, such as `"adamw"`.
pub fn rules() -> Result<Vec<String>> {
    let name = |index| {
        let name = get(ptr::null(), |name| unsafe { sys::optim_rule_name(index, name) })?;
        Ok(unsafe { text(name) })
    };
    (0..get(0, |count| unsafe { sys::optim_rule_count(count) })?).map(name).collect()
}

/// An option of a rule.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct OptionInfo {
    /// What setters call it.
    pub key: String,
    /// What it does.
    pub description: String,
    /// Its valid values, in words: "a number in [0, 1)".
    pub accepts: String,
    /// The type of its numbers, or `String` if it takes only words.
    pub value_type: ValueType,
    /// What it starts as.
    pub default: Value,
    /// The lower bound of its numbers; `accepts` says whether that is included.
    pub min: f64,
    /// The upper bound, likewise.
    pub max: f64,
    /// False for an option of the whole optimizer.
    pub per_group: bool,
    /// False for one that describes the machine, which no checkpoint holds.
    pub saved: bool,
    /// Whether a value that was set outlasts a [`load`](crate::Optimizer::load).
    pub kept_on_load: bool,
}

/// All the options of a rule.
///
/// ```
/// for option in liboptim::options("adamw")? {
///     println!("{} = {:?}: {}", option.key, option.default, option.accepts);
/// }
/// # Ok::<(), liboptim::Error>(())
/// ```
pub fn options(rule: &str) -> Result<Vec<OptionInfo>> {
    let rule = c_string(rule, "rule")?;
    let describe = |index| {
        let raw = get(sized!(optim_option_info), |info| unsafe {
            sys::optim_describe_option(rule.as_ptr(), index, info)
        })?;
        #[expect(clippy::cast_possible_truncation, reason = "an int's default is whole")]
        let default = match ValueType::from_raw(raw.default_type)? {
            ValueType::None => Value::None,
            ValueType::Bool => Value::Bool(raw.default_number != 0.0),
            ValueType::Int => Value::Int(raw.default_number as i64),
            ValueType::Float => Value::Float(raw.default_number),
            ValueType::String => Value::String(unsafe { text(raw.default_string) }),
        };
        Ok(OptionInfo {
            key: unsafe { text(raw.key) },
            description: unsafe { text(raw.description) },
            accepts: unsafe { text(raw.accepts) },
            value_type: ValueType::from_raw(raw.type_)?,
            default,
            min: raw.min,
            max: raw.max,
            per_group: raw.per_group != 0,
            saved: raw.saved != 0,
            kept_on_load: raw.kept_on_load != 0,
        })
    };
    let count = get(0, |count| unsafe { sys::optim_option_count(rule.as_ptr(), count) })?;
    (0..count).map(describe).collect()
}
