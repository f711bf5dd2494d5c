//! The classifiers against loopback servers and a real ONNX Runtime.
#![cfg(test)]

mod judge;
#[cfg(feature = "onnx")]
mod onnx;
mod server;
