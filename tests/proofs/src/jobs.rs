//! Runs jobs on every core.

use std::path::Path;
use std::sync::Mutex;
use std::thread;

use anyhow::Result;

use crate::solver::Solver;

/// A term is printed for the solver by recursion.
const STACK_BYTES: usize = 256 << 20;

/// Gives each job its own thread and solver, and so its own terms. What the solver is asked, and
/// so what it answers, then depends on that job alone. The results are in no order.
pub fn run<J: Send, T: Send>(
    solver: &Path,
    jobs: impl IntoIterator<Item = J, IntoIter: Send>,
    work: impl Fn(J, &mut Solver) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let (queue, results) = (Mutex::new(jobs.into_iter()), Mutex::new(Vec::new()));
    let next = || queue.lock().expect("no job has panicked").next();
    let run_one = |job| -> Result<()> {
        let result = work(job, &mut Solver::start(solver)?)?;
        results.lock().expect("no job has panicked").push(result);
        Ok(())
    };
    let drain = || -> Result<()> {
        while let Some(job) = next() {
            thread::scope(|scope| {
                let builder = thread::Builder::new().stack_size(STACK_BYTES);
                join(builder.spawn_scoped(scope, || run_one(job))?)
            })?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let cores = 0..thread::available_parallelism()?.get();
        let workers: Vec<_> = cores.map(|_| scope.spawn(drain)).collect();
        workers.into_iter().try_for_each(join)
    })?;
    Ok(results.into_inner().expect("no job has panicked"))
}

fn join<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
