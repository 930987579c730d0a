//! Summaries of one measure over many modules.

use std::fmt;

/// A ratio for each module.
#[derive(Clone, Default)]
pub struct Ratios(Vec<(String, f64)>);

impl Ratios {
    /// Adds `top / bottom`.
    pub fn add(&mut self, name: &str, top: f64, bottom: f64) {
        self.0.push((name.into(), top / bottom));
    }

    /// Adds a pair of counts, unless both are 0. One that is 0 counts as `unit`, to keep the ratio finite.
    pub fn add_counts(&mut self, name: &str, (top, bottom): (u64, u64), unit: u64) {
        if top != 0 || bottom != 0 {
            self.add(name, top.max(unit) as f64, bottom.max(unit) as f64);
        }
    }

    /// How many modules there are.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// How many ratios are above `limit`.
    pub fn above(&self, limit: f64) -> usize {
        self.0.iter().filter(|(_, ratio)| *ratio > limit).count()
    }

    /// The geometric mean.
    pub fn mean(&self) -> f64 {
        (self.0.iter().map(|(_, ratio)| ratio.ln()).sum::<f64>() / self.0.len() as f64).exp()
    }

    /// The greatest ratio.
    pub fn max(&self) -> f64 {
        self.0.iter().map(|(_, ratio)| *ratio).fold(0.0, f64::max)
    }

    /// The ratios, least first.
    pub fn sorted(&self) -> Vec<(&str, f64)> {
        let mut sorted: Vec<_> = self
            .0
            .iter()
            .map(|(name, ratio)| (name.as_str(), *ratio))
            .collect();
        sorted.sort_by(|first, second| first.1.total_cmp(&second.1));
        sorted
    }

    /// The `count` greatest, with their names.
    pub fn greatest(&self, count: usize) -> String {
        list(self.sorted().into_iter().rev().take(count))
    }

    /// The `count` least, with their names.
    pub fn least(&self, count: usize) -> String {
        list(self.sorted().into_iter().take(count))
    }
}

fn list<'a>(ratios: impl Iterator<Item = (&'a str, f64)>) -> String {
    let items: Vec<_> = ratios
        .map(|(name, ratio)| format!("{ratio:.2} {name}"))
        .collect();
    items.join(", ")
}

impl fmt::Display for Ratios {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{:.3} over {} modules; worst {}",
            self.mean(),
            self.count(),
            self.greatest(4)
        )
    }
}
