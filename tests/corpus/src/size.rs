//! Slots and stack, which need no kernel.

use anyhow::Result;
use cranelift_bpf::Cpu;

use crate::case::{self, Case, Options};
use crate::elf::Elf;
use crate::ratios::Ratios;

/// The levels at which sizes are compared.
pub const LEVELS: [Cpu; 2] = [Cpu::V3, Cpu::V4];

/// The limit on any one module applies above this many of llc's slots.
pub const SMALL_MODULE: u64 = 50;

/// The most that such a module may take, as a ratio to llc.
pub const WORST_RATIO: f64 = 1.15;

/// The size of one module: ours, and then llc's.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// Instruction slots.
    pub slots: (u64, u64),
    /// The sum of its functions' frames, each rounded up to eight bytes.
    pub stack: (u64, u64),
}

/// A module's sizes. It is `None` if it has no program, or llc or the reader does not take it.
///
/// The inner error is the backend's.
pub fn measure(case: &Case, bitcode: &[u8], options: Options) -> Result<Option<Result<Sizes>>> {
    let Ok(object) = case.llc(options.cpu)? else {
        return Ok(None);
    };
    let llc = Elf::parse(&object)?;
    let (false, Ok(module)) = (llc.programs().is_empty(), case::import(bitcode, options)) else {
        return Ok(None);
    };
    let rounded = |frame: u64| frame.next_multiple_of(8);
    let llc_stack = llc.llc_frames()?.into_iter().map(rounded).sum();
    Ok(Some(case::finish(module).and_then(|(compiled, object)| {
        let frames = compiled
            .functions()
            .iter()
            .filter(|function| !function.is_inlined)
            .map(|function| function.frame_size.into());
        Ok(Sizes {
            slots: (Elf::parse(&object)?.slots(), llc.slots()),
            stack: (frames.map(rounded).sum(), llc_stack),
        })
    })))
}

/// The ratios at one level.
#[derive(Default)]
pub struct Summary {
    /// Slots.
    pub slots: Ratios,
    /// Slots, for the modules that are not small.
    pub larger_slots: Ratios,
    /// Frames.
    pub stack: Ratios,
}

impl Summary {
    /// Counts one module.
    pub fn add(&mut self, name: &str, sizes: Sizes) {
        self.slots.add_counts(name, sizes.slots, 1);
        if sizes.slots.1 > SMALL_MODULE {
            self.larger_slots.add_counts(name, sizes.slots, 1);
        }
        self.stack.add_counts(name, sizes.stack, 8);
    }
}

/// Prints a row for each module, and the means.
pub fn report(cases: &[Case], levels: &[Cpu]) -> Result<()> {
    let mut summaries: Vec<_> = levels.iter().map(|_| Summary::default()).collect();
    let mut refused = 0;
    for case in cases {
        let (bitcode, mut row) = (case.input()?, String::new());
        for (&cpu, summary) in levels.iter().zip(&mut summaries) {
            match measure(case, &bitcode, Options::new(cpu))? {
                None => {}
                Some(Err(error)) => {
                    row += &format!(
                        " not compiled: {:.200}",
                        format!("{error:#}").replace('\n', " ")
                    );
                    refused += 1;
                    break;
                }
                Some(Ok(
                    sizes @ Sizes {
                        slots: (ours, llc),
                        stack,
                    },
                )) => {
                    let ratio = ours as f64 / llc as f64;
                    row += &format!(
                        " | {cpu} slots {ours:>5} {llc:>5} {ratio:.2} stack {:>4} {:>4}",
                        stack.0, stack.1
                    );
                    summary.add(&case.name, sizes);
                }
            }
        }
        if !row.is_empty() {
            println!("{:<40}{row}", case.name);
        }
    }
    println!("Each pair is ours, then llc's. The backend refused {refused} modules.");
    for (
        cpu,
        Summary {
            slots,
            larger_slots,
            stack,
        },
    ) in levels.iter().zip(summaries)
    {
        let above = larger_slots.above(WORST_RATIO);
        println!("{cpu} slots: {slots}");
        println!("{cpu} slots, over {SMALL_MODULE}: {above} above {WORST_RATIO}; {larger_slots}");
        println!("{cpu} stack: {stack}");
    }
    Ok(())
}
