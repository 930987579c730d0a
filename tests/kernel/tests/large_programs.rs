//! Large programs load as a front end would write them: chains of many thousand rules, and many clamps.

use anyhow::{Result, ensure};
use cranelift_bpf::codegen::ir::Endianness;
use cranelift_bpf::prelude::*;
use guest::{Input, Kernel, program_type};
use kernel_tests::Flat;

const MOST_PROCESSED_FOR_EACH_RULE: u64 = 25;

#[derive(Clone, Copy, Debug)]
enum Style {
    /// One branch on the `band` of a rule's comparisons.
    Joined,
    /// A branch for each, and the address is loaded again in each rule.
    Nested,
}

struct Rule {
    mask: u32,
    network: u32,
    ports: [u16; 2],
}

fn rules(count: usize) -> Vec<Rule> {
    let mut rng = fastrand::Rng::with_seed(1);
    let rule = |_| {
        let (mask, low) = (
            u32::MAX << [0, 8, 12, 16][rng.usize(..4)],
            rng.u16(1..60_000),
        );
        Rule {
            mask,
            network: rng.u32(..) & mask,
            ports: [low, low + rng.u16(1..2000)],
        }
    };
    (0..count).map(rule).collect()
}

/// It counts the first rule that matches, and returns its number, from 1.
fn firewall(rules: &[Rule], style: Style, target: Target) -> Result<CompiledModule> {
    let mut module = BpfModule::for_target(target);
    let hits = module.add_data("hits", DataKind::Mutable, &vec![0; 8 * rules.len() + 8])?;
    let program = module.declare_program("main", "xdp", &signature(&[I64], &[I32]))?;
    module.build(program, |_, b, params| {
        let (trusted, big) = (
            MemFlagsData::trusted(),
            MemFlagsData::new().with_endianness(Endianness::Big),
        );
        let [start, end] = [0, 4].map(|field| b.ins().uload32(trusted, params[0], field));
        let past = b.ins().iadd_imm_u(start, 38);
        let is_short = b.ins().icmp(IntCC::UnsignedGreaterThan, past, end);
        b.ins().trapnz(is_short, TrapCode::HEAP_OUT_OF_BOUNDS);
        let (address, port) = (
            b.ins().load(I32, big, start, 26),
            b.ins().uload16(I32, big, start, 36),
        );
        for (number, rule) in (1..).zip(rules) {
            let miss = b.create_block();
            let mut tests = Vec::new();
            for (cond, port_limit) in [
                (IntCC::UnsignedGreaterThanOrEqual, Some(rule.ports[0])),
                (IntCC::UnsignedLessThanOrEqual, Some(rule.ports[1])),
                (IntCC::Equal, None),
            ] {
                let (value, limit) = match (port_limit, style) {
                    (Some(limit), _) => (port, limit.into()),
                    (None, Style::Joined) => (
                        b.ins().band_imm_u(address, i64::from(rule.mask)),
                        rule.network,
                    ),
                    (None, Style::Nested) => {
                        let address = b.ins().load(I32, big, start, 26);
                        (
                            b.ins().band_imm_u(address, i64::from(rule.mask)),
                            rule.network,
                        )
                    }
                };
                let holds = b.ins().icmp_imm_u(cond, value, i64::from(limit));
                match style {
                    Style::Joined => tests.push(holds),
                    Style::Nested => b.continue_if(holds, miss),
                }
            }
            if let Some(all) = tests.into_iter().reduce(|a, c| b.ins().band(a, c)) {
                b.continue_if(all, miss);
            }
            let (hits, one) = (b.address_of(hits), b.ins().iconst(I64, 1));
            let counter = b.ins().iadd_imm_u(hits, 8 * number);
            b.ins()
                .atomic_rmw(I64, trusted, AtomicRmwOp::Add, counter, one);
            let verdict = b.ins().iconst(I32, number);
            b.ins().return_(&[verdict]);
            b.switch_to_block(miss);
        }
        let none = b.ins().iconst(I32, 0);
        b.ins().return_(&[none]);
        Ok(())
    })?;
    Ok(module.finish()?)
}

fn check(kernel: Kernel, count: usize, style: Style) -> Result<()> {
    let (guest, rules) = (kernel.guest(), rules(count));
    let module = firewall(&rules, style, kernel_tests::config(guest).target())?;
    let flat = Flat::load(guest, &module, "main", program_type::XDP)?;
    let processed = flat.program.processed().unwrap_or(u64::MAX);
    println!("{kernel}, {count} rules, {style:?}: {processed} processed");
    ensure!(processed <= MOST_PROCESSED_FOR_EACH_RULE * count as u64);
    for rule in rules.iter().rev().step_by(count / 5) {
        for port in [
            rule.ports[0] - 1,
            rule.ports[0],
            rule.ports[1],
            rule.ports[1] + 1,
        ] {
            let mut packet = [0; 64];
            packet[26..30].copy_from_slice(&rule.network.to_be_bytes());
            packet[36..38].copy_from_slice(&port.to_be_bytes());
            let matches = |it: &Rule| {
                rule.network & it.mask == it.network && (it.ports[0]..=it.ports[1]).contains(&port)
            };
            let expected = rules
                .iter()
                .position(matches)
                .map_or(0, |index| index as u32 + 1);
            assert_eq!(flat.program.run(&Input::packet(&packet))?.value, expected);
        }
    }
    Ok(())
}

#[test]
fn ten_thousand_rules_load_on_6_1() -> Result<()> {
    [Style::Joined, Style::Nested]
        .into_iter()
        .try_for_each(|style| check(Kernel::V6_1, 10_000, style))
}

#[test]
fn thirty_thousand_rules_load_on_6_12() -> Result<()> {
    check(Kernel::V6_12, 150, Style::Joined)?;
    check(Kernel::V6_12, 10_000, Style::Nested)?;
    check(Kernel::V6_12, 30_000, Style::Joined)
}

/// Weights are each capped and stored, and only then is each tested.
#[test]
fn a_capped_number_does_not_double_the_paths() -> Result<()> {
    const WEIGHTS: i32 = 24;
    for kernel in Kernel::X86 {
        let guest = kernel.guest();
        let mut module = BpfModule::for_target(kernel_tests::config(guest).target());
        let bytes = Vec::from_iter((0..WEIGHTS).flat_map(|it| (100 * it).to_le_bytes()));
        let weights = module.add_data("weights", DataKind::Mutable, &bytes)?;
        let program = module.declare_program("main", "xdp", &signature(&[I64], &[I32]))?;
        module.build(program, |_, b, _| {
            let (trusted, table) = (MemFlagsData::trusted(), b.address_of(weights));
            let capped = Vec::from_iter((0..WEIGHTS).map(|index| {
                let weight = b.ins().load(I32, trusted, table, 4 * index);
                let most = b.ins().iconst(I32, 1000);
                let weight = b.ins().umin(weight, most);
                b.ins().store(trusted, weight, table, 4 * index);
                weight
            }));
            for weight in capped {
                let next = b.create_block();
                let is_heavy = b.ins().icmp_imm_u(IntCC::UnsignedGreaterThan, weight, 500);
                b.continue_if(is_heavy, next);
                b.ins()
                    .atomic_rmw(I32, trusted, AtomicRmwOp::Add, table, weight);
                b.ins().jump(next, &[]);
                b.switch_to_block(next);
            }
            let total = b.ins().load(I32, trusted, table, 0);
            b.ins().return_(&[total]);
            Ok(())
        })?;
        let flat = Flat::load(guest, &module.finish()?, "main", program_type::XDP)?;
        let processed = flat.program.processed().unwrap_or(u64::MAX);
        println!("{kernel}: {processed} processed");
        ensure!(processed <= 100 * WEIGHTS as u64);
        let heavy = (0..WEIGHTS as u32).map(|it| (100 * it).min(1000));
        let total = flat.program.run(&Input::packet(&[0; 64]))?.value;
        assert_eq!(total, heavy.filter(|&it| it > 500).sum::<u32>());
    }
    Ok(())
}
