//! Simplifies loads and stores.
//!
//! Others write map values and data. So what is known of them is forgotten at each loop, call,
//! atomic operation and fence, and no store to them is dropped. Only the program writes its packet.

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Inst, InstBuilder, Opcode, Type, Value, ValueDef};
use smallvec::SmallVec;

use super::address::{Object, Place};
use super::body::{Atom, Body};
use super::cells::{Cells, Contents, Origins};
use super::effect::{Access, Effect, Source};
use super::roles::{becomes_index, use_as_offset, uses_in_turn};
use super::simplify::Simplifier;
use crate::clif::{operands_of, unextended};
use crate::mir::blocks_between;
use crate::value::numbers::{bytes_swapped, truncated};

/// How many stores back a neighbour is looked for.
const MOST_STORED: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Stored {
    pub inst: Inst,
    pub place: Place,
    pub access: Access,
}

impl Simplifier<'_, '_> {
    pub fn access(&mut self, inst: Inst, effect: Effect) {
        match effect {
            Effect::Load(access) => self.load(inst, access),
            Effect::Store(access) => self.store(inst, access),
            Effect::Bulk(bulk) => {
                let place = self.body.place(bulk.to, 0, bulk.size);
                self.cells.overwrite(self.body, place);
                self.stored.clear();
                if let (Source::Byte(byte), Some(_)) = (bulk.from, place.slot())
                    && let Some(byte) = self.body.int(byte)
                {
                    self.cells.add(place, Contents::Filled(byte as u8), None);
                }
            }
            Effect::Discard(pointer) => {
                let start = self.body.place(pointer, i32::MIN, u32::MAX);
                self.cells.overwrite(self.body, start);
                self.stored.clear();
            }
            Effect::Call(_) if self.body.is_volatile_load(inst) => {
                self.cells.set_aside();
                self.stored.clear();
            }
            Effect::Call(call) => {
                if self.body.is_local_call(inst) {
                    self.reuse.note_call(self.body, inst);
                }
                self.cells.call(self.body, inst, call);
                self.stored.clear();
            }
            Effect::None => {}
        }
    }

    /// `cells` is what is known on the way into the header.
    pub fn enter_loop(&mut self, mut cells: Cells) {
        let (body, cfg) = (&*self.body, &self.body.graph.cfg);
        cells.enter_loop(|| {
            let Some(cycle) = cfg.cycle_around(self.block).filter(|_| !cfg.is_irreducible) else {
                return false;
            };
            self.last_cycle.take_if(|it| it.0 != cycle);
            let blocks = blocks_between(cycle).map(|it| body.graph.blocks[it]);
            let mut insts = blocks.flat_map(|it| body.func.layout.block_insts(it));
            let spares = || (cycle, insts.all(|it| body.spares_packet(it)));
            self.last_cycle.get_or_insert_with(spares).1
        });
        self.cells = cells;
    }

    fn load(&mut self, inst: Inst, access: Access) {
        let place = self.body.place_of(access);
        if let (Atom::Symbol(data, 0), 8, false) = (place.base, place.size, access.is_swapped)
            && let Some(symbol) = self
                .body
                .symbols
                .address_in(self.body.func, data, place.offset)
        {
            let address = self.body.before(inst).ins().symbol_value(I64, symbol);
            self.outcome.is_promising = true;
            return self.replace(inst, address);
        }
        let known = self.body.constant_at(place).map(Contents::Int);
        let earlier = match known.or_else(|| self.cells.get(self.body, place)) {
            Some(Contents::Value { value, is_swapped }) => {
                (self.reuse.may_keep(self.body, value, access.value)).then_some((value, is_swapped))
            }
            Some(Contents::Int(number)) => Some((self.int(access.ty, number), false)),
            Some(Contents::Various(origins)) if self.is_worth_carrying(inst, place, origins) => {
                match origins[1].expand() {
                    Some(_) => self.carried(access.ty, origins).map(|it| (it, false)),
                    None => origins[0].expand().and_then(|it| self.left_by(it)),
                }
            }
            _ => None,
        };
        if let Some((value, is_swapped)) = earlier {
            let value = self.as_loaded(access, value, is_swapped);
            self.outcome.is_promising |= place.slot().is_some();
            if let Some(Contents::Various(origins)) = self.cells.get(self.body, place)
                && origins[1].is_some()
            {
                let is_swapped = access.is_swapped;
                self.cells.overwrite(self.body, place);
                self.cells
                    .add(place, Contents::Value { value, is_swapped }, None);
            }
            return self.replace(inst, value);
        }
        (self.stored).retain(|stored| !self.body.may_overlap(stored.place, place));
        let (value, is_swapped) = (access.value, access.is_swapped);
        self.cells
            .add(place, Contents::Value { value, is_swapped }, Some(inst));
    }

    /// The verifier follows a bound through whole words of the stack, and through no other memory.
    /// A count may be kept in a map so that it does not follow it.
    fn is_worth_carrying(&mut self, load: Inst, place: Place, origins: Origins) -> bool {
        let is_checked = |origin: Inst| match self.body.effect(origin) {
            Effect::Load(_)
                if place.object == Object::Packet && self.is_checked_swapped(origin) =>
            {
                true
            }
            Effect::Load(access) | Effect::Store(access) => {
                self.reuse.is_checked(self.body, access.value)
            }
            _ => false,
        };
        match place.slot() {
            Some(_) => {
                (place.size < 8 && use_as_offset(self.body, load).is_some())
                    || self.reuse.may_keep_passed()
            }
            None => {
                origins.iter().filter_map(|it| it.expand()).any(is_checked)
                    && (becomes_index(self.body, load) || self.may_be_length(place))
            }
        }
    }

    fn is_checked_swapped(&self, load: Inst) -> bool {
        let dfg = &self.body.func.dfg;
        uses_in_turn(self.body, load).any(|(inst, _)| {
            dfg.insts[inst].opcode() == Opcode::Bswap
                && self.reuse.is_checked(self.body, dfg.first_result(inst))
        })
    }

    /// Whether a number in the packet may limit a loop, or tell where the next record lies.
    fn may_be_length(&self, place: Place) -> bool {
        let is_in_loop = self.body.graph.cfg.cycle_around(self.block).is_some();
        place.object == Object::Packet && (is_in_loop || !self.body.is_in_packet(place))
    }

    /// The value that a load or a store has shown memory to hold, and whether it is swapped.
    fn left_by(&mut self, origin: Inst) -> Option<(Value, bool)> {
        self.body.func.layout.inst_block(origin)?;
        let (Effect::Load(access) | Effect::Store(access)) = self.body.effect(origin) else {
            return None;
        };
        Some((self.body.resolve(access.value), access.is_swapped))
    }

    /// What the last of `origins` to run has left in memory. It is carried here in a slot of its
    /// own, which the next round promotes.
    fn carried(&mut self, ty: Type, origins: Origins) -> Option<Value> {
        let plain_access = |inst| match self.body.effect(inst) {
            Effect::Load(access) | Effect::Store(access)
                if !access.is_swapped && self.body.ty(access.value) == ty =>
            {
                Some((
                    access.value,
                    self.body
                        .func
                        .layout
                        .next_inst(inst)
                        .filter(|_| self.body.func.layout.inst_block(inst).is_some())?,
                ))
            }
            _ => None,
        };
        let sources = origins
            .iter()
            .filter_map(|origin| origin.expand())
            .map(plain_access);
        let sources = sources.collect::<Option<SmallVec<[_; 4]>>>()?;
        let slot = self.body.make_slot(ty);
        for (value, next) in sources {
            self.body.store_in(slot, value, next);
        }
        Some(self.body.load_from(slot, ty, self.at))
    }

    /// What `access` gives if memory holds the low bytes of `value`.
    fn as_loaded(&mut self, access: Access, mut value: Value, is_swapped: bool) -> Value {
        let ty = self.body.ty(access.value);
        if let Some(inst) = self.body.func.dfg.value_def(value).inst()
            && let Effect::Load(earlier) = self.body.effect(inst)
            && (earlier.ty, earlier.is_signed, self.body.ty(value))
                == (access.ty, access.is_signed, ty)
            && is_swapped == access.is_swapped
        {
            return value;
        }
        value = self.resized(value, access.ty, false);
        if is_swapped != access.is_swapped {
            value = self.unary(Opcode::Bswap, access.ty, value);
        }
        self.resized(value, ty, access.is_signed)
    }

    pub fn resized(&mut self, value: Value, ty: Type, is_signed: bool) -> Value {
        match self.body.ty(value).bits() {
            bits if bits == ty.bits() => value,
            bits if bits > ty.bits() => self.unary(Opcode::Ireduce, ty, value),
            _ if is_signed => self.unary(Opcode::Sextend, ty, value),
            _ => self.unary(Opcode::Uextend, ty, value),
        }
    }

    fn store(&mut self, inst: Inst, access: Access) {
        let place = self.body.place_of(access);
        let (value, is_swapped) = (access.value, access.is_swapped);
        let contents = match self
            .body
            .int(value)
            .map(|number| truncated(access.ty, number))
        {
            Some(number) if is_swapped => Contents::Int(bytes_swapped(access.ty, number)),
            Some(number) => Contents::Int(number),
            None => Contents::Value { value, is_swapped },
        };
        if place.slot().is_some() && self.cells.get(self.body, place) == Some(contents) {
            return self.body.func.layout.remove_inst(inst);
        }
        self.cells.overwrite(self.body, place);
        for unread in self.stored.iter().filter(|it| place.covers(it.place)) {
            if self.body.is_in_packet(place) {
                self.body.func.layout.remove_inst(unread.inst);
            }
        }
        (self.stored).retain(|stored| !self.body.may_overlap(stored.place, place));
        // A word of the context may give back something else, and other memory makes a number of a pointer.
        let reads_back = match place.object {
            Object::Slot(_) => true,
            Object::Outside if place.size < 4 => true,
            Object::Data(_) => is_count(self.body, value),
            _ => is_count(self.body, value) && self.body.leads_to_bytes(access.pointer),
        };
        if reads_back {
            self.cells.add(place, contents, Some(inst));
        }
        let mut stored = Stored {
            inst,
            place,
            access,
        };
        while let Some(merged) = self.merge_with_neighbour(stored) {
            stored = merged;
        }
        if self.stored.len() == MOST_STORED {
            self.stored.remove(0);
        }
        self.stored.push(stored);
    }
}

/// Whether `value` is a number, the packet's length, or a step of a loop's parameter that starts as one.
fn is_count(body: &Body, value: Value) -> bool {
    let start = || {
        let [from, _] = operands_of(body.func, value, Opcode::Iadd)?;
        let ValueDef::Param(block, index) = body.func.dfg.value_def(from) else {
            return None;
        };
        let header = body
            .graph
            .find(block)
            .filter(|&it| body.graph.cfg.is_header(it))?;
        let mut entrances = body.edges_between(body.graph.cfg.preds(header)[0], header);
        body.arguments(entrances.next()?).nth(index)
    };
    let is_length = || {
        operands_of(body.func, unextended(body.func, value), Opcode::Isub)
            .is_some_and(|it| it.into_iter().all(|it| body.is_packet_field(it)))
    };
    body.is_number(value) || is_length() || start().is_some_and(|it| body.is_number_if(it, true))
}
