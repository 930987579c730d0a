//! The figures, as Markdown.

use std::cmp::Reverse;

use corpus::ratios::Ratios;
use corpus::size::{SMALL_MODULE, Sizes, Summary, WORST_RATIO};
use corpus::synthetic::{SIZES, SMALL};

use crate::growth::{Cost, Growth, worst_step};
use crate::modules::Module;
use corpus::page::table;

/// The ratio of each pair that `pair` gives.
fn ratios<'a>(
    modules: impl IntoIterator<Item = &'a Module>,
    pair: impl Fn(&Module) -> Option<(f64, f64)>,
) -> Ratios {
    let mut ratios = Ratios::default();
    for module in modules {
        if let Some((top, bottom)) = pair(module) {
            ratios.add(&module.name, top, bottom);
        }
    }
    ratios
}

fn counts(modules: &[Module], unit: u64, pair: impl Fn(&Module) -> Option<(u64, u64)>) -> Ratios {
    let mut ratios = Ratios::default();
    for module in modules {
        ratios.add_counts(&module.name, pair(module).unwrap_or_default(), unit);
    }
    ratios
}

fn sizes(modules: &[Module], level: impl Fn(&Module) -> Option<Sizes>) -> Summary {
    let mut summary = Summary::default();
    for module in modules {
        if let Some(sizes) = level(module) {
            summary.add(&module.name, sizes);
        }
    }
    summary
}

/// Our code against LLVM's.
pub struct Code {
    pub v3: Summary,
    pub v4: Summary,
    pub processed: Ratios,
    pub depth: Ratios,
    pub executed: Ratios,
}

impl Code {
    pub fn of(modules: &[Module]) -> Self {
        Self {
            v3: sizes(modules, |module| Some(module.v3)),
            v4: sizes(modules, |module| module.v4),
            processed: counts(modules, 1, |module| module.processed),
            depth: counts(modules, 8, |module| module.stack_depth),
            executed: counts(modules, 1, |module| module.executed),
        }
    }
}

pub fn speedup<'a>(modules: impl IntoIterator<Item = &'a Module>) -> Ratios {
    ratios(modules, |module| Some((module.llvm_time, module.time)))
}

fn speedup_without_types(modules: &[Module]) -> Ratios {
    ratios(modules, |module| {
        Some((module.llvm_time_without_types, module.time))
    })
}

pub fn ten_largest(modules: &[Module]) -> Vec<&Module> {
    let mut largest: Vec<_> = modules.iter().collect();
    largest.sort_by_key(|module| Reverse(module.v3.slots.1));
    largest.truncate(10);
    largest
}

pub fn times(modules: &[Module]) -> String {
    let fastest = |time: fn(&Module) -> Option<f64>| {
        ratios(modules, |module| module.llvm_fastest_time.zip(time(module)))
    };
    let middling = modules
        .iter()
        .filter(|module| module.v3.slots.1 > SMALL_MODULE);
    let rows = [
        ("`speed` against LLVM at -O2".into(), speedup(modules)),
        (
            format!("The same, modules of over {SMALL_MODULE} slots"),
            speedup(middling),
        ),
        (
            "The same, the ten largest".into(),
            speedup(ten_largest(modules)),
        ),
        (
            "`speed` against LLVM at -O2, spared its work on types".into(),
            speedup_without_types(modules),
        ),
        (
            "`speed` against LLVM at -O0".into(),
            fastest(|module| Some(module.time)),
        ),
        (
            "`none` against LLVM at -O0".into(),
            fastest(|module| module.unoptimised_time),
        ),
    ];
    let rows = rows.into_iter().filter(|(_, ratios)| ratios.count() > 0);
    let rows = rows.map(|(name, ratios)| {
        [
            name,
            ratios.count().to_string(),
            format!("{:.1}", ratios.mean()),
            ratios.least(3),
        ]
    });
    let mean =
        |time: fn(&Module) -> f64| ratios(modules, |module| Some((time(module), 1.0))).mean();
    let total = |time: fn(&Module) -> f64| modules.iter().map(time).sum::<f64>() / 1e3;
    format!(
        "{}\nThe geometric mean of our times is {:.0} µs, and of LLVM's at -O2 {:.0} µs. All the modules\n\
         together take {:.0} ms and {:.0} ms.\n",
        table(
            ["Comparison", "Modules", "Times faster", "Worst cases"],
            rows
        ),
        mean(|module| module.time),
        mean(|module| module.llvm_time),
        total(|module| module.time),
        total(|module| module.llvm_time),
    )
}

pub fn growth(growth: &Growth) -> String {
    let rows = growth.shapes.iter().map(|(shape, costs)| {
        let cell = |size: usize| match costs.get(size) {
            Some(cost) => format!(
                "{:.2} ms, {} KiB",
                cost.microseconds / 1e3,
                cost.peak_bytes / 1024
            ),
            None => "**fails**".into(),
        };
        let note = match shape {
            _ if shape.overflows => ", refused",
            _ if shape.includes_declarations => ", with their declaration",
            _ => "",
        };
        [
            format!("`{}`{note}", shape.name),
            shape.unit.into(),
            cell(0),
            cell(1),
            cell(2),
            match costs.len() {
                0 | 1 => String::new(),
                _ => format!(
                    "{:.1}, {:.1}",
                    worst_step(costs, |cost| cost.microseconds),
                    worst_step(costs, |cost| cost.peak_bytes as f64)
                ),
            },
        ]
    });
    let [first, second, third] = SIZES.map(|size| size.to_string());
    let Cost {
        microseconds,
        allocations,
        ..
    } = growth.small;
    let table = table(
        ["Shape", "Size in", &first, &second, &third, "Worst step"],
        rows,
    );
    format!(
        "{table}\nA function of {SMALL} instructions takes {microseconds:.0} µs and {allocations} allocations, from CLIF to an object.\n"
    )
}

pub fn code(modules: &[Module]) -> String {
    let code = Code::of(modules);
    let rows = [
        ("Slots, v3".into(), &code.v3.slots),
        ("Slots, v4".into(), &code.v4.slots),
        (
            format!("Slots, v3, modules of over {SMALL_MODULE}"),
            &code.v3.larger_slots,
        ),
        (
            format!("Slots, v4, modules of over {SMALL_MODULE}"),
            &code.v4.larger_slots,
        ),
        ("Processed by the verifier".into(), &code.processed),
        ("Stack depth".into(), &code.depth),
        ("Executed".into(), &code.executed),
    ];
    let rows = rows.into_iter().filter(|(_, ratios)| ratios.count() > 0);
    let above = format!("Above {WORST_RATIO}");
    table(
        ["Against LLVM", "Modules", "Ratio", &above, "Worst cases"],
        rows.map(|(name, ratios)| {
            [
                name,
                ratios.count().to_string(),
                format!("{:.3}", ratios.mean()),
                ratios.above(WORST_RATIO).to_string(),
                ratios.greatest(3),
            ]
        }),
    )
}

pub fn by_module(modules: &[Module]) -> String {
    let pair = |pair: Option<(u64, u64)>| {
        pair.map_or(String::new(), |(ours, llc)| format!("{ours} / {llc}"))
    };
    let rows = modules.iter().map(|module| {
        [
            module.name.clone(),
            format!("{:.0} / {:.0}", module.time, module.llvm_time),
            module
                .llvm_fastest_time
                .map_or(String::new(), |time| format!("{time:.0}")),
            pair(Some(module.v3.slots)),
            pair(module.v4.map(|sizes| sizes.slots)),
            pair(module.processed),
            pair(module.stack_depth),
            pair(module.executed),
        ]
    });
    table(
        [
            "Module",
            "µs",
            "LLVM -O0, µs",
            "Slots, v3",
            "Slots, v4",
            "Processed",
            "Stack depth",
            "Executed",
        ],
        rows,
    )
}
