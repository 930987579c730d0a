//! How execution got to a place, and the merging of several ways to get there.

use anyhow::{Result, bail};

use crate::term::Term;

#[derive(Clone)]
pub struct Path {
    /// These all hold.
    conditions: Vec<Term>,
    /// How many calls have left the unit.
    pub calls: Term,
}

/// A path, and the values that it brings.
pub type Arrival = (Path, Vec<Term>);

impl Path {
    pub fn start() -> Self {
        Self {
            conditions: Vec::new(),
            calls: Term::constant(8, 0),
        }
    }

    /// The same path where `condition` holds, unless it plainly cannot.
    pub fn given(&self, condition: Term) -> Option<Path> {
        let mut path = self.clone();
        match condition.value() {
            Some(0) => return None,
            Some(_) => {}
            None => path.conditions.push(condition),
        }
        Some(path)
    }

    pub fn is_taken(&self) -> Term {
        Term::all(self.conditions.iter().copied())
    }

    /// Whether this path is taken, where `later` is known to be.
    pub fn is_taken_before(&self, later: &Path) -> Term {
        Term::all(self.conditions.iter().map(|&condition| {
            if later.conditions.contains(&condition) {
                Term::truth(true)
            } else if later.conditions.contains(&!condition) {
                Term::truth(false)
            } else {
                condition
            }
        }))
    }

    fn shared(&self, other: &Path) -> usize {
        let pairs = self.conditions.iter().zip(&other.conditions);
        pairs.take_while(|(a, b)| a == b).count()
    }
}

/// One arrival for several that exclude each other. Those that parted last are merged first.
pub fn merge(mut arrivals: Vec<Arrival>) -> Option<Arrival> {
    loop {
        let pairs =
            (0..arrivals.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
        let closest = pairs.map(|(a, b)| (arrivals[a].0.shared(&arrivals[b].0), a, b));
        let Some((shared, first, second)) = closest.max() else {
            return arrivals.pop();
        };
        let (other, other_values) = arrivals.remove(second);
        let (path, values) = &mut arrivals[first];
        let is_first = Term::all(path.conditions.drain(shared..));
        let is_second = Term::all(other.conditions[shared..].iter().copied());
        if (is_first | is_second).value() != Some(1) {
            path.conditions.push(is_first | is_second);
        }
        path.calls = is_first.select(path.calls, other.calls);
        for (value, other) in values.iter_mut().zip(other_values) {
            *value = is_first.select(*value, other);
        }
    }
}

/// The nodes that node 0 leads to, each after all that lead to it.
pub fn in_order(successors: &[Vec<usize>]) -> Result<Vec<usize>> {
    let (mut order, mut seen) = (Vec::new(), vec![false; successors.len()]);
    let mut stack = vec![(0, 0)];
    while let Some((node, next)) = stack.pop() {
        seen[node] = true;
        let Some(&successor) = successors[node].get(next) else {
            order.push(node);
            continue;
        };
        stack.push((node, next + 1));
        if !seen[successor] {
            stack.push((successor, 0));
        } else if stack.iter().any(|&(open, _)| open == successor) {
            bail!("the code has a loop");
        }
    }
    order.reverse();
    Ok(order)
}
