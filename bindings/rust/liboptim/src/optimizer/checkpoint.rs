use std::path::Path;
use std::ptr;

use liboptim_sys as sys;

use super::Optimizer;
use crate::ffi::{c_path, c_string, call, get, text};
use crate::{Error, ErrorKind, Result};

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
            .map_err(|error| self.advise(error))
    }

    /// Only the options of that, so that [`slots`](Self::slots) gives the forms that it calls for.
    pub fn load_options(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = c_path(path.as_ref())?;
        call(|| unsafe { sys::optim_load_options(self.raw(), path.as_ptr()) })
            .map_err(|error| self.advise(error))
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

    fn advise(&self, error: Error) -> Error {
        let mismatch =
            error.kind() == ErrorKind::Checkpoint && error.to_string().contains("parameter '");
        match self.mismatch_advice {
            Some(advice) if mismatch => Error::new(error.kind(), format!("{error}; {advice}")),
            _ => error,
        }
    }
}
