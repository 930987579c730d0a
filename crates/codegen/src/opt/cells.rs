//! What a few places in memory are known to hold.

use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::ir::{Inst, Value};
use smallvec::SmallVec;

use super::address::{Object, Place};
use super::body::Body;
use super::effect::Call;

/// The oldest is forgotten, which keeps the time linear.
const MOST_CELLS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Contents {
    /// The low bytes of a value, perhaps in the other order.
    Value { value: Value, is_swapped: bool },
    /// A number, in the target's byte order.
    Int(u64),
    /// This in every byte.
    Filled(u8),
    /// What one of these loads and stores left there, depending on the path.
    Various(Origins),
}

/// The accesses that last showed what a place holds, on the paths that lead here.
pub(super) type Origins = [PackedOption<Inst>; 4];

fn union(mut ours: Origins, theirs: Origins) -> Option<Origins> {
    for origin in theirs.into_iter().filter(|origin| origin.is_some()) {
        *ours.iter_mut().find(|it| it.is_none() || **it == origin)? = origin;
    }
    Some(ours)
}

#[derive(Clone, Copy, PartialEq)]
struct Cell {
    place: Place,
    contents: Contents,
    origins: Option<Origins>,
}

impl Cell {
    /// From now on its value gets a register only if the verifier needs that. Tells whether it could.
    fn set_aside(&mut self) -> bool {
        if let (Contents::Value { .. }, Some(origins)) = (self.contents, self.origins) {
            self.contents = Contents::Various(origins);
        }
        matches!(self.contents, Contents::Various(_))
    }
}

#[derive(Clone, Default)]
pub(super) struct Cells(SmallVec<[Cell; 2]>);

impl Cells {
    pub fn add(&mut self, place: Place, contents: Contents, origin: Option<Inst>) {
        if self.0.len() == MOST_CELLS {
            self.0.remove(0);
        }
        let origins = origin.map(|inst| [Some(inst), None, None, None].map(Into::into));
        self.0.push(Cell {
            place,
            contents,
            origins,
        });
    }

    pub fn get(&self, body: &Body, place: Place) -> Option<Contents> {
        let cell = self.0.iter().rfind(|cell| match cell.contents {
            Contents::Value { .. } | Contents::Various(_) => body.is_one_place(cell.place, place),
            _ => cell.place.covers(place) && place.size <= 8,
        })?;
        let number = match cell.contents {
            Contents::Value { .. } | Contents::Various(_) => return Some(cell.contents),
            Contents::Filled(byte) => u64::from_ne_bytes([byte; 8]),
            Contents::Int(number) if body.is_big_endian() => {
                number >> (8 * (cell.place.end() - place.end()))
            }
            Contents::Int(number) => number >> (8 * (place.offset - cell.place.offset)),
        };
        Some(Contents::Int(number & u64::MAX >> (64 - 8 * place.size)))
    }

    /// Whether `place` still holds what was loaded from it as `loaded`.
    pub fn holds(&self, place: Place, loaded: Value) -> bool {
        (self.0.iter()).any(|cell| {
            cell.place == place
                && matches!(cell.contents, Contents::Value { value, .. } if value == loaded)
        })
    }

    pub fn overwrite(&mut self, body: &Body, place: Place) {
        self.0.retain(|cell| !body.may_overlap(cell.place, place));
        let is_shared =
            || (place.slot()).map_or_else(|| body.is_of_module(place), |it| body.slots.escapes(it));
        // A header's field is quickly loaded again.
        for cell in &mut self.0 {
            if cell.place.object == Object::Packet && body.is_in_packet(cell.place) && is_shared() {
                cell.set_aside();
            }
        }
    }

    /// Keeps only what is known of the packet, if a loop leaves that as it is.
    pub fn enter_loop(&mut self, spares_packet: impl FnOnce() -> bool) {
        (self.0).retain_mut(|cell| cell.place.object == Object::Packet && cell.set_aside());
        if !self.0.is_empty() && !spares_packet() {
            self.0.clear();
        }
    }

    /// A volatile load, as of a setting, writes nothing. Outside the slots only a checked value outlasts it.
    pub fn set_aside(&mut self) {
        self.0.retain_mut(|cell| match cell.contents {
            Contents::Int(_) | Contents::Filled(_) => cell.place.slot().is_some(),
            _ => cell.place.slot().is_none() && cell.set_aside(),
        });
    }

    /// Only a constant is kept across a call: any other value would need one of four registers.
    pub fn call(&mut self, body: &Body, inst: Inst, call: Call) {
        self.0.retain_mut(|cell| {
            if cell.place.object == Object::Packet {
                return body.spares_packet(inst) && cell.set_aside();
            }
            let (Object::Slot(slot), false) = (
                cell.place.object,
                matches!(cell.contents, Contents::Value { .. } | Contents::Various(_)),
            ) else {
                return false;
            };
            let args = body.func.dfg.inst_args(inst);
            let may_write = |index: usize| {
                body.slots
                    .slot_of(args[index])
                    .is_some_and(|it| it.0 == slot)
                    && !call.only_reads(index)
                    && call.size_of(body, args, index).is_none_or(|it| {
                        body.may_overlap(cell.place, body.place(args[index], 0, it))
                    })
            };
            !body.slots.escapes(slot) && !(0..args.len()).any(may_write)
        });
    }

    /// Keeps what is known on another path too.
    pub fn meet(&mut self, other: &Self) {
        self.0.retain_mut(|cell| {
            let Some(theirs) = other.0.iter().rfind(|theirs| theirs.place == cell.place) else {
                return false;
            };
            cell.origins = cell
                .origins
                .zip(theirs.origins)
                .and_then(|(a, b)| union(a, b));
            match cell.origins {
                _ if cell.contents == theirs.contents
                    && !matches!(cell.contents, Contents::Various(_)) => {}
                Some(origins) => cell.contents = Contents::Various(origins),
                None => return false,
            }
            true
        });
    }
}
