//! A BPF backend for Cranelift.
