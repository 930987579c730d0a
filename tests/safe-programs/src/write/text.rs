//! One function's CLIF, as text.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Value {
    number: u32,
    pub bits: u32,
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "v{}", self.number)
    }
}

#[derive(Clone, Copy)]
pub struct Block(u32);

impl Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "block{}", self.0)
    }
}

impl Block {
    /// The block as a jump's target.
    pub fn with(self, arguments: &[Value]) -> String {
        match arguments {
            [] => self.to_string(),
            _ => format!("{self}({})", list(arguments)),
        }
    }
}

pub fn list(items: impl IntoIterator<Item: Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}

#[derive(Default)]
pub struct Text {
    declarations: BTreeSet<String>,
    callees: Vec<String>,
    code: String,
    values: u32,
    blocks: u32,
}

impl Text {
    pub fn finish(self, head: &str) -> String {
        let callees = self.callees.iter().enumerate();
        let callees = callees.map(|(index, callee)| format!("fn{index} = {callee}"));
        let declarations = self.declarations.into_iter().chain(callees);
        let preamble: String = declarations.map(|line| format!("    {line}\n")).collect();
        format!("function {head} {{\n{preamble}{}}}\n", self.code)
    }

    pub fn declare(&mut self, declaration: &str) {
        self.declarations.insert(declaration.into());
    }

    pub fn block(&mut self) -> Block {
        self.blocks += 1;
        Block(self.blocks - 1)
    }

    /// Begins a block whose parameters have these widths.
    pub fn start(&mut self, block: Block, widths: &[u32]) -> Vec<Value> {
        let values = self.values(widths);
        let parameters = list(
            values
                .iter()
                .map(|value| format!("{value}: i{}", value.bits)),
        );
        self.code += &match widths {
            [] => format!("{block}:\n"),
            _ => format!("{block}({parameters}):\n"),
        };
        values
    }

    pub fn line(&mut self, instruction: impl Display) {
        self.code += &format!("    {instruction}\n");
    }

    pub fn value(&mut self, bits: u32, instruction: impl Display) -> Value {
        let value = self.values(&[bits])[0];
        self.line(format_args!("{value} = {instruction}"));
        value
    }

    pub fn constant(&mut self, bits: u32, number: i64) -> Value {
        self.value(bits, format_args!("iconst.i{bits} {number}"))
    }

    pub fn binary(&mut self, opcode: &str, a: Value, b: Value) -> Value {
        self.value(a.bits, format_args!("{opcode} {a}, {b}"))
    }

    pub fn with_constant(&mut self, opcode: &str, a: Value, number: i64) -> Value {
        let b = self.constant(a.bits, number);
        self.binary(opcode, a, b)
    }

    /// The result, and whether it has overflowed.
    pub fn with_overflow(&mut self, operation: &str, a: Value, b: Value) -> [Value; 2] {
        let results = self.values(&[a.bits, 8]);
        self.line(format_args!(
            "{} = {operation}_overflow {a}, {b}",
            list(&results)
        ));
        [results[0], results[1]]
    }

    /// Extends with `extension`, reduces, or does nothing.
    pub fn resize(&mut self, extension: &str, value: Value, bits: u32) -> Value {
        match bits.cmp(&value.bits) {
            std::cmp::Ordering::Less => self.value(bits, format_args!("ireduce.i{bits} {value}")),
            std::cmp::Ordering::Equal => value,
            _ => self.value(bits, format_args!("{extension}.i{bits} {value}")),
        }
    }

    pub fn load(&mut self, bits: u32, base: Value, offset: i64) -> Value {
        self.value(bits, format_args!("load.i{bits} notrap {base}{offset:+}"))
    }

    /// Calls `callee`, which is a name with its signature.
    pub fn call(&mut self, callee: &str, arguments: &[Value], results: &[u32]) -> Vec<Value> {
        let known = self.callees.iter().position(|known| known == callee);
        let index = known.unwrap_or_else(|| {
            self.callees.push(callee.into());
            self.callees.len() - 1
        });
        let results = self.values(results);
        let (left, right) = (list(&results), list(arguments));
        self.line(format_args!("{left} = call fn{index}({right})"));
        results
    }

    fn values(&mut self, widths: &[u32]) -> Vec<Value> {
        let numbers = self.values..;
        self.values += widths.len() as u32;
        let value = |(number, &bits)| Value { number, bits };
        numbers.zip(widths).map(value).collect()
    }
}
