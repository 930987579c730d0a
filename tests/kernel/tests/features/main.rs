//! The effect of each feature of the library in real kernels, under each loader that has it.

mod arenas;
mod btf;
mod calls;
mod copies;
mod examples;
mod externs;
mod floats;
mod jumps_and_fast_calls;
mod kernel_modules;
mod loaders;
mod maps;
mod objects;
mod old_kernels;
mod stack_arguments;
mod support;
mod throw;
