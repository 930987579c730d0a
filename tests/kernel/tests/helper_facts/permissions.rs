//! Which programs may call which helpers, and under which licences.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use cranelift_bpf::WarningKind;
use cranelift_bpf::prelude::*;
use guest::Kernel;

use crate::{Permission, TYPES, permission};

fn warnings(section: &str, helper: Helper) -> Result<Vec<WarningKind>> {
    let mut module = BpfModule::for_target(Target::default());
    let program = module.declare_program("main", section, &signature(&[I64], &[I64]))?;
    module.build(program, |_, b, params| {
        let result = b.call_helper(helper, &vec![params[0]; helper.signature().params.len()]);
        let result = if b.func.dfg.value_type(result) == I64 {
            result
        } else {
            b.ins().uextend(I64, result)
        };
        b.ins().return_(&[result]);
        Ok(())
    })?;
    Ok(module
        .finish()?
        .warnings()
        .iter()
        .map(|it| it.kind)
        .collect())
}

/// As `helper/permissions.rs` writes them.
fn runs(helpers: &BTreeSet<Helper>) -> String {
    let numbers: Vec<i32> = helpers.iter().map(|it| it.number()).collect();
    let run = |run: &[i32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    Vec::from_iter(numbers.chunk_by(|a, b| a + 1 == *b).map(run)).join(" ")
}

#[test]
fn a_call_is_warned_of_exactly_if_every_kernel_refuses_it() -> Result<()> {
    let (mut corrections, mut restricted, mut free) =
        (Vec::new(), BTreeSet::new(), BTreeSet::new());
    let (mut wrong, mut common) = (Vec::new(), BTreeSet::from_iter(Helper::ALL.iter().copied()));
    for (section, kind) in TYPES {
        let (mut allowed, mut is_right) = (BTreeSet::new(), true);
        for &helper in Helper::ALL {
            for kernel in Kernel::X86.into_iter().rev() {
                match permission(kernel.guest(), kind, helper)? {
                    Permission::Denied => continue,
                    Permission::GplOnly => restricted.insert(helper),
                    Permission::Free => free.insert(helper),
                };
                allowed.insert(helper);
                if free.contains(&helper) {
                    break;
                }
            }
            let is_warned = warnings(section, helper)?.contains(&WarningKind::HelperUnavailable);
            is_right &= is_warned != allowed.contains(&helper) || helper == Helper::OverrideReturn;
        }
        common = &common & &allowed;
        wrong.extend((!is_right).then_some((section, allowed)));
    }
    corrections.extend((!wrong.is_empty()).then(|| format!("common: {}", runs(&common))));
    for (section, allowed) in wrong {
        corrections.push(format!("{section}: {}", runs(&(&allowed - &common))));
    }
    let (restricted, mut warned) = (&restricted - &free, BTreeSet::new());
    for &helper in Helper::ALL {
        warned.extend(
            warnings("kprobe", helper)?
                .contains(&WarningKind::License)
                .then_some(helper),
        );
    }
    corrections.extend((warned != restricted).then(|| format!("GPL only: {}", runs(&restricted))));
    ensure!(
        corrections.is_empty(),
        "the kernels say:\n{}",
        corrections.join("\n")
    );
    Ok(())
}
