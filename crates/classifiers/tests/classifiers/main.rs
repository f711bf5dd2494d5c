//! The classifiers against loopback servers and a real ONNX Runtime.
#![cfg(test)]

mod judge;
mod onnx;
mod server;
