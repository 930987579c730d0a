//! LLVM's intrinsics. They are builtins here, since the code generator has intrinsics of its own.

use cranelift_bpf::Intrinsic;
use cranelift_bpf::asm::NarrowSize;
use cranelift_bpf::codegen::ir::condcodes::IntCC;
use cranelift_bpf::codegen::ir::{Opcode, types};
use smallvec::smallvec;

use super::call::Import;
use super::float::FloatOp;
use super::integer::condition;
use super::word::{Scalar, Word, Words};
use super::{Translator, wrong_type};
use crate::error::Outcome;
use crate::ir::{Access, BinaryOp, Call, Ordering, TypeId, ValueId, ValueKind};

/// A `bool` in a variant says that the operands are signed, unless its comment says otherwise.
#[derive(Clone, Copy)]
pub(super) enum Builtin {
    /// It does nothing, and any result is 0.
    Hint,
    /// It gives the argument with this index.
    Identity(usize),
    IsConstant,
    ObjectSize,
    Trap,
    EndLifetime,
    /// With the code generator's intrinsic for each alignment.
    Bulk(fn(u8) -> Intrinsic),
    LoadPacket(NarrowSize),
    Compare,
    ElementLoad,
    ElementStore,
    Mask,
    Unary(Opcode),
    Extreme(Opcode),
    Overflow(Opcode),
    Saturating(BinaryOp, bool),
    /// With the condition for a result of -1.
    ThreeWay(IntCC),
    /// To the left, or to the right.
    FunnelShift(bool),
    Float(FloatOp),
    FloatToInt(bool),
    FloatClass,
}

impl Builtin {
    pub(super) fn named(name: &str) -> Option<Self> {
        use Builtin::*;
        Some(match without_types(name).strip_prefix("llvm.")? {
            "assume"
            | "sideeffect"
            | "donothing"
            | "prefetch"
            | "fake.use"
            | "pseudoprobe"
            | "dbg.declare"
            | "dbg.value"
            | "dbg.label"
            | "dbg.assign"
            | "dbg.addr"
            | "lifetime.start"
            | "invariant.start"
            | "invariant.end"
            | "stacksave"
            | "stackrestore"
            | "var.annotation"
            | "codeview.annotation"
            | "experimental.noalias.scope.decl" => Hint,
            "expect"
            | "expect.with.probability"
            | "annotation"
            | "ptr.annotation"
            | "ssa.copy"
            | "launder.invariant.group"
            | "strip.invariant.group"
            | "preserve.static.offset"
            | "arithmetic.fence" => Identity(0),
            // These two only hide a value from LLVM's optimiser, and llc too removes them.
            "bpf.passthrough" => Identity(1),
            "bpf.compare" => Compare,
            "bpf.load.byte" => LoadPacket(NarrowSize::B),
            "bpf.load.half" => LoadPacket(NarrowSize::H),
            "bpf.load.word" => LoadPacket(NarrowSize::W),
            "bpf.getelementptr.and.load" => ElementLoad,
            "bpf.getelementptr.and.store" => ElementStore,
            "is.constant" => IsConstant,
            "objectsize" => ObjectSize,
            "trap" | "debugtrap" | "ubsantrap" => Trap,
            "lifetime.end" => EndLifetime,
            "memcpy" | "memcpy.inline" => Bulk(Intrinsic::AlignedCopy),
            "memmove" => Bulk(Intrinsic::AlignedMove),
            "memset" | "memset.inline" => Bulk(Intrinsic::AlignedFill),
            "ptrmask" => Mask,
            "abs" => Unary(Opcode::Iabs),
            "bswap" => Unary(Opcode::Bswap),
            "bitreverse" => Unary(Opcode::Bitrev),
            "ctpop" => Unary(Opcode::Popcnt),
            "ctlz" => Unary(Opcode::Clz),
            "cttz" => Unary(Opcode::Ctz),
            "umin" => Extreme(Opcode::Umin),
            "umax" => Extreme(Opcode::Umax),
            "smin" => Extreme(Opcode::Smin),
            "smax" => Extreme(Opcode::Smax),
            "uadd.with.overflow" => Overflow(Opcode::UaddOverflow),
            "sadd.with.overflow" => Overflow(Opcode::SaddOverflow),
            "usub.with.overflow" => Overflow(Opcode::UsubOverflow),
            "ssub.with.overflow" => Overflow(Opcode::SsubOverflow),
            "umul.with.overflow" => Overflow(Opcode::UmulOverflow),
            "smul.with.overflow" => Overflow(Opcode::SmulOverflow),
            "uadd.sat" => Saturating(BinaryOp::Add, false),
            "sadd.sat" => Saturating(BinaryOp::Add, true),
            "usub.sat" => Saturating(BinaryOp::Sub, false),
            "ssub.sat" => Saturating(BinaryOp::Sub, true),
            "ushl.sat" => Saturating(BinaryOp::Shl, false),
            "sshl.sat" => Saturating(BinaryOp::Shl, true),
            "ucmp" => ThreeWay(IntCC::UnsignedLessThan),
            "scmp" => ThreeWay(IntCC::SignedLessThan),
            "fshl" => FunnelShift(true),
            "fshr" => FunnelShift(false),
            "sqrt" => Float(FloatOp::Unary(Opcode::Sqrt)),
            "fabs" => Float(FloatOp::Unary(Opcode::Fabs)),
            "floor" => Float(FloatOp::Unary(Opcode::Floor)),
            "ceil" => Float(FloatOp::Unary(Opcode::Ceil)),
            "trunc" => Float(FloatOp::Unary(Opcode::Trunc)),
            "rint" | "nearbyint" | "roundeven" => Float(FloatOp::Unary(Opcode::Nearest)),
            "round" => Float(FloatOp::Round),
            "copysign" => Float(FloatOp::Binary(Opcode::Fcopysign)),
            "minimum" => Float(FloatOp::Binary(Opcode::Fmin)),
            "maximum" => Float(FloatOp::Binary(Opcode::Fmax)),
            "minnum" | "minimumnum" => Float(FloatOp::PreferNumber(Opcode::Fmin)),
            "maxnum" | "maximumnum" => Float(FloatOp::PreferNumber(Opcode::Fmax)),
            "fma" => Float(FloatOp::Fused),
            "fmuladd" => Float(FloatOp::MultiplyAdd),
            "fptoui.sat" => FloatToInt(false),
            "fptosi.sat" => FloatToInt(true),
            "is.fpclass" => FloatClass,
            _ => return None,
        })
    }

    /// Whether a call can go if its result is not used.
    pub(super) fn is_pure(self) -> bool {
        use Builtin::*;
        !matches!(
            self,
            Trap | EndLifetime | Bulk(_) | LoadPacket(_) | ElementLoad | ElementStore
        )
    }
}

/// Cuts off the types, such as `.p0.i64`, that tell the forms of an intrinsic apart.
fn without_types(name: &str) -> &str {
    let is_type = |rest: &str| match rest.as_bytes() {
        [b'i' | b'f' | b'p' | b'v' | b'a', next, ..] if next.is_ascii_digit() => true,
        _ => ["s_", "sl_", "bf16"].iter().any(|it| rest.starts_with(it)),
    };
    let mut dots = name.match_indices('.').map(|(at, _)| at);
    &name[..dots
        .find(|at| is_type(&name[at + 1..]))
        .unwrap_or(name.len())]
}

impl Translator<'_> {
    /// `ty` is the type of the result.
    pub(super) fn builtin(&mut self, builtin: Builtin, call: &Call, ty: TypeId) -> Outcome<Words> {
        let attributes = self.body.module.attributes(call.attributes);
        match (builtin, &call.args[..]) {
            (Builtin::Identity(index), args) if index < args.len() => self.words(args[index]),
            (Builtin::EndLifetime, &[.., pointer]) => {
                if let Some(slot) = self.slot(pointer) {
                    self.discard(slot);
                }
                Ok(Words::new())
            }
            (Builtin::Bulk(with_alignment), &[to, source, size, _is_volatile]) => {
                let is_fill = matches!(with_alignment(1), Intrinsic::AlignedFill(_));
                let (pointers, source_type) = match is_fill {
                    true => (0..1, Scalar::Int(8)),
                    false => (0..2, Scalar::POINTER),
                };
                let alignments = pointers.map(|index| attributes.param(index).alignment.max(1));
                let intrinsic = with_alignment(alignments.fold(8, u64::min) as u8);
                let (to, from) = (self.accessed(to)?, self.typed(source, source_type)?);
                let source = self.reaching(from.value, source);
                let size = self.int(size)?;
                let args = [to, source, self.extended(size, types::I64, false)];
                self.call_as_is(Import::Intrinsic(intrinsic), &args, &[]);
                Ok(Words::new())
            }
            (Builtin::ElementLoad, args) => {
                let (address, access) = self.element_access(call, args)?;
                self.load(address.value, ty, access)
            }
            (Builtin::ElementStore, &[value, ref args @ ..]) => {
                let (words, (address, access)) =
                    (self.words(value)?, self.element_access(call, args)?);
                self.store(address.value, &words, self.body.value(value).ty, access)?;
                Ok(Words::new())
            }
            (Builtin::Overflow(opcode), &[x, y]) => {
                let [x, y] = self.ints([x, y])?;
                Ok(self.with_overflow(opcode, x, y).into())
            }
            (_, args) => {
                let ty = Scalar::of(&self.types[ty])?;
                Ok(smallvec![self.scalar_builtin(builtin, args, ty)?])
            }
        }
    }

    fn scalar_builtin(&mut self, builtin: Builtin, args: &[ValueId], ty: Scalar) -> Outcome<Word> {
        let gives_int = matches!(ty, Scalar::Int(_));
        Ok(match (builtin, args) {
            (Builtin::Hint, _) => self.constant(ty, 0),
            (Builtin::IsConstant, &[x]) => {
                let kind = &self.body.value(x).kind;
                self.constant(
                    ty,
                    matches!(kind, ValueKind::Zero | ValueKind::Number(_)).into(),
                )
            }
            // An unknown size is 0 if the least is asked for, and otherwise all ones.
            (Builtin::ObjectSize, &[_, least, ..]) => {
                self.constant(ty, self.number(least)?.wrapping_sub(1))
            }
            (Builtin::LoadPacket(size), &[buffer, offset]) => {
                let args = self.ints([buffer, offset])?.map(|word| word.value);
                Word::pointer(self.call_for_value(Intrinsic::LoadPacket(size), &args, types::I64))
            }
            (Builtin::Compare, &[predicate, x, y]) => {
                let [x, y] = self.ints([x, y])?;
                self.compare(condition(self.number(predicate)? as u64)?, x, y)
            }
            (Builtin::Mask, &[pointer, mask]) => {
                let [pointer, mask] = self.ints([pointer, mask])?;
                self.integer_binary(BinaryOp::And, pointer, mask)
            }
            (Builtin::Unary(opcode), &[x, ..]) => {
                let x = self.int(x)?;
                self.integer_unary(opcode, x)?
            }
            (Builtin::Extreme(opcode), &[x, y]) => {
                let [x, y] = self.ints([x, y])?;
                self.extreme(opcode, x, y)
            }
            (Builtin::Saturating(op, is_signed), &[x, y]) => {
                let [x, y] = self.ints([x, y])?;
                self.saturating(op, is_signed, x, y)
            }
            (Builtin::ThreeWay(less), &[x, y]) if gives_int => {
                let [x, y] = self.ints([x, y])?;
                self.three_way(less, x, y, ty)
            }
            (Builtin::FunnelShift(is_left), &[high, low, count]) => {
                let words = self.ints([high, low, count])?;
                self.funnel_shift(is_left, words, self.body.value(count).as_number())
            }
            (Builtin::Float(op), args) => {
                let args = self.all_words(args)?;
                self.float_intrinsic(op, &args)?
            }
            (Builtin::FloatToInt(is_signed), &[x]) if gives_int => {
                let x = self.float(x)?;
                self.float_to_int_saturating(x, ty, is_signed)
            }
            (Builtin::FloatClass, &[x, classes]) => {
                let x = self.float(x)?;
                self.is_in_classes(x, self.number(classes)?)
            }
            _ => return Err(wrong_type()),
        })
    }

    /// The address and the manner of an access that `preserve_static_offset` has kept in one piece.
    /// `args` are the call's, from the pointer on.
    fn element_access(&mut self, call: &Call, args: &[ValueId]) -> Outcome<(Word, Access)> {
        let attributes = self.body.module.attributes(call.attributes);
        let ty = attributes.param(call.args.len() - args.len()).element_type;
        let (
            Some(ty),
            &[
                base,
                volatile,
                ordering,
                _scope,
                shift,
                _inbounds,
                ref indices @ ..,
            ],
        ) = (ty, args)
        else {
            return Err(wrong_type());
        };
        let access = Access {
            alignment: 1 << self.number(shift)?.min(32),
            is_volatile: self.number(volatile)? != 0,
            // These are LLVM's own numbers, which leave out 3, and not those of bitcode.
            ordering: Ordering::from_number(match self.number(ordering)? as u64 {
                number @ ..=2 => number,
                number => number - 1,
            })?,
        };
        let address = self.element_address(ty, base, indices)?;
        Ok((Word::pointer(self.reaching(address, base)), access))
    }
}
