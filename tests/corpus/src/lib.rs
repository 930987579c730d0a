//! Compares the backend with LLVM on real programs.
