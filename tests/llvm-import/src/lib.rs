//! Translates LLVM IR to CLIF.
