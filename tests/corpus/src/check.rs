//! Whether each module that loads from llc loads from the backend, and does the same.

use std::panic::resume_unwind;
use std::{fmt, thread};

use anyhow::{Context, Result};
use cranelift_bpf::{Helper, KernelVersion, Warning};
use guest::{Guest, Kernel};

use crate::case::{self, Case, Form, Options};
use crate::compare::compare;
use crate::elf::Elf;
use crate::inputs::{Round, packets};
use crate::interpret;
use crate::observe::{Loaded, choose_programs, observe};
use crate::type_ids::TypeIds;

/// Loads and runs an object. The inner error is the kernel's refusal.
type Observer<'a> = dyn Fn(&[u8]) -> Result<Result<Loaded, String>> + 'a;

/// The kernels that the corpus is loaded into.
pub const KERNELS: [Kernel; 3] = [Kernel::V6_12, Kernel::V6_1, Kernel::Newest];

/// How one module fares on one kernel.
pub enum Verdict {
    /// llc does not compile it, or its object does not load.
    NotFromLlc(String),
    /// The reader does not take it.
    LeftOut(String),
    /// The backend is at fault.
    Failed(String),
    /// Both objects load, and do the same.
    Agrees {
        /// The backend's object.
        ours: Loaded,
        /// llc's.
        llc: Loaded,
        /// How many results have bytes that differ between two runs of llc's object, and so are not compared.
        varying: usize,
    },
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Verdict::NotFromLlc(reason) => write!(f, "not from llc: {reason:.60}"),
            Verdict::LeftOut(reason) => write!(f, "left out: {reason}"),
            Verdict::Failed(reason) => write!(f, "FAILED: {reason:.400}"),
            Verdict::Agrees { ours, llc, varying } => {
                write!(f, "loads, {}/{} processed", ours.processed, llc.processed)?;
                if llc.runs != 0 {
                    write!(f, ", {} runs agree", llc.runs)?;
                }
                if *varying != 0 {
                    write!(f, " but for {varying} results that vary")?;
                }
                Ok(())
            }
        }
    }
}

/// How one module fares.
pub struct Row {
    /// Its name.
    pub name: String,
    /// Whether it has any program, and not only types or subprograms.
    pub has_programs: bool,
    /// Whether the reader takes it.
    pub is_imported: bool,
    /// The backend's warnings.
    pub warnings: Vec<Warning>,
    /// The verdict on each kernel.
    pub verdicts: Vec<(Kernel, Verdict)>,
    /// The instructions that ours and llc's execute in the interpreter, or how they differ there.
    pub executed: Result<Option<(u64, u64)>>,
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:<40}", self.name)?;
        self.verdicts
            .iter()
            .try_for_each(|(kernel, verdict)| write!(f, " | {kernel}: {verdict}"))
    }
}

impl Row {
    /// Whether it loads and agrees on any kernel.
    pub fn loads(&self) -> bool {
        (self.verdicts.iter()).any(|(_, verdict)| matches!(verdict, Verdict::Agrees { .. }))
    }

    /// The backend's faults.
    pub fn failures(&self) -> Vec<String> {
        let failed = self
            .verdicts
            .iter()
            .filter(|(_, verdict)| matches!(verdict, Verdict::Failed(_)));
        let failed =
            failed.map(|(kernel, verdict)| format!("{} on {kernel}: {verdict}", self.name));
        let differs = self
            .executed
            .as_ref()
            .err()
            .map(|error| format!("{}: {:.600}", self.name, format!("{error:#}")));
        failed.chain(differs).collect()
    }
}

/// Checks each module on each kernel, and prints its row.
pub fn run(cases: &[Case], options: Options, kernels: &[Kernel]) -> Result<Vec<Row>> {
    let checkers = kernels
        .iter()
        .map(|&kernel| Checker::boot(kernel))
        .collect::<Result<Vec<_>>>()?;
    let mut rows = Vec::new();
    for case in cases {
        let objects = Objects::of(case, options)?;
        let verdicts = thread::scope(|scope| {
            let check = |checker: &Checker| {
                let verdict = match options.in_guest(&checker.guest) {
                    own if own == options => checker.check(case, &objects),
                    own => checker.check(case, &Objects::of(case, own)?),
                };
                Ok((checker.guest.kernel(), verdict?))
            };
            let threads: Vec<_> = checkers
                .iter()
                .map(|checker| scope.spawn(move || check(checker)))
                .collect();
            let results = threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
            results.collect::<Result<Vec<_>>>()
        })?;
        // A program that no verifier accepts may do anything.
        let is_safe = verdicts
            .iter()
            .any(|(_, verdict)| matches!(verdict, Verdict::Agrees { .. }));
        let row = Row {
            name: case.name.clone(),
            has_programs: objects.has_programs(),
            is_imported: objects.ours.is_ok(),
            warnings: objects.warnings.clone(),
            verdicts,
            executed: if is_safe {
                objects.executed()
            } else {
                Ok(None)
            },
        };
        if !kernels.is_empty() {
            println!("{row}");
        }
        rows.push(row);
    }
    Ok(rows)
}

/// Boots a guest in which libbpf finds the options that the selftests' `.kconfig` externs need.
pub fn boot(kernel: Kernel) -> Result<Guest> {
    let guest = Guest::boot(kernel)?;
    let release = String::from_utf8(guest.read_file("/proc/sys/kernel/osrelease")?)?;
    let path = format!("/boot/config-{}", release.trim());
    guest.write_file(&path, b"CONFIG_BPF_SYSCALL=y\nCONFIG_HZ=250\n")?;
    Ok(guest)
}

/// A guest, and the release of its kernel.
struct Checker {
    guest: Guest,
    release: Vec<u8>,
}

/// Both compilers' objects for one module.
struct Objects {
    llc: Result<Vec<u8>, String>,
    ours: Result<Result<Vec<u8>>>,
    warnings: Vec<Warning>,
    rounds: Vec<Round>,
}

impl Objects {
    /// Compiles a module with both.
    fn of(case: &Case, options: Options) -> Result<Self> {
        let llc = case.llc(options.cpu)?;
        let object = llc.as_deref().unwrap_or_default();
        // What a timer's callback has done so far depends on when it is looked at. From 6.15 the
        // budget of `may_goto` is a time too.
        let is_timed = |elf: Elf| {
            elf.calls_helper(Helper::TimerStart.number(), |_| true)
                || (options.kernel >= Some(KernelVersion::new(6, 15)) && elf.has_loop_budget())
        };
        let rounds = match Elf::parse(object).is_ok_and(is_timed) {
            true => Vec::new(),
            false => interpret::rounds(object),
        };
        let mut warnings = Vec::new();
        let ours = case::import(&case.input()?, options).map(|module| {
            let (compiled, object) = case::finish(module)?;
            warnings = compiled.warnings().to_vec();
            Ok(object)
        });
        Ok(Self {
            llc,
            ours,
            warnings,
            rounds,
        })
    }

    /// Whether it has any program, and not only types or subprograms.
    fn has_programs(&self) -> bool {
        let elf = Elf::parse(self.llc.as_deref().unwrap_or_default());
        elf.is_ok_and(|elf| !elf.programs().is_empty())
    }

    /// The instructions that ours and llc's execute in the interpreter, if it can run them.
    fn executed(&self) -> Result<Option<(u64, u64)>> {
        match (&self.ours, &self.llc) {
            (Ok(Ok(ours)), Ok(llc)) => interpret::executed(ours, llc, &self.rounds),
            _ => Ok(None),
        }
    }
}

impl Checker {
    /// Boots a guest.
    fn boot(kernel: Kernel) -> Result<Self> {
        let guest = boot(kernel)?;
        let release = guest.read_file("/proc/version")?;
        Ok(Self { guest, release })
    }

    /// Loads and runs both objects. An error means that the guest or the cache failed.
    fn check(&self, case: &Case, objects: &Objects) -> Result<Verdict> {
        self.verdict(case, objects)
            .with_context(|| format!("{} on {}", case.name, self.guest.kernel()))
    }

    fn verdict(&self, case: &Case, objects: &Objects) -> Result<Verdict> {
        let Objects {
            llc: llc_object,
            ours,
            rounds,
            ..
        } = objects;
        let llc_object = match llc_object {
            Ok(object) => object,
            Err(reason) => return Ok(Verdict::NotFromLlc(reason.clone())),
        };
        let only = case.cached(
            &format!("programs.{}", self.guest.kernel()),
            (&self.release, llc_object),
            || choose_programs(&self.guest, llc_object),
        )?;
        let observe = |object: &[u8]| observe(&self.guest, object, only.as_deref(), rounds);
        let name = format!("observed.{}", self.guest.kernel());
        let key = (
            &self.release,
            llc_object,
            rounds,
            packets(),
            &only,
            include_str!("observe.rs"),
        );
        let llc = match case.cached(&name, &key, || observe(llc_object))? {
            Ok(loaded) => loaded,
            Err(reason) => return Ok(Verdict::NotFromLlc(reason)),
        };
        let our_object = match ours {
            Err(error) => return Ok(Verdict::LeftOut(error.root_cause().to_string())),
            Ok(Err(error)) => return Ok(Verdict::Failed(format!("not compiled: {error:#}"))),
            Ok(Ok(object)) => object,
        };
        let type_ids = TypeIds::of(&case.input()?, [our_object, llc_object])?;
        // LLVM's optimiser drops a static variable that is never written.
        let in_common = |mut ours: Loaded| {
            let is_dropped =
                |label: &String| label.contains("variable `") && !llc.seen.contains_key(label);
            (ours.seen).retain(|label, _| case.form == Form::Optimised || !is_dropped(label));
            for (label, bytes) in &mut ours.seen {
                if let (Some(ids), Some(peer)) = (&type_ids, llc.seen.get(label)) {
                    ids.translate(bytes, peer);
                }
            }
            ours
        };
        let ours = match case.cached(&format!("{name}.ours"), (&key, our_object), || {
            observe(our_object)
        })? {
            Ok(loaded) => in_common(loaded),
            Err(reason) => return Ok(Verdict::Failed(format!("refused: {reason}"))),
        };
        if ours.seen == llc.seen {
            return Ok(Verdict::Agrees {
                ours,
                llc,
                varying: 0,
            });
        }

        // Times, ids and kernel addresses change from run to run. Running llc's object both before
        // and after ours shows which bytes hold them.
        let mut others = vec![llc.seen.clone()];
        let mut compare_again = |observe: &Observer<'_>| {
            let again = |object: &[u8]| {
                let loaded = observe(object)?.map_err(anyhow::Error::msg);
                loaded.context("an object that loaded once did not load again")
            };
            let (before, ours) = (again(llc_object)?, in_common(again(our_object)?));
            others.extend([before.seen.clone(), again(llc_object)?.seen]);
            let varying = compare(&ours.seen, &before.seen, &others);
            anyhow::Ok(varying.map(|varying| (ours, varying)))
        };
        let mut outcome = compare_again(&observe)?;
        // In one guest a stack address is the same on each run, and what `bpf_obj_new` leaves unset
        // comes from whatever ran before. A new guest has other addresses, and no past.
        if let Err(difference) = &outcome {
            println!("{}: in new guests, since {difference}", case.name);
            outcome = compare_again(&|object| {
                let guest = boot(self.guest.kernel())?;
                crate::observe::observe(&guest, object, only.as_deref(), rounds)
            })?;
        }
        Ok(match outcome {
            Ok((ours, varying)) => Verdict::Agrees { ours, llc, varying },
            Err(difference) => Verdict::Failed(difference),
        })
    }
}
