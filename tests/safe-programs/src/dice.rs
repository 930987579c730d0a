//! Random choices that stay put while a program shrinks.

/// A series of choices. Each depends only on the seed and on its place in the series.
pub struct Dice {
    seed: u64,
    /// Bit `n` forces choice `n` to 0, which is always the simplest.
    plain: u128,
    thrown: u32,
}

impl Dice {
    pub fn new(seed: u64, plain: u128) -> Self {
        Dice {
            seed,
            plain,
            thrown: 0,
        }
    }

    pub fn word(&mut self) -> u64 {
        let place = self.thrown;
        self.thrown += 1;
        match self.plain >> place.min(127) & 1 {
            0 => hash(self.seed, place.into()),
            _ => 0,
        }
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.word() % limit
    }

    /// From `low` to `high`, both included.
    pub fn between(&mut self, low: i64, high: i64) -> i64 {
        low + self.below((high - low + 1) as u64) as i64
    }

    pub fn one_in(&mut self, odds: u64) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    /// A name for a thing that is made now, which no other statement's removal changes.
    pub fn identity(&self) -> u64 {
        hash(!self.seed, self.thrown.into())
    }

    /// Picks by identity, so that removing the other candidates does not change the pick.
    pub fn pick_stably<T>(&mut self, candidates: impl Iterator<Item = (u64, T)>) -> Option<T> {
        let key = self.word();
        let best = candidates.max_by_key(|&(identity, _)| hash(key, identity));
        best.map(|(_, candidate)| candidate)
    }
}

fn hash(a: u64, b: u64) -> u64 {
    let fold = |x: u64| {
        let product = u128::from(x) * 0x9e37_79b9_7f4a_7c15;
        (product >> 64) as u64 ^ product as u64
    };
    fold(fold(fold(a ^ 0x5555_5555_5555_5555) ^ b))
}
