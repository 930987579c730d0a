//! The words of operands. A constant or an address is made anew for each use.

use cranelift_bpf::codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_bpf::codegen::ir::{self, InstBuilder, types};
use cranelift_bpf::{DataId, Module as _};
use smallvec::smallvec;

use super::word::{Scalar, Word, Words, member_count, parts};
use super::{Symbol, Translator, undefined_value, wrong_type};
use crate::error::{Outcome, malformed, unsupported};
use crate::ir::{GlobalId, Op, TypeId, Value, ValueId, ValueKind};

/// Constants may refer to each other in a cycle, or share parts until they are huge.
const DEEPEST_CONSTANT: u32 = 32;
const MOST_CONSTANT_PARTS: u32 = 1024;

/// What a parameter or an instruction has become.
#[derive(Clone)]
pub(super) enum Binding {
    None,
    Words(Words),
    Slot(ir::StackSlot),
}

impl<'a> Translator<'a> {
    fn own_index(&self, id: ValueId) -> Option<usize> {
        (id.0 as usize).checked_sub(self.body.module.values.len())
    }

    pub(super) fn bind(&mut self, id: ValueId, binding: Binding) {
        if let Some(index) = self.own_index(id) {
            self.bindings[index] = binding;
        }
    }

    pub(super) fn define(&mut self, id: ValueId, words: Words) -> Outcome<()> {
        self.check(&words, self.body.value(id).ty)?;
        self.spend(words.len())?;
        self.bind(id, Binding::Words(words));
        Ok(())
    }

    pub(super) fn check(&self, words: &[Word], ty: TypeId) -> Outcome<()> {
        let expected = parts(self.types, ty)?.into_iter().map(|part| part.ty);
        let is_right = expected.eq(words.iter().map(|word| word.ty));
        is_right.then_some(()).ok_or_else(wrong_type)
    }

    /// The stack slot of an `alloca`.
    pub(super) fn slot(&self, id: ValueId) -> Option<ir::StackSlot> {
        match self.bindings[self.own_index(id)?] {
            Binding::Slot(slot) => Some(slot),
            _ => None,
        }
    }

    /// The instruction that gives a value.
    pub(super) fn definition(&self, id: ValueId) -> Option<&'a Op> {
        match self.body.value(id).kind {
            ValueKind::Inst(index) => Some(&self.body.insts[index as usize].op),
            _ => None,
        }
    }

    pub(super) fn words(&mut self, id: ValueId) -> Outcome<Words> {
        let words = self.find_or_make_words(id)?;
        self.spend(words.len())?;
        Ok(words)
    }

    fn find_or_make_words(&mut self, id: ValueId) -> Outcome<Words> {
        match self.own_index(id).map(|index| &self.bindings[index]) {
            Some(Binding::Words(words)) => return Ok(words.clone()),
            Some(&Binding::Slot(slot)) => {
                let address = self.builder.ins().stack_addr(types::I64, slot, 0);
                return Ok(smallvec![Word::pointer(address)]);
            }
            _ => {}
        }
        if self.constant_depth == 0 {
            self.constant_parts = 0;
        }
        self.constant_depth += 1;
        self.constant_parts += 1;
        if self.constant_depth > DEEPEST_CONSTANT || self.constant_parts > MOST_CONSTANT_PARTS {
            return Err(malformed("a constant that is too large or too deep"));
        }
        let value = self.body.value(id);
        let words = self.constant_words(value)?;
        self.constant_depth -= 1;
        self.check(&words, value.ty)?;
        Ok(words)
    }

    fn constant_words(&mut self, value: &Value) -> Outcome<Words> {
        let parts = parts(self.types, value.ty)?;
        let mut numbers = |numbers: &mut dyn Iterator<Item = u128>| {
            let pairs = parts.iter().zip(numbers);
            Ok(pairs.map(|(part, it)| self.constant(part.ty, it)).collect())
        };
        match &value.kind {
            ValueKind::Zero | ValueKind::Undefined => numbers(&mut std::iter::repeat(0)),
            &ValueKind::Number(bits) => numbers(&mut std::iter::once(bits)),
            ValueKind::Bytes(bytes) => numbers(&mut bytes.iter().map(|&byte| byte.into())),
            ValueKind::Numbers(all) => numbers(&mut all.iter().map(|&bits| bits.into())),
            ValueKind::Aggregate(members) => {
                if member_count(&self.types[value.ty]) != Some(members.len() as u64) {
                    return Err(wrong_type());
                }
                self.all_words(members)
            }
            &ValueKind::Global(global) => Ok(smallvec![Word::pointer(self.address_of(global)?)]),
            ValueKind::Expression(op) => self.expression(op, value.ty),
            ValueKind::Other(what) => Err(unsupported(what)),
            ValueKind::Assembly(_) => Err(wrong_type()),
            ValueKind::Param | ValueKind::Inst(_) => Err(undefined_value()),
        }
    }

    pub(super) fn all_words(&mut self, ids: &[ValueId]) -> Outcome<Words> {
        let mut words = Words::new();
        for &id in ids {
            words.extend(self.words(id)?);
        }
        Ok(words)
    }

    pub(super) fn word(&mut self, id: ValueId) -> Outcome<Word> {
        match self.words(id)?[..] {
            [word] => Ok(word),
            _ => Err(wrong_type()),
        }
    }

    pub(super) fn int(&mut self, id: ValueId) -> Outcome<Word> {
        let word = Some(self.word(id)?).filter(|word| word.is_int());
        word.ok_or_else(wrong_type)
    }

    /// Integers of one type.
    pub(super) fn ints<const N: usize>(&mut self, ids: [ValueId; N]) -> Outcome<[Word; N]> {
        let words = <[Word; N]>::try_from(&self.all_words(&ids)?[..]).ok();
        let are_alike = |all: &[Word; N]| all.iter().all(|it| it.is_int() && it.ty == all[0].ty);
        words.filter(are_alike).ok_or_else(wrong_type)
    }

    pub(super) fn float(&mut self, id: ValueId) -> Outcome<Word> {
        let word = Some(self.word(id)?).filter(|word| !word.is_int());
        word.ok_or_else(wrong_type)
    }

    pub(super) fn typed(&mut self, id: ValueId, ty: Scalar) -> Outcome<Word> {
        let word = Some(self.word(id)?).filter(|word| word.ty == ty);
        word.ok_or_else(wrong_type)
    }

    /// Two operands of one type.
    pub(super) fn pair(&mut self, x: ValueId, y: ValueId) -> Outcome<(Word, Word)> {
        let x = self.word(x)?;
        Ok((x, self.typed(y, x.ty)?))
    }

    pub(super) fn pointer(&mut self, id: ValueId) -> Outcome<ir::Value> {
        Ok(self.typed(id, Scalar::POINTER)?.value)
    }

    /// An operand that must be a constant.
    pub(super) fn number(&self, id: ValueId) -> Outcome<u128> {
        let number = self.body.value(id).as_number();
        number.ok_or_else(|| malformed("a variable where a constant must be"))
    }

    /// The scalar with the low bits of `bits`.
    pub(super) fn constant(&mut self, ty: Scalar, bits: u128) -> Word {
        let bits = bits & ty.mask();
        let (low, ins) = (bits as i64, self.builder.ins());
        let value = match ty.clif() {
            types::F32 => ins.f32const(Ieee32::with_bits(bits as u32)),
            types::F64 => ins.f64const(Ieee64::with_bits(bits as u64)),
            types::I128 if i128::from(low) == bits as i128 => {
                let low = ins.iconst(types::I64, low);
                self.builder.ins().sextend(types::I128, low)
            }
            types::I128 => {
                let low = ins.iconst(types::I64, low);
                let high = self.builder.ins().iconst(types::I64, (bits >> 64) as i64);
                self.builder.ins().iconcat(low, high)
            }
            ty => ins.iconst(ty, low),
        };
        Word::new(ty, value)
    }

    fn address_of(&mut self, global: GlobalId) -> Outcome<ir::Value> {
        match self.environment.symbol(global)? {
            Symbol::Function(id) => {
                let function = self.function_ref(id);
                Ok(self.builder.ins().func_addr(types::I64, function))
            }
            Symbol::Data(id) => Ok(self.symbol_value(id)),
            Symbol::CoreValue(_) => Err(unsupported("the address of a CO-RE value")),
        }
    }

    pub(super) fn symbol_value(&mut self, id: DataId) -> ir::Value {
        let declare = || (self.environment.module()).declare_data_in_func(id, self.builder.func);
        let symbol = *self.symbols.entry(id).or_insert_with(declare);
        self.builder.ins().symbol_value(types::I64, symbol)
    }
}
