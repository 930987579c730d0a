//! Runs a compiled case in the interpreter, and compares what it leaves with what it must.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::mpsc::{self, Sender};

use cranelift_bpf::asm::Size;
use cranelift_bpf::interpreter::{Cause, Memory};
use cranelift_bpf::{CompiledModule, DataKind, Endianness, Error, Instance};

use super::case::{Case, Host, Provider, Symbol, Variant, function_name, helper_number};
use super::oracle::{State, answer};
use super::tree::mask;
use crate::Failure;

const STEP_LIMIT: u64 = 2_000_000;
/// What an extern leaves above its result.
const GARBAGE: u64 = 0xa5c3_9617_5bd1_e996;

pub fn run(
    case: &Case,
    variant: Variant,
    module: &CompiledModule,
    states: &[State],
) -> Result<(), Failure> {
    let mut instance = module.interpreter().map_err(Failure::of_run)?;
    let settings = instance.machine().settings_mut();
    (settings.check_alignment, settings.step_limit) = (true, STEP_LIMIT);
    let (symbols, (recorder, records)) = (case.in_use().1, mpsc::channel());
    for &symbol in &symbols {
        provide(&mut instance, case, variant, symbol, &recorder).map_err(Failure::of_run)?;
    }
    for (number, (run, state)) in case.runs.iter().zip(states).enumerate() {
        let result = instance.run(&function_name(run.function), &run.args);
        let result =
            result.map_err(Failure::of_run)? & mask(case.functions[run.function].results[0]);
        let differs = |what, name: &str, found: &dyn Debug, expected: &dyn Debug| {
            let message = format!("run {number}: {name} is {found:x?}, not {expected:x?}");
            Err(Failure::new(what, "", message))
        };
        if result != state.result {
            return differs("wrong result", "the result", &result, &state.result);
        }
        let records: Vec<_> = records.try_iter().collect();
        if records != state.records {
            return differs("wrong calls", "what externs saw", &records, &state.records);
        }
        for &symbol in &symbols {
            if let Some(Some(expected)) = state.data.get(&symbol) {
                let name = case.symbol_name(symbol);
                let found = instance.data(&name).map_err(Failure::of_run)?;
                if found != expected {
                    return differs("wrong data", &name, &found, expected);
                }
            }
            if let Some(expected) = state.maps.get(&symbol) {
                let name = case.symbol_name(symbol);
                let entries = instance.map(&name).map_err(Failure::of_run)?.entries();
                let found: BTreeMap<_, _> = (entries.into_iter())
                    .map(|(key, value)| (key_number(case, &key), Some(value)))
                    .collect();
                if found != *expected {
                    return differs("wrong map", &name, &found, expected);
                }
            }
        }
    }
    Ok(())
}

fn key_number(case: &Case, key: &[u8]) -> u32 {
    let key = key.try_into().expect("keys have four bytes");
    match case.config.endianness {
        Endianness::Little => u32::from_le_bytes(key),
        Endianness::Big => u32::from_be_bytes(key),
    }
}

/// Does for a symbol what a loader or the kernel would.
fn provide(
    instance: &mut Instance,
    case: &Case,
    variant: Variant,
    symbol: usize,
    recorder: &Sender<(usize, u64)>,
) -> Result<(), Error> {
    let name = &case.symbol_name(symbol);
    match &case.symbols[symbol] {
        Symbol::Data {
            kind: DataKind::Config,
            contents,
            ..
        }
        | Symbol::ExternData { contents, .. } => instance.set_data(name, contents)?,
        Symbol::Map { first, .. } => {
            (instance.map(name)?.set(&[0; 4], first)).expect("a new map has room");
        }
        &Symbol::Extern(host, provider) => {
            let function = stand_in(host, symbol, recorder.clone());
            if provider == Provider::Helper && !variant.is_text() {
                (instance.machine()).define_helper(helper_number(symbol), function);
            } else {
                instance.define_extern(name, function)?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn stand_in(
    host: Host,
    symbol: usize,
    recorder: Sender<(usize, u64)>,
) -> impl FnMut(&mut Memory, [u64; 5]) -> Result<u64, Cause> + Send + 'static {
    let mut kept = 0;
    move |memory, [argument, ..]| {
        Ok(match host {
            Host::Record => {
                (recorder.send((symbol, argument))).expect("the receiver outlives the runs");
                GARBAGE << 32 | u64::from(answer(symbol, argument))
            }
            Host::IsOdd => GARBAGE & !1 | argument & 1,
            Host::Keep => std::mem::replace(&mut kept, argument),
            Host::Bump => {
                let old = memory.load(argument, Size::DW)?;
                memory.store(argument, Size::DW, old.wrapping_add(1))?;
                argument
            }
        })
    }
}
