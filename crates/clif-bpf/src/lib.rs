//! Compile, test and run CLIF as BPF.
