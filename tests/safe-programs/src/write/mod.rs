//! Writes a plan as a `.clif` file, keeping track of what the program has checked.
//!
//! Each thing that is read goes into a running sum, which the program returns.

mod access;
mod address;
mod bounds;
mod check;
mod control;
mod course;
mod limits;
mod loops;
mod source;
pub mod text;
mod tricks;
mod truth;

use crate::dice::Dice;
use crate::plan::{Checks, Form, Plan, ProgramKind, Statement, Style};
use text::{Text, Value};

/// The name of the entry point.
pub const PROGRAM: &str = "safe";
/// The name of an array with one value, which programs read and write.
pub const TABLE: &str = "table";
/// What a program returns after a trap.
pub const TRAPPED: u32 = 0x7ead_7ead;
pub const TABLE_BYTES: i64 = 1024;
/// The words in a raw tracepoint's context.
pub const CONTEXT_WORDS: i64 = 6;
const LETTERS: &str = "abcdefghijklmnopqrstuvwxyz0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ+/";
const WIDTHS: [u32; 4] = [64, 32, 16, 8];

/// Whole numbers from `low` to `high`. A value that has such a range holds one of them, read as
/// signed if `low` is negative.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Range {
    low: i64,
    high: i64,
}

/// What the program has made sure of.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fact {
    Unknown,
    Bounded(Range),
    Context,
    /// The table's value, or null.
    Nullable,
    /// The table's value.
    Table,
    /// A place in the table that this many bytes follow.
    Element(i64),
    /// A place in the packet that this many bytes are known to follow.
    Packet(i64),
    PacketEnd,
}

#[derive(Clone, Copy)]
struct Item {
    identity: u64,
    value: Value,
    fact: Fact,
}

/// Writes one function.
struct Writer<'a> {
    plan: &'a Plan,
    subprograms: &'a mut Vec<String>,
    is_entry_point: bool,
    text: Text,
    /// The values that dominate the current place.
    scope: Vec<Item>,
    sum: Value,
    dice: Dice,
}

pub fn write(plan: &Plan) -> String {
    let mut subprograms = Vec::new();
    let mut text = Text::default();
    let entry = text.block();
    let context = text.start(entry, &[64])[0];
    let mut writer = Writer {
        plan,
        subprograms: &mut subprograms,
        is_entry_point: true,
        sum: text.constant(64, 0),
        text,
        scope: Vec::new(),
        dice: Dice::new(0, u128::MAX),
    };
    writer.remember(context, Fact::Context);
    writer.find_table();
    writer.statements(&plan.body);
    writer.exit();
    let main = writer.text.finish(&format!("%{PROGRAM}(i64) -> i32"));
    let parts = subprograms.len();
    subprograms.push(main);
    let code = match (subprograms.join("\n"), plan.style) {
        (code, Style::Plain(seed)) => plain(&code, seed),
        (code, _) => code,
    };

    let section = match plan.kind {
        ProgramKind::Xdp => "xdp",
        ProgramKind::RawTracepoint => "raw_tp",
    };
    let mut header = format!(
        ";;! license = \"GPL\"\n;;! programs.{PROGRAM} = {{ section = \"{section}\", trap_value = {TRAPPED} }}\n\
         ;;! maps.{TABLE} = {{ type = \"array\", key_size = 4, value_size = {TABLE_BYTES}, \
         max_entries = 1 }}\n"
    );
    if code.contains("%letters") {
        header += &format!(";;! data.letters = {{ kind = \"const\", text = \"{LETTERS}\" }}\n");
    }
    if plan.checks == Checks::Deleted {
        header += ";;! guards = true\n";
    }
    if plan.style == Style::Calls {
        header += &never_inlined(parts);
    }
    format!("{header}\n{code}")
}

/// The lines of a header that keep the calls of `%part0` and those after it.
pub fn never_inlined(parts: usize) -> String {
    let line = |number| format!(";;! functions.part{number} = {{ inline = false }}\n");
    (0..parts).map(line).collect()
}

fn plain(code: &str, seed: u64) -> String {
    let (mut plain, mut text) = (fuzz::Plain::new(seed), String::new());
    for mut func in cranelift_reader::parse_functions(code).expect("the writer's CLIF is valid") {
        plain.rewrite(&mut func);
        text += &format!("{func}\n");
    }
    text + &plain.runtime()
}

impl Writer<'_> {
    fn statements(&mut self, statements: &[Statement]) {
        for statement in statements {
            let dice = Dice::new(statement.seed, statement.plain);
            let outer = std::mem::replace(&mut self.dice, dice);
            match statement.form {
                Form::Check => self.check(statement),
                Form::Clamp => self.clamp(statement),
                Form::Loop => self.counted_loop(statement),
                Form::Branch => self.branch(statement),
                Form::Call => self.subprogram(statement),
                Form::Pressure => self.pressure(statement),
                Form::Helper => self.call_helper(),
                Form::Copy => self.copy_scope(),
                Form::Use => self.use_anything(),
            }
            self.dice = outer;
        }
    }

    /// Whether no value in scope has come from another function.
    fn is_before_any_call(&self) -> bool {
        self.is_entry_point && self.subprograms.is_empty()
    }

    fn remember(&mut self, value: Value, fact: Fact) -> Item {
        self.dice.word();
        let identity = self.dice.identity();
        let item = Item {
            identity,
            value,
            fact,
        };
        self.scope.push(item);
        item
    }

    /// Records what a check has shown of a value.
    fn learn(&mut self, item: Item, fact: Fact) -> Item {
        let item = Item { fact, ..item };
        let others = |known: &Item| known.value != item.value;
        self.scope.retain(others);
        self.scope.push(item);
        item
    }

    fn find(&mut self, wanted: impl Fn(&Item) -> bool) -> Option<Item> {
        let items = self.scope.iter().filter(|item| wanted(item));
        (self.dice).pick_stably(items.map(|&item| (item.identity, item)))
    }

    /// Sometimes, something that is already in scope.
    fn reuse(&mut self, wanted: impl Fn(&Item) -> bool) -> Option<Item> {
        let found = self.find(wanted);
        self.dice.one_in(3).then_some(found)?
    }

    /// The context or the table, which are always in scope.
    fn given(&mut self, fact: Fact) -> Value {
        let item = self.find(|item| item.fact == fact);
        item.expect("every function has it").value
    }

    /// Makes the program's result depend on `value`.
    fn observe(&mut self, value: Value) {
        let wide = self.text.resize("uextend", value, 64);
        let opcode = self.dice.pick(&["iadd", "bxor"]);
        self.sum = self.text.binary(opcode, self.sum, wide);
    }

    fn exit(&mut self) {
        let result = self.text.resize("uextend", self.sum, 32);
        self.text.line(format_args!("return {result}"));
    }
}
