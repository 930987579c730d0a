//! A checked interpreter for BPF.
