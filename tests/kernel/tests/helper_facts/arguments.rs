//! Each helper is called rightly, and then with one mistake at a time.

use anyhow::{Result, ensure};
use clif_bpf::ClifFile;
use cranelift_bpf::{Helper, MapType, WarningKind};
use cranelift_bpf_codegen::facts::Argument;
use guest::{Guest, Kernel, Refusal};
use kernel_tests::Flat;

use crate::{Permission, TYPES, permission};

const CONTEXT: &str = "v0";
const MAP: &str = "v1";
const SLOT: &str = "v2";
const ZERO: &str = "v3";
const EIGHT: &str = "v4";
const HUGE: &str = "v5";

/// How many helpers must be tried, so that the test cannot pass by trying none.
const LEAST_TRIED: usize = 90;

#[derive(Clone)]
struct Call {
    helper: Helper,
    section: &'static str,
    kind: u32,
    map: &'static str,
    args: Vec<&'static str>,
    /// The packet is checked before the call, and read after it.
    reads_packet: bool,
}

fn map_keys(kind: &str) -> String {
    let (key, value, entries, more) = match kind {
        "ringbuf" | "user_ringbuf" => (0, 0, 4096, ""),
        "queue" | "stack" | "bloom_filter" => (0, 8, 1, ""),
        "lpm_trie" | "rhash" => (8, 8, 1, ", flags = 1"),
        "stack_trace" => (4, 8, 1, ""),
        "cgroup_storage" | "percpu_cgroup_storage" => (8, 8, 0, ""),
        "array_of_maps" | "hash_of_maps" => (
            4,
            4,
            1,
            ", inner = { type = 'array', key_size = 4, value_size = 4, max_entries = 1 }",
        ),
        _ => (4, 4, 1, ""),
    };
    format!(
        "type = '{kind}', key_size = {key}, value_size = {value}, max_entries = {entries}{more}"
    )
}

impl Call {
    fn text(&self) -> String {
        let (start, end) = if self.section == "xdp" {
            (0, 4)
        } else {
            (76, 80)
        };
        let (before, after) = match self.reads_packet {
            true => (
                format!(
                    "v10 = uload32 v0+{start}\nv11 = uload32 v0+{end}\nv12 = iadd v10, v4\nv13 = icmp ugt v12, v11\ntrapnz v13, user1"
                ),
                "v14 = load.i8 v10\nstore v14, v2\nv15 = call fn1(v2)",
            ),
            false => (String::new(), ""),
        };
        format!(
            ";;! license = 'GPL'
            ;;! programs.main.section = '{}'
            ;;! maps.map = {{ {} }}
            function %main(i64) -> i64 {{
                ss0 = explicit_slot 8, align = 8
                gv0 = symbol %map
                fn0 = %{}({})
                fn1 = %volatile_load(i64) -> i8
            block0(v0: i64):
                v1 = symbol_value.i64 gv0
                v2 = stack_addr.i64 ss0
                v3 = iconst.i64 0
                v4 = iconst.i64 8
                v5 = iconst.i64 1000
                store v3, v2
                {before}
                call fn0({})
                {after}
                return v3
            }}",
            self.section,
            map_keys(self.map),
            self.helper,
            vec!["i64"; self.args.len()].join(", "),
            self.args.join(", "),
        )
    }

    /// The library's warnings, and whether the kernel takes it. None if there can be no such map.
    fn verdicts(&self, guest: &Guest) -> Result<Option<(Vec<WarningKind>, bool)>> {
        let Ok(module) = ClifFile::parse("call.clif", &self.text())?
            .compile(&kernel_tests::config(guest).into())
        else {
            return Ok(None);
        };
        let loaded = Flat::load(guest, &module, "main", self.kind);
        let loads = match loaded.map_err(|error| error.downcast::<Refusal>()) {
            Ok(_) => true,
            // A record or a socket is never given back here, which is found only after the call.
            Err(Ok(refusal)) => refusal.log.contains("Unreleased reference"),
            Err(Err(_)) => return Ok(None),
        };
        Ok(Some((
            module.warnings().iter().map(|it| it.kind).collect(),
            loads,
        )))
    }

    fn with(&self, index: usize, value: &'static str) -> Self {
        let mut call = self.clone();
        call.args[index] = value;
        call
    }
}

fn right_call(guest: &Guest, helper: Helper) -> Result<Option<Call>> {
    let prototype = helper.prototype();
    let follows_buffer = |index: usize| index > 0 && is_buffer(prototype.arguments[index - 1]);
    let args = (prototype.arguments.iter().enumerate()).map(|(index, &argument)| match argument {
        Argument::Context => CONTEXT,
        Argument::Map => MAP,
        Argument::Key | Argument::Value | Argument::ValueOut | Argument::Pointer => SLOT,
        _ if is_buffer(argument) => SLOT,
        _ if follows_buffer(index) || helper == Helper::RingbufReserve && index == 1 => EIGHT,
        _ => ZERO,
    });
    let (args, map) = (
        args.collect(),
        prototype.maps.first().copied().unwrap_or("hash"),
    );
    for (section, kind) in TYPES {
        if permission(guest, kind, helper)? != Permission::Denied {
            let call = Call {
                helper,
                section,
                kind,
                map,
                args,
                reads_packet: false,
            };
            return Ok(matches!(call.verdicts(guest)?, Some((_, true))).then_some(call));
        }
    }
    Ok(None)
}

fn is_buffer(argument: Argument) -> bool {
    matches!(
        argument,
        Argument::Input | Argument::Output | Argument::Buffer
    )
}

/// Each wrong call, with the warning that it must get.
fn mistakes(right: &Call) -> Vec<(Call, WarningKind)> {
    let (prototype, mut all) = (right.helper.prototype(), Vec::new());
    for (index, &argument) in prototype.arguments.iter().enumerate() {
        if [CONTEXT, MAP, SLOT].contains(&right.args[index]) {
            all.push((right.with(index, EIGHT), WarningKind::HelperArgument));
        }
        if is_buffer(argument) {
            all.push((right.with(index + 1, HUGE), WarningKind::OutOfBounds));
        }
    }
    for kind in MapType::ALL.iter().filter(|_| !prototype.maps.is_empty()) {
        let map = &*kind.to_string().leak();
        if !prototype.maps.contains(&map) {
            all.push((
                Call {
                    map,
                    ..right.clone()
                },
                WarningKind::HelperArgument,
            ));
        }
    }
    if prototype.moves_packet && ["tc", "xdp"].contains(&right.section) {
        all.push((
            Call {
                reads_packet: true,
                ..right.clone()
            },
            WarningKind::StalePacket,
        ));
    }
    all
}

fn faults(guest: &Guest, right: &Call) -> Result<Vec<String>> {
    let (prototype, mut faults) = (right.helper.prototype(), Vec::new());
    let mut expect = |call: &Call, warning: Option<WarningKind>, loads: bool| {
        if let Some(found) = call.verdicts(guest)?
            && (found.1 != loads
                || warning.map_or(loads && !found.0.is_empty(), |it| !found.0.contains(&it)))
        {
            faults.push(format!(
                "{}: {}{:?} on {}, packet {}: {found:?}",
                guest.kernel(),
                call.helper,
                call.args,
                call.map,
                call.reads_packet
            ));
        }
        anyhow::Ok(())
    };
    expect(right, None, true)?;
    for (call, warning) in mistakes(right) {
        expect(&call, Some(warning), false)?;
    }
    for index in (1..right.args.len()).filter(|&it| is_buffer(prototype.arguments[it - 1])) {
        let must_be_positive = matches!(
            prototype.arguments[index],
            Argument::Size32 | Argument::Size64
        );
        // Later kernels take zero for a few more.
        if !must_be_positive || guest.kernel() == Kernel::V6_1 {
            expect(&right.with(index, ZERO), None, !must_be_positive)?;
        }
    }
    // A tail call counts as moving the packet only on some kernels.
    if !prototype.moves_packet
        && right.helper != Helper::TailCall
        && ["tc", "xdp"].contains(&right.section)
    {
        expect(
            &Call {
                reads_packet: true,
                ..right.clone()
            },
            None,
            true,
        )?;
    }
    Ok(faults)
}

#[test]
fn the_kernels_refuse_each_mistake_that_is_warned_of() -> Result<()> {
    let mut all = Vec::new();
    for guest in [Kernel::V6_1, Kernel::V6_12, Kernel::Newest].map(Kernel::guest) {
        let mut tried = 0;
        for &helper in Helper::ALL {
            if let Some(right) = right_call(guest, helper)? {
                all.extend(faults(guest, &right)?);
                tried += 1;
            }
        }
        println!("{}: {tried} helpers", guest.kernel());
        ensure!(tried >= LEAST_TRIED, "only {tried} helpers were tried");
    }
    ensure!(all.is_empty(), "{}", all.join("\n"));
    Ok(())
}
