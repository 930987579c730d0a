//! The language of probes.
//!
//! ```text
//! KIND:TARGET [if FIELD OP CONSTANT [and ...]] print FIELD [FIELD ...]
//! ```

use anyhow::{Context, Result, bail, ensure};
use cranelift_bpf::prelude::IntCC;

/// The bytes in a task's name, with its terminator.
pub const COMM_BYTES: usize = 16;

#[derive(Debug)]
pub struct Probe {
    pub text: String,
    /// The ELF section, from which libbpf learns where to attach.
    pub section: String,
    pub conditions: Vec<Condition>,
    /// Each with the word that it was written as.
    pub outputs: Vec<(String, Field)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Entry,
    Return,
    Tracepoint,
}

#[derive(Debug)]
pub enum Field {
    Comm,
    Number(Number),
}

#[derive(Debug)]
pub enum Number {
    Pid,
    Uid,
    Argument(u8),
    Result,
    /// `task->a->b.c`: the path from the current task on.
    Task(String),
}

#[derive(Debug)]
pub enum Condition {
    Comm { name: String, is_equal: bool },
    Number(Number, IntCC, i64),
}

impl Field {
    /// Its size in an event.
    pub fn bytes(&self) -> usize {
        match self {
            Field::Comm => COMM_BYTES,
            Field::Number(_) => 8,
        }
    }
}

impl Probe {
    pub fn parse(text: &str) -> Result<Self> {
        let words: Vec<&str> = text.split_whitespace().collect();
        let print = words.iter().position(|&word| word == "print");
        let (head, outputs) = words.split_at(print.context("a probe needs `print`")?);
        let (place, filter) = head.split_first().context("a probe needs a place")?;
        let (prefix, kind, target) = match place.split_once(':') {
            Some((prefix @ ("kprobe" | "uprobe"), target)) => (prefix, Kind::Entry, target),
            Some((prefix @ ("kretprobe" | "uretprobe"), target)) => (prefix, Kind::Return, target),
            Some(("tracepoint", target)) => ("raw_tp", Kind::Tracepoint, target),
            _ => bail!("`{place}` is no place, such as `kprobe:vfs_read`"),
        };
        let conditions = match filter {
            [] => Vec::new(),
            ["if", rest @ ..] => (rest.split(|&word| word == "and"))
                .map(|words| condition(words, kind))
                .collect::<Result<_>>()?,
            [other, ..] => bail!("expected `if` or `print`, not `{other}`"),
        };
        ensure!(outputs.len() > 1, "`print` needs a field");
        Ok(Self {
            text: text.to_owned(),
            section: format!("{prefix}/{target}"),
            conditions,
            outputs: (outputs[1..].iter())
                .map(|&word| Ok((word.to_owned(), field(word, kind)?)))
                .collect::<Result<_>>()?,
        })
    }
}

fn field(word: &str, kind: Kind) -> Result<Field> {
    let argument = word
        .strip_prefix("arg")
        .and_then(|index| index.parse().ok());
    Ok(Field::Number(
        match (word, argument, word.strip_prefix("task->")) {
            ("comm", ..) => return Ok(Field::Comm),
            ("pid", ..) => Number::Pid,
            ("uid", ..) => Number::Uid,
            ("result", ..) if kind == Kind::Return => Number::Result,
            (_, Some(index), _) if kind != Kind::Return => Number::Argument(index),
            (.., Some(path)) => Number::Task(path.into()),
            _ => bail!("`{word}` is no field of this probe"),
        },
    ))
}

fn condition(words: &[&str], kind: Kind) -> Result<Condition> {
    let &[left, operator, right] = words else {
        bail!("`{}` is no condition, such as `pid == 1`", words.join(" "));
    };
    let relation = match operator {
        "==" => IntCC::Equal,
        "!=" => IntCC::NotEqual,
        "<" => IntCC::SignedLessThan,
        "<=" => IntCC::SignedLessThanOrEqual,
        ">" => IntCC::SignedGreaterThan,
        ">=" => IntCC::SignedGreaterThanOrEqual,
        _ => bail!("unknown operator `{operator}`"),
    };
    Ok(match field(left, kind)? {
        Field::Number(number) => {
            let constant = (right.parse()).with_context(|| format!("`{right}` is no number"))?;
            Condition::Number(number, relation, constant)
        }
        Field::Comm => {
            ensure!(matches!(operator, "==" | "!="), "names have no order");
            ensure!(right.len() < COMM_BYTES, "no task has so long a name");
            Condition::Comm {
                name: right.to_owned(),
                is_equal: relation == IntCC::Equal,
            }
        }
    })
}
