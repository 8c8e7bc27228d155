//! Raw bindings to `liboptim.h`, which documents them. The `liboptim` crate is the safe API.
//!
//! The build looks for the C library in the folder `$LIBOPTIM_LIB_DIR`, or else asks pkg-config.
//! It links `liboptim.a`, or `liboptim.so` with `LIBOPTIM_LINK=shared`.
//!
//! Later versions append fields to structs, so end a literal with `..Default::default()`.
//!
//! ```
//! // SAFETY: the call has no preconditions.
//! assert!(unsafe { liboptim_sys::optim_version() } >= liboptim_sys::OPTIM_VERSION);
//! ```

#![no_std]
#![allow(missing_docs, non_camel_case_types, clippy::pedantic)]

include!("bindings.rs");
