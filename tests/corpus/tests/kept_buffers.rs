//! A thread keeps buffers from one function to the next, but not those of a very large one.

use anyhow::Result;
use corpus::synthetic::Shape;

#[test]
fn a_large_function_leaves_little_memory_behind() -> Result<()> {
    let shape = Shape::named("many-blocks")?;
    let mut outcome = Ok(());
    let counts = allocation_counter::measure(|| outcome = shape.work(100_000).and_then(|it| it()));
    let (kept, peak) = (counts.bytes_current, counts.bytes_max as i64);
    assert!(kept < peak / 100, "{kept} of {peak} bytes are kept");
    outcome
}
