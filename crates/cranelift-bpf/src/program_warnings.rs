//! What a program's section and the module's licence do not allow.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::asm::{CallTarget, Inst};
use crate::object::Item;
use crate::program::correction;
use crate::symbols::{FunctionKind, Provider};
use crate::{CompiledFunction, CompiledModule, Helper, RelocationTarget, Warning, WarningKind};

/// The kernel's `license_is_gpl_compatible`.
const GPL_COMPATIBLE: [&str; 6] = [
    "GPL",
    "GPL v2",
    "GPL and additional rights",
    "Dual BSD/GPL",
    "Dual MIT/GPL",
    "Dual MPL/GPL",
];

/// The first call of each helper, with its slot.
fn helpers(function: &CompiledFunction) -> impl Iterator<Item = (u32, Helper)> {
    let (mut next, mut seen) = (0, FxHashSet::default());
    function.insts.iter().filter_map(move |inst| {
        let slot = next;
        next += inst.slots() as u32;
        match *inst {
            Inst::Call(CallTarget::Helper(number)) if seen.insert(number) => {
                Some((slot, Helper::from_number(number)?))
            }
            _ => None,
        }
    })
}

impl CompiledModule {
    pub(crate) fn program_warnings(&self) -> Vec<Warning> {
        let (mut warnings, license) = (Vec::new(), self.license_text());
        let mut needs_license = !GPL_COMPATIBLE.contains(&&*license);
        // Programs of one type share what they reach, so that each function is looked at once for each type.
        let mut seen = FxHashMap::<&str, FxHashSet<usize>>::default();
        for program in 0..self.functions.len() {
            let Some(section) = self
                .section_of(program)
                .map(|it| it.trim_start_matches('?'))
            else {
                continue;
            };
            if let Some(nearest) = correction(section) {
                let message = format!("no loader knows the section `{section}`");
                warnings.push(self.warning_at(
                    WarningKind::UnknownSection,
                    program,
                    0,
                    message,
                    format!("the nearest is `{nearest}`"),
                ));
            }
            let kind = section
                .split('/')
                .next()
                .filter(|&it| it != "cgroup")
                .unwrap_or(section);
            let (seen, mut pending) = (seen.entry(kind).or_default(), vec![program]);
            while let Some(index) = pending.pop() {
                for (slot, helper) in
                    helpers(&self.functions[index]).filter(|it| it.1.is_denied_in(section))
                {
                    let message = format!("a program of the type `{kind}` may not call `{helper}`");
                    let advice = "use another type of program, or a helper that `bpftool feature` lists for this one";
                    warnings.push(self.warning_at(
                        WarningKind::HelperUnavailable,
                        index,
                        slot,
                        message,
                        advice,
                    ));
                }
                if needs_license && let Some(warning) = self.license_warning(index, &license) {
                    warnings.push(warning);
                    needs_license = false;
                }
                pending.extend(self.functions[index].relocations.iter().filter_map(|it| {
                    match it.target {
                        RelocationTarget::Function(callee) => seen.insert(callee).then_some(callee),
                        _ => None,
                    }
                }));
            }
        }
        warnings
    }

    fn license_warning(&self, index: usize, license: &str) -> Option<Warning> {
        let function = &self.functions[index];
        let of_kernel = || {
            function.relocations.iter().find_map(|it| match self.item_for(&it.target)? {
                Item::Import(id) if matches!(self.symbols.functions[id].kind, FunctionKind::Extern(source) if source.provider == Provider::Kernel) => {
                    Some((it.slot, self.symbols.function_name(id).into_owned()))
                }
                _ => None,
            })
        };
        let helper = helpers(function).find(|it| it.1.is_gpl_only());
        let (slot, name) = helper
            .map(|(slot, it)| (slot, it.to_string()))
            .or_else(of_kernel)?;
        let own = if license.is_empty() {
            "this module has no licence".into()
        } else {
            format!("this module's licence is {license:?}")
        };
        let message = format!("`{name}` is only for programs under the GPL, and {own}");
        Some(self.warning_at(
            WarningKind::License,
            index,
            slot,
            message,
            "set the licence to \"GPL\" or \"Dual MIT/GPL\"",
        ))
    }
}
