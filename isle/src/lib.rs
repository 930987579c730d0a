//! The instruction-selection rules of cranelift-bpf.
