//! Random memory traffic, which stays in bounds and reads only what was written.

use cranelift_bpf::Feature;
use cranelift_bpf::codegen::ir::Opcode::{self, *};
use cranelift_bpf::codegen::ir::condcodes::IntCC;
use cranelift_bpf::codegen::ir::types::{I8, I16, I32, I64};
use cranelift_bpf::codegen::ir::{AtomicRmwOp, Endianness, MemFlagsData, Type};

use super::{Generator, assign, effect};
use crate::case::{DATA_BYTES, Expr, Op, POINTEE_BYTES, Place, Slot, Statement, Ty};

/// An address as a pointer and an offset.
struct Location {
    pointer: Expr,
    offset: i32,
    is_aligned: bool,
}

impl Location {
    fn address(self) -> Expr {
        offset(self.pointer, self.offset.into())
    }
}

impl Generator {
    /// Sets up the places that last for the whole function.
    pub fn open_places(&mut self, prologue: &mut Vec<Statement>) {
        let size = self.pick(&[16, 16, 19, 24, 32]);
        self.open_slot(Slot { size, align: 8 }, prologue);
        if self.rng.bool() {
            self.open_any_slot(prologue);
        }
        if self.current == 0 && self.one_in(3) {
            self.open(Place::Shared, prologue);
        }
        if self.one_in(3) {
            let pointer = self.pointer();
            prologue.push(assign(self.new_variable(Ty::Pointer), pointer));
        }
    }

    fn open_any_slot(&mut self, statements: &mut Vec<Statement>) {
        let slot = Slot {
            size: self.rng.u32(1..=20),
            align: self.pick(&[1, 2, 4, 8]),
        };
        self.open_slot(slot, statements);
    }

    fn open_slot(&mut self, slot: Slot, statements: &mut Vec<Statement>) {
        self.this().slots.push(slot);
        let place = Place::Slot(self.this().slots.len() - 1);
        self.open(place, statements);
    }

    /// Sets every byte of `place`, and lets later statements use it.
    fn open(&mut self, place: Place, statements: &mut Vec<Statement>) {
        let (size, mut done) = (self.shape(place).size, 0);
        if self.one_in(4) {
            let args = [address(place, 0), self.value(I8, 0)];
            statements.push(effect(Expr::new(Ty::Nothing, Op::Fill(size), args)));
            done = size;
        }
        while done < size {
            let ty = piece(size - done);
            let op = Op::Access(Store, ty, self.flags(false), done as i32);
            statements.push(effect(Expr::new(
                Ty::Nothing,
                op,
                [self.value(ty, 0), address(place, 0)],
            )));
            done += ty.bytes();
        }
        self.places.push(place);
    }

    /// Loads of the open places, from end to end.
    pub fn contents(&mut self) -> Vec<Expr> {
        let mut loads = Vec::new();
        for &place in &self.places {
            let (size, mut done) = (self.shape(place).size, 0);
            while done < size {
                let ty = piece(size - done);
                let op = Op::Access(Load, ty, MemFlagsData::new(), done as i32);
                loads.push(Expr::new(Ty::Int(ty), op, [address(place, 0)]));
                done += ty.bytes();
            }
        }
        loads
    }

    fn shape(&self, place: Place) -> Slot {
        match place {
            Place::Slot(index) => self.functions[self.current].slots[index],
            Place::Shared | Place::Table => Slot {
                size: DATA_BYTES,
                align: 8,
            },
        }
    }

    /// A value for a pointer variable or argument.
    pub fn pointer(&mut self) -> Expr {
        // A function in a long chain has no slot, and passes on what it was given.
        let Some(&first) = self.places.first() else {
            return match self.old_variable(Ty::Pointer) {
                Some(variable) => Expr::new(Ty::Pointer, Op::Variable(variable), []),
                None => address(Place::Shared, 0),
            };
        };
        let place = if self.places.contains(&Place::Shared) && self.rng.bool() {
            Place::Shared
        } else {
            first
        };
        let spare = self.shape(place).size - POINTEE_BYTES;
        match self.old_variable(Ty::Pointer) {
            Some(variable) if self.one_in(3) => Expr::new(Ty::Pointer, Op::Variable(variable), []),
            _ if self.one_in(5) => {
                let args = [self.condition(0), self.pointer(), self.pointer()];
                Expr::new(Ty::Pointer, Op::Plain(Select, I64), args)
            }
            _ => address(place, self.rng.u32(..=spare) & !7),
        }
    }

    /// An open place with room for `len` bytes. The first always has 16.
    fn place(&mut self, len: u32) -> Place {
        let place = self.places[self.rng.usize(..self.places.len())];
        if self.shape(place).size >= len {
            place
        } else {
            self.places[0]
        }
    }

    /// Where `len` bytes lie in `place`, spelled in one of several ways.
    fn location_in(&mut self, place: Place, len: u32, must_align: bool) -> Location {
        let shape = self.shape(place);
        let step = if must_align || self.rng.bool() {
            1 << len.max(1).ilog2()
        } else {
            1
        };
        let mut start = self.rng.u32(..=shape.size - len) / step * step;
        let base = if self.rng.bool() {
            0
        } else {
            self.rng.u32(..shape.size)
        };
        let mut pointer = address(place, base);
        if self.one_in(6) {
            let mask = self.rng.u32(..=shape.size - len) / step * step;
            start = start.min(shape.size - len - mask) / step * step;
            let ty = self.any_type();
            let index = self.value(ty, 0).convert(I64, Uextend);
            pointer = Expr::new(Ty::Pointer, Op::Index(mask as u8), [pointer, index]);
        }
        let detour = self.pick(&[0, 0, 0, 0, 0, 0, 0, 0, 1, 8, -8, 0x8000, -70_000]);
        Location {
            pointer: offset(pointer, detour.into()),
            offset: start as i32 - base as i32 - detour,
            is_aligned: step == len && len <= shape.align,
        }
    }

    /// The compiler cannot know that a pointer argument is to the stack, so those are aligned.
    fn location(&mut self, len: u32) -> Location {
        match self.old_variable(Ty::Pointer) {
            Some(variable) if self.one_in(3) => Location {
                pointer: Expr::new(Ty::Pointer, Op::Variable(variable), []),
                offset: (self.rng.u32(..POINTEE_BYTES) / len * len) as i32,
                is_aligned: len <= 8,
            },
            _ => {
                let place = self.place(len);
                self.location_in(place, len, false)
            }
        }
    }

    fn flags(&mut self, is_aligned: bool) -> MemFlagsData {
        let mut flags = MemFlagsData::new();
        if self.rng.bool() {
            flags.set_notrap();
        }
        if is_aligned && self.rng.bool() {
            flags.set_aligned();
        }
        if let Some(order) =
            self.pick(&[None, None, Some(Endianness::Big), Some(Endianness::Little)])
        {
            flags.set_endianness(order);
        }
        flags
    }

    /// One of the `narrow` forms that `ty` has, or else `whole`, and the bytes that it reaches.
    fn access_form(&mut self, ty: Type, whole: Opcode, narrow: &[(Opcode, u32)]) -> (Opcode, u32) {
        match self.pick(narrow) {
            (opcode, len) if len < ty.bytes() && ty.bytes() <= 8 && self.rng.bool() => {
                (opcode, len)
            }
            _ => (whole, ty.bytes()),
        }
    }

    pub fn load(&mut self, ty: Type) -> Expr {
        let narrow = [
            (Uload8, 1),
            (Sload8, 1),
            (Uload16, 2),
            (Sload16, 2),
            (Uload32, 4),
            (Sload32, 4),
        ];
        let (opcode, len) = self.access_form(ty, Load, &narrow);
        let location = if self.one_in(6) {
            self.location_in(Place::Table, len, false)
        } else {
            self.location(len)
        };
        let op = Op::Access(opcode, ty, self.flags(location.is_aligned), location.offset);
        Expr::new(Ty::Int(ty), op, [location.pointer])
    }

    pub fn memory_statement(&mut self, statements: &mut Vec<Statement>) {
        let ty = self.any_type();
        let statement = match (self.rng.u8(..12), self.old_variable(Ty::Pointer)) {
            (0, _) => return self.open_any_slot(statements),
            (1, Some(variable)) => assign(variable, self.pointer()),
            (2 | 3, _) => self.atomic(ty),
            (4 | 5, _) => self.bulk(),
            _ => {
                let (opcode, len) =
                    self.access_form(ty, Store, &[(Istore8, 1), (Istore16, 2), (Istore32, 4)]);
                let location = self.location(len);
                let op = Op::Access(opcode, ty, self.flags(location.is_aligned), location.offset);
                effect(Expr::new(
                    Ty::Nothing,
                    op,
                    [self.value(ty, 1), location.pointer],
                ))
            }
        };
        statements.push(statement);
    }

    /// Anything on the stack, and in shared memory what the target has.
    fn atomic(&mut self, ty: Type) -> Statement {
        use AtomicRmwOp::{Add, And, Or, Sub, Xchg, Xor};
        let is_shared =
            self.places.contains(&Place::Shared) && matches!(ty, I32 | I64) && self.rng.bool();
        let place = if is_shared {
            Place::Shared
        } else {
            self.places[0]
        };
        let pointer = self.location_in(place, ty.bytes(), true).address();
        let flags = if is_shared {
            MemFlagsData::new()
        } else {
            self.flags(false)
        };
        let (value, access) = (self.value(ty, 0), |opcode| Op::Access(opcode, ty, flags, 0));
        if is_shared && !self.settings.target().has(Feature::FetchAtomics) {
            return effect(Expr::new(
                Ty::Nothing,
                Op::Modify(Add, flags),
                [pointer, value],
            ));
        }
        let (op, args) = match self.rng.u8(..8) {
            0 => {
                return effect(Expr::new(
                    Ty::Nothing,
                    access(AtomicStore),
                    [value, pointer],
                ));
            }
            1 => (access(AtomicLoad), vec![pointer]),
            2 => (access(AtomicCas), vec![pointer, self.value(ty, 0), value]),
            3 => {
                let present = Expr::new(Ty::Int(ty), access(Load), [pointer.clone()]);
                (access(AtomicCas), vec![pointer, present, value])
            }
            _ if is_shared => (
                Op::Modify(self.pick(&[Add, Sub, And, Or, Xor, Xchg]), flags),
                vec![pointer, value],
            ),
            _ => (
                Op::Modify(self.pick(AtomicRmwOp::all()), flags),
                vec![pointer, value],
            ),
        };
        self.keep_results(&[ty], Expr::new(Ty::Int(ty), op, args))
    }

    /// A call of the `memcpy` family.
    fn bulk(&mut self) -> Statement {
        let len = self.rng.u32(..=POINTEE_BYTES);
        let first = self.place(len.max(1));
        let second = if self.one_in(5) {
            Place::Table
        } else {
            self.place(len.max(1))
        };
        let [to, from] = [first, second].map(|place| self.location_in(place, len, false).address());
        match self.rng.u8(..4) {
            0 => effect(Expr::new(
                Ty::Nothing,
                Op::Fill(len),
                [to, self.value(I8, 0)],
            )),
            1 => {
                let op = Op::CompareBytes(
                    len,
                    self.pick(&[
                        IntCC::Equal,
                        IntCC::SignedLessThan,
                        IntCC::SignedGreaterThan,
                    ]),
                );
                self.keep_results(&[I8], Expr::new(Ty::Int(I8), op, [to, from]))
            }
            _ => {
                let op = Op::Copy {
                    len,
                    may_overlap: first == second || self.one_in(4),
                };
                effect(Expr::new(Ty::Nothing, op, [to, from]))
            }
        }
    }
}

fn address(place: Place, offset: u32) -> Expr {
    Expr::new(Ty::Pointer, Op::Address(place, offset), [])
}

fn offset(pointer: Expr, bytes: i64) -> Expr {
    if bytes == 0 {
        pointer
    } else {
        Expr::new(Ty::Pointer, Op::Offset(bytes), [pointer])
    }
}

/// The widest type within `len` bytes.
fn piece(len: u32) -> Type {
    [I64, I32, I16]
        .into_iter()
        .find(|ty| ty.bytes() <= len)
        .unwrap_or(I8)
}
