//! A helper's buffer whose place and size both vary. The verifier adds the greatest size to the
//! greatest offset, unless one of the two is a constant on each path.

use super::plan::{Base, Exact, SizeLimit, Together};
use crate::analysis::accesses::{Accesses, Address, Extent, Pointer, Reach, Span};

/// The verifier follows one path for each value of a number that is made exact.
const MOST_PATHS: u64 = 4096;

impl Together {
    /// Gives nothing if the verifier would have too many paths to follow.
    pub(super) fn new(most: i64, terms: Span, sizes: Span) -> Option<Self> {
        let (exact, paths) = match terms.width() <= sizes.width() {
            true => (Exact::Terms, terms.width()),
            false => (Exact::Size, sizes.width()),
        };
        (paths <= MOST_PATHS).then_some(Self { most, exact })
    }
}

/// Restates a buffer that only a relation of its size to its place keeps within its object.
pub(super) fn related_buffer(
    accesses: &Accesses,
    reach: &Reach,
    address: &Address,
) -> Option<Base> {
    let (site, root) = (accesses.site(reach.inst), accesses.origin(address.root));
    let (Extent::Operand { index, least }, Pointer::Bytes { size: room, .. }, false) =
        (reach.extent, root.object()?, address.terms.is_empty())
    else {
        return None;
    };
    let allowed = Span {
        min: 0,
        max: room.into(),
    }
    .plus(-(i64::from(root.offset()?) + address.offset));
    let size = accesses.func.dfg.inst_args(reach.inst)[index];
    let known = [
        accesses.bounds_of_terms(address, site),
        accesses.bounds(size, site, false),
    ];
    let fits = |[terms, sizes]: [Span; 2]| terms.max.saturating_add(sizes.max) <= allowed.max;
    let [terms, sizes] = known.map(|it| Span::of(&it.actual));
    // The verifier may follow by itself a check of one variable against a constant.
    if fits([terms, sizes]) || known.iter().any(|it| it.exact) {
        return None;
    }
    let sizes =
        Some(accesses.span_of_size(size, &known[1], site)).filter(|&it| !fits([terms, it]))?;
    let [terms, sizes] = accesses.buffer_within(address, size, [terms, sizes], allowed, site)?;
    let limit = SizeLimit {
        operand: index,
        span: sizes,
        together: Some(Together::new(allowed.max, terms, sizes)?),
    };
    (sizes.min >= least.into()).then(|| Base {
        limit: Some(terms),
        size: Some(limit),
        ..Base::restated(reach, address)
    })
}
