//! Bounds on walks of the type graph, which in malformed BTF may be cyclic.

use std::cell::Cell;

use crate::error::Result;
use crate::{Btf, TypeId};

/// How deeply types may nest. The kernel stops at 32.
pub(crate) const MAX_DEPTH: u32 = 128;

/// Nesting alone does not bound the work, since a type can hold the one below it many times.
const MAX_STEPS: u32 = 1 << 20;

/// What one recursive walk has used.
#[derive(Default)]
pub(crate) struct Budget {
    depth: Cell<u32>,
    steps: Cell<u32>,
}

impl Budget {
    /// Runs `visit` one level down, at the type `id`.
    pub(crate) fn descend<T>(
        &self,
        btf: &Btf,
        id: TypeId,
        visit: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let depth = self.depth.get();
        if depth == MAX_DEPTH || self.steps.get() == MAX_STEPS {
            return Err(btf.too_deep(id));
        }
        self.steps.update(|steps| steps + 1);
        self.depth.set(depth + 1);
        let result = visit();
        self.depth.set(depth);
        result
    }
}

impl Btf {
    pub(crate) fn too_deep(&self, id: TypeId) -> crate::Error {
        self.bad_type(id, "contains itself, or nests too deeply")
    }
}
