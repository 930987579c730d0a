//! Counts system calls, from a raw tracepoint and from a typed one.

#![no_std]
#![no_main]

use aya_ebpf::{
    macros::{btf_tracepoint, map, raw_tracepoint},
    maps::HashMap,
    programs::{BtfTracePointContext, RawTracePointContext},
};
use programs::is_subject;

const WATCHED: [i64; 4] = [2, 83, 257, 258];

#[map]
static CALLS: HashMap<i64, u64> = HashMap::with_max_entries(64, 0);
#[map]
static ERRORS: HashMap<i64, u64> = HashMap::with_max_entries(64, 0);

fn increment(map: &HashMap<i64, u64>, key: i64) {
    let count = unsafe { map.get(key) }.map_or(1, |count| count + 1);
    let _ = map.insert(key, count, 0);
}

#[raw_tracepoint(tracepoint = "sys_enter")]
pub fn enter(ctx: RawTracePointContext) -> i32 {
    let number = ctx.arg(1);
    if WATCHED.contains(&number) && is_subject() {
        increment(&CALLS, number);
    }
    0
}

#[btf_tracepoint(function = "sys_exit")]
pub fn exit(ctx: BtfTracePointContext) -> i32 {
    if let error @ (-2 | -17 | -20) = ctx.arg::<i64>(1)
        && is_subject()
    {
        increment(&ERRORS, -error);
    }
    0
}

programs::license!();
