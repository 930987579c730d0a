//! Time and memory for generated modules.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use corpus::run;
use corpus::synthetic::{SIZES, SMALL, Shape};
use corpus::timing::{best_compile, microseconds};

const ROUNDS: usize = 7;
const RUNS_IN_A_ROUND: usize = 3;

/// The cost of compiling one module to an object.
#[derive(Clone, Copy)]
pub struct Cost {
    pub microseconds: f64,
    pub allocations: u64,
    pub peak_bytes: u64,
}

pub struct Growth {
    pub small: Cost,
    /// For each shape, the cost at each of the sizes.
    pub shapes: Vec<(Shape, Vec<Cost>)>,
}

pub fn measure() -> Result<Growth> {
    let costs_of = |shape| Ok((shape, costs(shape, &SIZES)?));
    Ok(Growth {
        small: costs(Shape::ManyBlocks, &[SMALL])?[0],
        shapes: Shape::ALL
            .into_iter()
            .map(costs_of)
            .collect::<Result<_>>()?,
    })
}

/// The sizes take turns, so that a slow spell of the machine falls on them all.
fn costs(shape: Shape, sizes: &[usize]) -> Result<Vec<Cost>> {
    let mut times = vec![Duration::MAX; sizes.len()];
    for _ in 0..ROUNDS {
        for (best, &size) in times.iter_mut().zip(sizes) {
            let time = best_compile(RUNS_IN_A_ROUND, || shape.module(size))
                .with_context(|| format!("{shape:?} of {size}"))?;
            *best = time.min(*best);
        }
    }
    let sizes = sizes.iter().zip(times);
    sizes.map(|(&size, time)| cost(shape, size, time)).collect()
}

fn cost(shape: Shape, size: usize, time: Duration) -> Result<Cost> {
    let counter = std::env::current_exe()?.with_file_name("bench-memory");
    let output = String::from_utf8(run(Command::new(counter)
        .arg(shape.name())
        .arg(size.to_string()))?)?;
    let (allocations, peak_bytes) = output.trim().split_once(' ').context("no counts")?;
    Ok(Cost {
        microseconds: microseconds(time),
        allocations: allocations.parse()?,
        peak_bytes: peak_bytes.parse()?,
    })
}

impl Growth {
    /// The greatest factor by which `measure` grows from one size to the next.
    pub fn worst_step(&self, measure: impl Fn(&Cost) -> f64) -> f64 {
        let steps = self.shapes.iter().flat_map(|(_, costs)| costs.windows(2));
        steps
            .map(|pair| measure(&pair[1]) / measure(&pair[0]))
            .fold(0.0, f64::max)
    }
}
