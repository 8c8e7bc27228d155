//! The safe API, as a user meets it.

#[cfg(feature = "candle")]
mod candle;
mod checkpoints;
mod cuda;
mod gradients;
mod offload;
mod options;
mod profiles;
mod state;
mod steps;
mod support;
mod tensors;
