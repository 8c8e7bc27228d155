use std::fmt;

use crate::ffi::c_enum;

/// The result of a call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

c_enum! {
    /// The class of an [`Error`].
    pub enum ErrorKind {
        /// A bad key, value or tensor.
        Argument = OPTIM_ERROR_ARGUMENT,
        /// A call that is not valid at this point.
        State = OPTIM_ERROR_STATE,
        /// This machine, or this version of the C library, cannot do it.
        Unsupported = OPTIM_ERROR_UNSUPPORTED,
        /// An allocation failed.
        Memory = OPTIM_ERROR_MEMORY,
        /// A file could not be read or written.
        Io = OPTIM_ERROR_IO,
        /// A checkpoint is damaged, too new, or of another optimizer.
        Checkpoint = OPTIM_ERROR_CHECKPOINT,
        /// A bug in liboptim.
        Internal = OPTIM_ERROR_INTERNAL,
        /// A GPU's driver reported a fault.
        Device = OPTIM_ERROR_DEVICE,
    }
}

/// Why a call failed. A failed call changes neither the optimizer nor any tensor.
///
/// ```
/// let error = liboptim::Optimizer::builder("adam").lr(-1.0).build().unwrap_err();
/// assert_eq!(error.kind(), liboptim::ErrorKind::Argument);
/// assert!(error.to_string().contains("lr"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Self { kind, message }
    }

    pub(crate) fn argument(message: String) -> Self {
        Self::new(ErrorKind::Argument, message)
    }

    /// Its class. The cause is in the message, which `Display` gives.
    #[must_use]
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
