//! One statement of LLVM's assembly language for BPF.

use cranelift_bpf::Endianness;
use cranelift_bpf::codegen::ir::condcodes::IntCC;

use crate::ir::BinaryOp;

/// r0 to r9. The frame pointer would mean nothing, since the frame is not yet laid out.
pub(super) const HARDWARE_REGISTERS: usize = 10;

/// In both tables, a symbol precedes those that it starts with.
const OPERATORS: [(&str, BinaryOp); 13] = [
    ("+=", BinaryOp::Add),
    ("-=", BinaryOp::Sub),
    ("*=", BinaryOp::Mul),
    ("/=", BinaryOp::Udiv),
    ("%=", BinaryOp::Urem),
    ("s/=", BinaryOp::Sdiv),
    ("s%=", BinaryOp::Srem),
    ("<<=", BinaryOp::Shl),
    (">>=", BinaryOp::Lshr),
    ("s>>=", BinaryOp::Ashr),
    ("&=", BinaryOp::And),
    ("|=", BinaryOp::Or),
    ("^=", BinaryOp::Xor),
];
const TESTS: [(&str, Test); 13] = [
    ("==", Test::Compare(IntCC::Equal)),
    ("!=", Test::Compare(IntCC::NotEqual)),
    (">=", Test::Compare(IntCC::UnsignedGreaterThanOrEqual)),
    (">", Test::Compare(IntCC::UnsignedGreaterThan)),
    ("<=", Test::Compare(IntCC::UnsignedLessThanOrEqual)),
    ("<", Test::Compare(IntCC::UnsignedLessThan)),
    ("s==", Test::Compare(IntCC::Equal)),
    ("s!=", Test::Compare(IntCC::NotEqual)),
    ("s>=", Test::Compare(IntCC::SignedGreaterThanOrEqual)),
    ("s>", Test::Compare(IntCC::SignedGreaterThan)),
    ("s<=", Test::Compare(IntCC::SignedLessThanOrEqual)),
    ("s<", Test::Compare(IntCC::SignedLessThan)),
    ("&", Test::SharesBits),
];
const SWAPS: [(&str, Option<Endianness>); 3] = [
    ("be", Some(Endianness::Big)),
    ("le", Some(Endianness::Little)),
    ("bswap", None),
];
const WIDTHS: [(&str, u32); 4] = [("8", 8), ("16", 16), ("32", 32), ("64", 64)];

/// A whole register, or its low 32 bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Register {
    pub(super) index: usize,
    pub(super) bits: u32,
}

impl Register {
    pub(super) fn hardware(name: &str) -> Option<Self> {
        let mut rest = Rest(name);
        let register = rest.register()?;
        (rest.0.is_empty() && register.index < HARDWARE_REGISTERS).then_some(register)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Register(Register),
    Immediate(i64),
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) base: Register,
    pub(super) offset: i16,
    pub(super) bits: u32,
    pub(super) is_signed: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Test {
    Compare(IntCC),
    SharesBits,
}

/// What is assigned to a register.
#[derive(Clone, Copy)]
pub(super) enum Expression<'t> {
    Move(Source),
    /// The register itself is the first operand.
    Binary(BinaryOp, Source),
    Negate(Register),
    /// From so many low bits.
    SignExtend(Register, u32),
    /// So many low bits, to a byte order or else reversed.
    Swap(Register, u32, Option<Endianness>),
    Load(Place),
    Symbol(&'t str),
}

#[derive(Clone, Copy)]
pub(super) enum Target<'t> {
    /// In slots, from the next statement.
    Offset(i64),
    Name(&'t str),
    /// One of an `asm goto`, from 1.
    Label(usize),
}

#[derive(Clone, Copy)]
pub(super) enum Condition {
    Always,
    /// `may_goto`
    OutOfBudget,
    Holds(Test, Register, Source),
}

#[derive(Clone, Copy)]
pub(super) enum Statement<'t> {
    Assign(Register, Expression<'t>),
    Store(Place, Source),
    /// `lock`
    Atomic(BinaryOp, Place, Register),
    Jump(Condition, Target<'t>),
    CallHelper(i64),
    CallFunction(&'t str),
    Exit,
}

impl<'t> Statement<'t> {
    /// The statement, and the slots that it would take.
    pub(super) fn parse(text: &'t str) -> Option<(Self, i64)> {
        let before_suffix = text
            .strip_suffix("ll")
            .filter(|it| it.ends_with([' ', '\t']));
        let is_wide = before_suffix.is_some() && text.contains('=') && !text.starts_with("if");
        let mut rest = Rest(before_suffix.filter(|_| is_wide).unwrap_or(text));
        let statement = match is_wide {
            true => rest.wide_move()?,
            false => rest.statement()?,
        };
        (rest.0.trim().is_empty()).then_some((statement, 1 + i64::from(is_wide)))
    }
}

pub(super) fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '.')
}

/// What is left of a statement.
#[derive(Clone, Copy)]
struct Rest<'t>(&'t str);

impl<'t> Rest<'t> {
    fn statement(&mut self) -> Option<Statement<'t>> {
        Some(if self.has("if") {
            let (x, test) = (self.register()?, self.one_of(&TESTS)?);
            let condition = Condition::Holds(test, x, self.source()?);
            self.expect("goto")?;
            Statement::Jump(condition, self.target()?)
        } else if self.has("gotol ") || self.has("goto") {
            Statement::Jump(Condition::Always, self.target()?)
        } else if self.has("may_goto") {
            Statement::Jump(Condition::OutOfBudget, self.target()?)
        } else if self.has("call") {
            match self.attempt(Self::number) {
                Some(number) => Statement::CallHelper(number),
                None => Statement::CallFunction(self.name()?),
            }
        } else if self.has("exit") {
            Statement::Exit
        } else if self.has("lock") {
            let place = self.place()?;
            Statement::Atomic(self.one_of(&OPERATORS)?, place, self.register()?)
        } else if let Some(place) = self.attempt(Self::place) {
            self.expect("=")?;
            Statement::Store(place, self.source()?)
        } else {
            Statement::Assign(self.register()?, self.expression()?)
        })
    }

    fn wide_move(&mut self) -> Option<Statement<'t>> {
        let register = self.register()?;
        self.expect("=")?;
        let source = (self.attempt(Self::register).map(Source::Register))
            .or_else(|| self.attempt(Self::number).map(Source::Immediate));
        let expression = match source {
            Some(source) => Expression::Move(source),
            None => Expression::Symbol(self.name()?),
        };
        Some(Statement::Assign(register, expression))
    }

    fn expression(&mut self) -> Option<Expression<'t>> {
        if let Some(op) = self.one_of(&OPERATORS) {
            return Some(Expression::Binary(op, self.source()?));
        }
        self.expect("=")?;
        Some(if let Some(source) = self.attempt(Self::source) {
            Expression::Move(source)
        } else if self.has("-") {
            Expression::Negate(self.register()?)
        } else if self.has("(s") {
            let bits = self.one_of(&WIDTHS[..3])?;
            self.expect(")")?;
            Expression::SignExtend(self.register()?, bits)
        } else if let Some(order) = self.one_of(&SWAPS) {
            let bits = self.one_of(&WIDTHS[1..])?;
            Expression::Swap(self.register()?, bits, order)
        } else {
            Expression::Load(self.place()?)
        })
    }

    /// As in `*(u32 *)(r1 + 4)`.
    fn place(&mut self) -> Option<Place> {
        ["*", "("].into_iter().try_for_each(|it| self.expect(it))?;
        let is_signed = self.one_of(&[("u", false), ("s", true)])?;
        let bits = self.one_of(&WIDTHS)?;
        ["*", ")", "("]
            .into_iter()
            .try_for_each(|it| self.expect(it))?;
        let base = self.register().filter(|base| base.bits == 64)?;
        let offset = self.attempt(Self::number).unwrap_or(0).try_into().ok()?;
        self.expect(")")?;
        Some(Place {
            base,
            offset,
            bits,
            is_signed,
        })
    }

    fn target(&mut self) -> Option<Target<'t>> {
        if self.has("$") {
            return Some(Target::Label(self.name()?.parse().ok()?));
        }
        let offset = self.attempt(Self::number).map(Target::Offset);
        offset.or_else(|| self.name().map(Target::Name))
    }

    /// An immediate has 32 bits, and is extended by its sign however it is written.
    fn source(&mut self) -> Option<Source> {
        if let Some(register) = self.attempt(Self::register) {
            return Some(Source::Register(register));
        }
        let number = self.number()?;
        let fits = i32::try_from(number).is_ok() || u32::try_from(number).is_ok();
        fits.then_some(Source::Immediate((number as i32).into()))
    }

    fn register(&mut self) -> Option<Register> {
        let bits = self.one_of(&[("r", 64), ("w", 32)])?;
        let is_operand = self.has("$");
        let index = self.take_while(|it| it.is_ascii_digit()).parse().ok()?;
        (is_operand || index < HARDWARE_REGISTERS).then_some(Register { index, bits })
    }

    /// A sum of numbers, each with any signs before it.
    fn number(&mut self) -> Option<i64> {
        let mut sum = 0i64;
        loop {
            let mut sign = 1i64;
            while let Some(next) = self.one_of(&[("+", 1), ("-", -1)]) {
                sign *= next;
            }
            let term = match self.name()?.to_ascii_lowercase() {
                digits if digits.starts_with("0x") => u64::from_str_radix(&digits[2..], 16),
                digits if digits.starts_with("0b") => u64::from_str_radix(&digits[2..], 2),
                digits if digits.starts_with('0') => u64::from_str_radix(&digits, 8),
                digits => digits.parse(),
            };
            sum = sum.wrapping_add(sign.wrapping_mul(term.ok()? as i64));
            if !self.0.trim_start().starts_with(['+', '-']) {
                return Some(sum);
            }
        }
    }

    fn name(&mut self) -> Option<&'t str> {
        self.0 = self.0.trim_start();
        Some(self.take_while(is_in_name)).filter(|name| !name.is_empty())
    }

    fn take_while(&mut self, belongs: fn(char) -> bool) -> &'t str {
        let taken;
        (taken, self.0) = (self.0).split_at(self.0.find(|it| !belongs(it)).unwrap_or(self.0.len()));
        taken
    }

    /// Takes nothing if `parse` fails.
    fn attempt<T>(&mut self, parse: fn(&mut Self) -> Option<T>) -> Option<T> {
        let mut rest = *self;
        parse(&mut rest).inspect(|_| *self = rest)
    }

    fn one_of<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        let found = choices.iter().find(|(symbol, _)| self.has(symbol));
        found.map(|&(_, meaning)| meaning)
    }

    fn expect(&mut self, symbol: &str) -> Option<()> {
        self.0 = self.0.trim_start().strip_prefix(symbol)?;
        Some(())
    }

    /// Takes `symbol` if it comes next.
    fn has(&mut self, symbol: &str) -> bool {
        self.expect(symbol).is_some()
    }
}
