use std::path::Path;
use std::ptr;

use liboptim_sys as sys;

use super::Optimizer;
use crate::Result;
use crate::ffi::{c_path, c_string, call, get, text};

/// # Checkpoints
impl Optimizer {
    /// Writes everything but the weights to a safetensors file, which replaces `path` atomically.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = c_path(path.as_ref())?;
        call(|| unsafe { sys::optim_save(self.raw(), path.as_ptr()) })
    }

    /// Restores a checkpoint of the same rule and parameters, which are matched by name. The run
    /// then gives the same bits as one that never stopped.
    ///
    /// Options come from the file, except for those that were set on this optimizer and are
    /// [`kept_on_load`](crate::OptionInfo::kept_on_load), such as `state_bits`.
    pub fn load(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = c_path(path.as_ref())?;
        call(|| unsafe { sys::optim_load(self.raw(), path.as_ptr()) })
    }

    /// Only the options of that, so that [`slots`](Self::slots) gives the forms that it calls for.
    pub fn load_options(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = c_path(path.as_ref())?;
        call(|| unsafe { sys::optim_load_options(self.raw(), path.as_ptr()) })
    }

    /// For a caller that stores options and slots itself, the rest of a checkpoint as JSON: the
    /// scaler, the window and the statistics.
    pub fn progress(&self) -> Result<String> {
        let json = get(ptr::null(), |out| unsafe { sys::optim_get_progress(self.raw(), out) })?;
        Ok(unsafe { text(json) })
    }

    /// Restores what [`progress`](Self::progress) gave.
    pub fn set_progress(&mut self, json: &str) -> Result<()> {
        let json = c_string(json, "progress")?;
        call(|| unsafe { sys::optim_set_progress(self.raw(), json.as_ptr()) })
    }
}
