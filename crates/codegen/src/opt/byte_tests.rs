//! Compares neighbouring bytes at once, where each is only tested and all fail to the same place.
//!
//! ```text
//! if p[0] != 'G' goto pass
//! if p[1] != 'E' goto pass    =>    if *(u32 *)p != "GET " goto pass
//! if p[2] != 'T' goto pass
//! if p[3] != ' ' goto pass
//! ```
//!
//! The later bytes are then read even if the first differs, so they must be known to exist.

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I16, I32};
use cranelift_codegen::ir::{Inst, Type, Value};

use super::address::Place;
use super::body::Body;
use super::chain::Test;
use super::effect::{Access, Effect};
use super::packet_checks::CheckedBytes;

/// It is passed if a few bytes in memory are as `expected`.
#[derive(Clone, Copy)]
struct ByteTest {
    test: Test,
    read: Read,
    expected: Expected,
}

#[derive(Clone, Copy)]
struct Read {
    load: Inst,
    access: Access,
    place: Place,
}

#[derive(Clone, Copy)]
enum Expected {
    Number(u64),
    Memory(Read),
}

/// Tests that cover the bytes of a `ty`, in the order of those.
struct Group {
    first: ByteTest,
    ty: Type,
    parts: Vec<ByteTest>,
}

/// The function has been swept, and its slots surveyed. Tells whether any test was dropped.
pub(super) fn merge_byte_tests(body: &mut Body) -> bool {
    let (mut is_merged, mut groups, mut checked) = (EntitySet::new(), Vec::new(), None);
    for first in body.tests().filter_map(|it| ByteTest::of(body, it)) {
        if is_merged.contains(first.test.inst) {
            continue;
        }
        let later = first.test.failing_alike(body);
        let mut tests = Vec::from_iter(
            (later.filter_map(|it| ByteTest::of(body, it)))
                .filter(|it| first.is_beside(it) && !is_merged.contains(it.test.inst)),
        );
        if tests.is_empty() {
            continue;
        }
        tests.insert(0, first);
        let checked = &*checked.get_or_insert_with(|| CheckedBytes::new(body));
        let starts = |ty: Type| {
            let Place { offset, size, .. } = first.read.place;
            (offset + i64::from(size) - i64::from(ty.bytes())..=offset).rev()
        };
        let group = ([I32, I16].into_iter())
            .flat_map(|ty| starts(ty).map(move |start| (ty, start)))
            .filter_map(|(ty, start)| Group::covering(&tests, ty, start))
            .find(|it| it.can_be_read(body, checked));
        is_merged.extend(group.iter().flat_map(|it| &it.parts).map(|it| it.test.inst));
        groups.extend(group);
    }
    groups.iter().for_each(|it| it.merge(body));
    !groups.is_empty()
}

impl Read {
    fn of(body: &Body, value: Value, test: Test) -> Option<Self> {
        let load = body.func.dfg.value_def(value).inst()?;
        let Effect::Load(access) = body.effect(load) else {
            return None;
        };
        let place = body.place_of(access);
        let is_plain = !access.is_swapped && !access.is_signed && place.size < I32.bytes();
        (is_plain
            && i16::try_from(access.offset).is_ok()
            && body.uses[value] == 1
            && test.closely_follows(body, load))
        .then_some(Self {
            load,
            access,
            place,
        })
    }
}

impl ByteTest {
    fn of(body: &Body, test: Test) -> Option<Self> {
        let tested = body.func.dfg.inst_args(test.inst)[0];
        let (value, other) = match test.requirement(body) {
            Some((IntCC::Equal, [value, other])) if body.uses[tested] == 1 => (value, Some(other)),
            None if !test.passes_if => (tested, None),
            _ => return None,
        };
        let read = Read::of(body, value, test)?;
        let expected = match other.map_or(Ok(0), |it| body.int(it).ok_or(it)) {
            Ok(number) => {
                Some(Expected::Number(number)).filter(|_| number >> read.access.ty.bits() == 0)
            }
            Err(other) => (Read::of(body, other, test)
                .filter(|it| it.place.size == read.place.size))
            .map(Expected::Memory),
        }?;
        Some(Self {
            test,
            read,
            expected,
        })
    }

    /// Whether both could be parts of one wider test.
    fn is_beside(&self, other: &Self) -> bool {
        let distance = |a: Place, b: Place| (a.base == b.base).then(|| a.offset - b.offset);
        let apart = distance(self.read.place, other.read.place);
        apart.is_some()
            && match (self.expected, other.expected) {
                (Expected::Number(_), Expected::Number(_)) => true,
                (Expected::Memory(a), Expected::Memory(b)) => distance(a.place, b.place) == apart,
                _ => false,
            }
    }
}

impl Group {
    /// The first of `tests` must be among its parts.
    fn covering(tests: &[ByteTest], ty: Type, start: i64) -> Option<Self> {
        let (mut parts, mut offset, end) = (Vec::new(), start, start + i64::from(ty.bytes()));
        while offset < end {
            let part = *tests.iter().find(|it| it.read.place.offset == offset)?;
            offset = part.read.place.end();
            parts.push(part);
        }
        let first = tests[0];
        let has_first = parts.iter().any(|it| it.test.inst == first.test.inst);
        (offset == end && parts.len() > 1 && has_first).then_some(Self { first, ty, parts })
    }

    /// How far the group starts before its first test's bytes.
    fn lead(&self) -> i64 {
        self.first.read.place.offset - self.parts[0].read.place.offset
    }

    fn can_be_read(&self, body: &Body, checked: &CheckedBytes) -> bool {
        let exists = |read: Read| {
            let place = Place {
                offset: read.place.offset - self.lead(),
                size: self.ty.bytes(),
                ..read.place
            };
            let is_checked = || place.offset >= 0 && checked.has(body, place, read.load);
            (body.is_within_object(place) || is_checked())
                && body.may_widen(read.access.pointer, place)
        };
        exists(self.first.read)
            && match self.first.expected {
                Expected::Number(_) => true,
                Expected::Memory(other) => exists(other),
            }
    }

    fn merge(&self, body: &mut Body) {
        let ByteTest {
            test,
            read,
            expected,
        } = self.first;
        let mut load = |Read { access, .. }| {
            body.make_load(
                self.ty,
                access.pointer,
                access.offset - self.lead() as i32,
                test.inst,
            )
        };
        let whole = load(read);
        let expected = match expected {
            Expected::Memory(other) => load(other),
            Expected::Number(_) => body.make_int(self.ty, self.number(body), test.inst),
        };
        test.require(body, IntCC::Equal, whole, expected);
        let others = self.parts.iter().filter(|it| it.test.inst != test.inst);
        others.for_each(|it| it.test.pass(body));
    }

    /// What a load of all the bytes gives, if each part has its number.
    fn number(&self, body: &Body) -> u64 {
        let append = |whole: u64, part: &ByteTest| match part.expected {
            Expected::Number(number) => whole << part.read.access.ty.bits() | number,
            Expected::Memory(_) => whole,
        };
        match body.is_big_endian() {
            true => self.parts.iter().fold(0, append),
            false => self.parts.iter().rfold(0, append),
        }
    }
}
