//! Compile times: the CPU time of this thread, and the best of several runs.

use std::time::Duration;

use anyhow::Result;
use cpu_time::ThreadTime;
use cranelift_bpf::BpfModule;

use crate::case::{self, Options};

/// The best time of `work` over `runs` runs, each on a new input that is not timed.
pub fn best_of<T>(
    runs: usize,
    mut input: impl FnMut() -> Result<T>,
    mut work: impl FnMut(&mut T) -> Result<()>,
) -> Result<Duration> {
    let mut best = Duration::MAX;
    for _ in 0..runs {
        let mut input = input()?;
        let start = ThreadTime::now();
        work(&mut input)?;
        best = best.min(start.elapsed());
    }
    Ok(best)
}

/// From CLIF in a module to an object's bytes, on this thread.
///
/// It is never inlined, so that a profiler can tell it from the reader.
#[inline(never)]
pub fn compile(mut module: BpfModule) -> Result<Vec<u8>> {
    module.set_threads(1);
    Ok(module.finish()?.emit()?)
}

/// The backend's best time for a module, once it has been read.
pub fn ours(runs: usize, bitcode: &[u8], options: Options) -> Result<Duration> {
    best_of(
        runs,
        || case::import(bitcode, options).map(Some),
        |module| module.take().map(compile).transpose().map(drop),
    )
}

/// The reader's best time for a module, from bitcode to CLIF and BTF.
pub fn reading(runs: usize, bitcode: &[u8], options: Options) -> Result<Duration> {
    best_of(
        runs,
        || Ok(()),
        |()| case::import(bitcode, options).map(drop),
    )
}

/// A time in microseconds.
pub fn microseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}
