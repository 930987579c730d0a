//! A pointer, as the sum of a root, some variables and a constant.

use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Value, ValueDef};
use smallvec::SmallVec;

use super::{Accesses, Origin, Pointer, Reach, Site};
use crate::clif::{access_type, definition, is_equality, is_merge, operands_of};
use crate::mir::ENTRY;

/// How many additions back a pointer is traced.
const MOST_STEPS: usize = 16;

/// No object lies at so low an address.
const MOST_LIMIT: i64 = 1 << 16;

/// How many choices back a check of a pointer is looked for.
pub(super) const MOST_MERGES: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Term {
    pub value: Value,
    pub is_subtracted: bool,
}

#[derive(Clone)]
pub(crate) struct Address {
    pub root: Value,
    /// In order.
    pub terms: SmallVec<[Term; 2]>,
    pub offset: i64,
    /// The pointer, less the constants that were added last, and their sum.
    pub base: (Value, i64),
}

impl Accesses<'_> {
    /// The pointer that `value` was moved from, and by what.
    pub fn as_moved(&self, value: Value) -> Option<(Value, Term)> {
        let InstructionData::Binary {
            opcode: opcode @ (Opcode::Iadd | Opcode::Isub),
            args: [a, b],
        } = definition(self.func, value)?
        else {
            return None;
        };
        let is_offset = |by: Value, of: Value| {
            self.origin(by).is_number()
                || (self.origin(of).object().is_some() && self.origin(by).object().is_none())
        };
        let is_index = |it| self.indices.contains(self.without_constant(it));
        let is_subtracted = opcode == Opcode::Isub;
        let (pointer, value) = match () {
            _ if self.ty(value) != I64 || self.origin(value).is_number() => return None,
            _ if is_offset(b, a) && (!is_subtracted || self.origin(b).is_number()) => (a, b),
            _ if is_offset(a, b) && !is_subtracted => (b, a),
            _ if is_index(b) && !is_index(a) => (a, b),
            _ if is_index(a) && !is_index(b) && !is_subtracted => (b, a),
            _ if !is_subtracted && self.is_word_of_argument(a) && !self.is_word_of_argument(b) => {
                (a, b)
            }
            _ => return None,
        };
        Some((
            pointer,
            Term {
                value,
                is_subtracted,
            },
        ))
    }

    /// Of two words that may each be a pointer, the one that is compared with a number is the index.
    pub(super) fn note_index(&mut self, inst: Inst) {
        let InstructionData::IntCompare {
            cond, args: [a, b], ..
        } = self.func.dfg.insts[inst]
        else {
            return;
        };
        for [tested, limit] in [[a, b], [b, a]] {
            let word = self.without_constant(tested);
            if self.origin(word) == Origin::Unknown
                && self.origin(limit) == Origin::Number
                && !is_equality(cond)
                && self
                    .signed(limit)
                    .is_none_or(|it| (1..=MOST_LIMIT).contains(&it))
            {
                self.indices.insert(word);
            }
        }
    }

    /// What `value` was before it was widened, and a constant was added.
    fn without_constant(&self, value: Value) -> Value {
        let sum = operands_of(self.func, self.narrowest(value), Opcode::Iadd)
            .filter(|it| self.signed(it[1]).is_some());
        self.narrowest(sum.map_or(value, |it| it[0]))
    }

    /// Whether it is loaded as a subprogram loads a packet's field from the context that it was given.
    fn is_word_of_argument(&self, value: Value) -> bool {
        let operand = |&value: &Value| match definition(self.func, value)? {
            InstructionData::Unary {
                opcode: Opcode::Uextend | Opcode::Ireduce,
                arg,
            } => Some(arg),
            _ => None,
        };
        let loaded = std::iter::successors(Some(value), operand)
            .take(3)
            .last()
            .unwrap_or(value);
        let Some(InstructionData::Load { opcode, arg, .. }) = definition(self.func, loaded) else {
            return false;
        };
        let base = match operands_of(self.func, arg, Opcode::Iadd) {
            Some([base, by]) if self.signed(by).is_some() => base,
            _ => arg,
        };
        access_type(opcode, self.ty(loaded)) == I32
            && self.origin(base) == Origin::Unknown
            && self.is_parameter(base)
    }

    pub fn may_be_in_packet(&self, pointer: Value) -> bool {
        match self.origin(pointer).object() {
            Some(object) => matches!(object, Pointer::Packet(_)),
            None => self.is_word_of_argument(self.address(pointer).root),
        }
    }

    pub fn address(&self, pointer: Value) -> Address {
        let mut address = Address {
            root: pointer,
            terms: SmallVec::new(),
            offset: 0,
            base: (pointer, 0),
        };
        for _ in 0..MOST_STEPS {
            let Some((from, term)) = self.as_moved(address.root) else {
                break;
            };
            match self
                .signed(term.value)
                .filter(|&it| i32::try_from(it).is_ok())
            {
                Some(by) => address.offset += if term.is_subtracted { -by } else { by },
                None => address.terms.push(term),
            }
            address.root = from;
            if address.terms.is_empty() {
                address.base = (from, address.offset);
            }
        }
        address.terms.sort_unstable();
        address
    }

    pub fn is_parameter(&self, value: Value) -> bool {
        matches!(self.func.dfg.value_def(value), ValueDef::Param(it, _) if it == self.graph.blocks[ENTRY])
    }

    /// Whether `pointer` is moved from one of the function's parameters, or a loop's that starts at one.
    pub fn is_from_parameter(&self, pointer: Value) -> bool {
        let root = self.address(pointer).root;
        let root = self
            .carried(root)
            .map_or(root, |it| self.address(it.start).root);
        let may_point = |value| self.ty(value) == I64 && self.is_parameter(value);
        may_point(root)
            || operands_of(self.func, root, Opcode::Iadd)
                .is_some_and(|it| it.into_iter().any(|it| may_point(self.address(it).root)))
    }

    /// Whether an access has a variable in its address or as its size.
    pub fn is_indexed(&self, reach: &Reach) -> bool {
        reach.extent.fixed().is_none()
            || (self.origin(reach.pointer).offset().is_none()
                && self.has_index(&self.address(reach.pointer)))
    }

    /// Whether an access goes through a pointer whose offset may depend on the path, as a loop's does.
    pub fn is_chosen(&self, reach: &Reach) -> bool {
        self.origin(reach.pointer).offset().is_none()
            && is_merge(self.func, self.address(reach.pointer).root)
    }

    /// Whether a variable is added. Of a sum of two unknown values, one is an index.
    pub fn has_index(&self, address: &Address) -> bool {
        !address.terms.is_empty()
            || definition(self.func, address.root).is_some_and(|it| it.opcode() == Opcode::Iadd)
    }

    /// Whether the verifier knows at `site` that no pointer made from `root` is null.
    pub fn is_seen_not_null(&self, root: Value, site: Site) -> bool {
        self.excludes_null(root, site, &mut Vec::new())
    }

    /// A choice that is among the `visited` is being shown not to be null, by induction.
    fn excludes_null(&self, root: Value, site: Site, visited: &mut Vec<Value>) -> bool {
        let is_sure = self.origin(root).object().is_some() && !self.origin(root).may_be_null();
        if is_sure || self.nullness(root, site) == Some(false) || visited.contains(&root) {
            return true;
        } else if visited.len() == MOST_MERGES || !is_merge(self.func, root) {
            return false;
        }
        visited.push(root);
        let mut choices = self.choices(root).peekable();
        choices.peek().is_some()
            && (choices.enumerate()).all(|(count, (choice, edge))| {
                count < MOST_MERGES && self.excludes_null(self.address(choice).root, edge, visited)
            })
    }
}
