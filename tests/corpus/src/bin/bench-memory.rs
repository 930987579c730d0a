//! Prints the allocations and the peak of heap bytes for compiling one generated module.
//!
//! It is a program of its own so that its counting allocator is not in the one that is timed.

use anyhow::{Context, Result};
use corpus::synthetic::Shape;
use corpus::timing::compile;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [shape, size] = &arguments[..] else {
        anyhow::bail!("usage: bench-memory SHAPE SIZE");
    };
    let shape = Shape::ALL
        .into_iter()
        .find(|known| known.name() == shape)
        .context("no such shape")?;
    let module = shape.module(size.parse()?)?;
    let mut object = Ok(Vec::new());
    let counts = allocation_counter::measure(|| object = compile(module));
    object?;
    println!("{} {}", counts.count_total, counts.bytes_max);
    Ok(())
}
