//! Relations among numbered things: sets that can be joined, and lists by key.

use cranelift_codegen::entity::EntityRef;

/// Whether a thread should keep the buffers that so many values or instructions took, for its next
/// function. Larger ones would hold tens of megabytes for as long as it lives.
pub(crate) fn is_worth_keeping(size: usize) -> bool {
    size <= 1 << 14
}

/// What is known of a whole set.
pub(crate) trait Join: Copy + Default {
    /// Takes in what is known of a set that is joined to this one.
    fn join(&mut self, other: Self);
}

impl Join for () {
    fn join(&mut self, (): Self) {}
}

/// A union-find.
pub(crate) struct Sets<K, T> {
    leaders: Vec<K>,
    data: Vec<T>,
}

impl<K: EntityRef, T: Join> Sets<K, T> {
    /// Each of `count` keys alone.
    pub(crate) fn new(count: usize) -> Self {
        Self {
            leaders: (0..count).map(K::new).collect(),
            data: vec![T::default(); count],
        }
    }

    pub(crate) fn of(&mut self, key: K) -> &mut T {
        let leader = self.leader(key);
        &mut self.data[leader.index()]
    }

    /// The leader of `b` leads the result.
    pub(crate) fn join(&mut self, a: K, b: K) {
        let (a, b) = (self.leader(a), self.leader(b));
        if a != b {
            self.leaders[a.index()] = b;
            let joined = self.data[a.index()];
            self.data[b.index()].join(joined);
        }
    }

    pub(crate) fn leader(&mut self, mut key: K) -> K {
        while self.leaders[key.index()] != key {
            let next = self.leaders[self.leaders[key.index()].index()];
            self.leaders[key.index()] = next;
            key = next;
        }
        key
    }
}

/// A list for each of some keys.
pub(crate) struct Lists<T> {
    starts: Vec<u32>,
    items: Vec<T>,
}

impl<T: Copy> Lists<T> {
    /// Each list has its items in the order of `pairs`.
    pub(crate) fn new(keys: usize, pairs: &[(impl EntityRef, T)]) -> Self {
        let Some(&(_, filler)) = pairs.first() else {
            let (starts, items) = (Vec::new(), Vec::new());
            return Self { starts, items };
        };
        let mut starts = vec![0; keys + 1];
        for (key, _) in pairs {
            starts[key.index()] += 1;
        }
        for key in 0..keys {
            starts[key + 1] += starts[key];
        }
        let mut items = vec![filler; pairs.len()];
        for &(key, item) in pairs.iter().rev() {
            starts[key.index()] -= 1;
            items[starts[key.index()] as usize] = item;
        }
        Self { starts, items }
    }

    pub(crate) fn all(&self) -> &[T] {
        &self.items
    }

    pub(crate) fn of(&self, key: impl EntityRef) -> &[T] {
        match self.starts.get(key.index()..key.index() + 2) {
            Some(&[start, end]) => &self.items[start as usize..end as usize],
            _ => &[],
        }
    }
}

/// Updates each of `order` in turn, and then the dependants of any that changed, until none does.
pub(crate) fn fixed_point<'a, K: EntityRef + 'a>(
    order: &[K],
    dependants: impl Fn(K) -> &'a [K],
    mut update: impl FnMut(K) -> bool,
) {
    let count = order.iter().map(|key| key.index() + 1).max();
    let mut is_waiting = vec![true; count.unwrap_or(0)];
    let mut waiting: std::collections::VecDeque<K> = order.iter().copied().collect();
    while let Some(key) = waiting.pop_front() {
        is_waiting[key.index()] = false;
        if update(key) {
            for &dependant in dependants(key) {
                if !std::mem::replace(&mut is_waiting[dependant.index()], true) {
                    waiting.push_back(dependant);
                }
            }
        }
    }
}
