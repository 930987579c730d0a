//! Strings: literals, printing and comparing.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use cranelift_codegen::ir::{InstBuilder, Value};

use super::format::{Wanted, conversions};
use super::place::NO_TRAP;
use super::{Body, Failure, Operands, Place, Shape};
use crate::{DataDescription, DataId, Helper, Module};

/// `bpf_trace_printk` takes this many in registers, and the helpers that take an array twelve.
const MOST_IN_REGISTERS: usize = 3;
const MOST_PRINTED: usize = 12;

impl Body<'_, '_> {
    /// A constant string, with a zero after it.
    pub fn string(&mut self, text: &str) -> Place {
        let bytes = [text.as_bytes(), &[0]].concat();
        let shape = Shape::Text(bytes.len() as u32);
        let data = self.constant(bytes);
        let address = self.or_fail(data).map(|data| self.value(data));
        let address = address.unwrap_or_else(|| self.value(0));
        self.place(address, shape)
    }

    fn constant(&mut self, bytes: Vec<u8>) -> Result<DataId, Failure> {
        if let Some(&known) = self.module.shared.strings.get(&bytes) {
            return Ok(known);
        }
        let (id, mut description) = (
            self.module.declare_anonymous_data(false, false)?,
            DataDescription::new(),
        );
        description.define(bytes.clone().into());
        self.module.define_data(id, &description)?;
        self.module.shared.strings.insert(bytes, id);
        Ok(id)
    }

    /// Prints to the kernel's trace buffer, as in `b.printk("%s has pid %d", (comm, pid))`.
    ///
    /// The format is checked against the arguments. More than three need Linux 5.16.
    pub fn printk(&mut self, format: &str, args: impl Operands) -> Value {
        let (text, args) = (self.string(format), self.printed(format, args));
        if args.len() > MOST_IN_REGISTERS {
            return self.with_array(args, |b, array| {
                b.helper(
                    Helper::TraceVprintk,
                    (text, text.size(), array, array.size()),
                )
            });
        }
        let first = [text.address(), self.value(text.size())];
        self.helper(Helper::TracePrintk, [&first[..], &args].concat())
    }

    /// Prints into `buffer`, as [`printk`](Self::printk) does. The result is the bytes that the whole
    /// text and its zero need. It needs Linux 5.13.
    pub fn snprintf(&mut self, buffer: Place, format: &str, args: impl Operands) -> Value {
        let (text, args) = (self.string(format), self.printed(format, args));
        if args.is_empty() {
            return self.helper(Helper::Snprintf, (buffer, buffer.size(), text, 0, 0));
        }
        self.with_array(args, |b, array| {
            b.helper(
                Helper::Snprintf,
                (buffer, buffer.size(), text, array, array.size()),
            )
        })
    }

    /// The arguments as words.
    fn printed(&mut self, format: &str, args: impl Operands) -> Vec<Value> {
        let args = args.values(self);
        let wanted = conversions(format).and_then(|wanted| {
            let is_no_address = |(&kind, &arg): (&Wanted, &Value)| {
                kind == Wanted::Address && self.type_of(arg) != I64
            };
            if wanted.len() != args.len() {
                Err(format!(
                    "it has {} conversions and {} arguments",
                    wanted.len(),
                    args.len()
                ))
            } else if wanted.len() > MOST_PRINTED {
                Err(format!("the kernel prints at most {MOST_PRINTED} values"))
            } else if let Some(index) = wanted.iter().zip(&args).position(is_no_address) {
                Err(format!(
                    "argument {index} must be an address, which is an i64"
                ))
            } else {
                Ok(wanted)
            }
        });
        let wanted =
            self.or_fail(wanted.map_err(|cause| format!("in the format {format:?}: {cause}")));
        (wanted.into_iter().flatten().zip(args))
            .map(|(kind, arg)| self.resize(arg, I64, kind == Wanted::Number { is_signed: true }))
            .collect()
    }

    fn with_array(
        &mut self,
        words: Vec<Value>,
        call: impl FnOnce(&mut Self, Place) -> Value,
    ) -> Value {
        self.scope(|b| {
            let array = b.unfilled(Shape::Bytes(8 * words.len() as u32));
            for (word, offset) in words.into_iter().zip((0..).step_by(8)) {
                b.ins().store(NO_TRAP, word, array.address(), offset);
            }
            call(b, array)
        })
    }

    /// Whether the string in `text` is `expected`. One that fills its place needs no zero after it.
    pub fn text_equals(&mut self, text: Place, expected: &str) -> Value {
        match expected.len() == text.size() as usize {
            true => self.starts_with(text, expected),
            false => self.starts_with(text, &format!("{expected}\0")),
        }
    }

    /// Whether the string in `text` begins with `prefix`.
    pub fn starts_with(&mut self, text: Place, prefix: &str) -> Value {
        if prefix.len() > text.size() as usize {
            return self.ins().iconst(I8, 0);
        }
        let (literal, size, config) = (
            self.value(prefix),
            self.value(prefix.len()),
            self.module.target_config(),
        );
        let order = self.call_memcmp(config, text.address(), literal, size);
        self.ins().icmp_imm_u(IntCC::Equal, order, 0)
    }

    /// Compares two strings as `strncmp` does, up to the size of the smaller place. The result is
    /// negative, zero or positive.
    pub fn compare_text(&mut self, left: Place, right: Place) -> Value {
        let order = self.variable(0);
        self.repeat(left.size().min(right.size()), |b, index| {
            let [left, right] = [left, right].map(|text| {
                let address = b.ins().iadd(text.address(), index);
                b.ins().uload8(I64, NO_TRAP, address, 0)
            });
            let difference = b.ins().isub(left, right);
            b.assign(order, difference);
            b.if_(difference, Self::break_);
            b.break_unless(left);
        });
        self.use_var(order)
    }
}
