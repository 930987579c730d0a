//! The counts over all modules, for one kernel.

use std::fmt;

use guest::Kernel;

use crate::check::{Row, Verdict};

/// The counts for one kernel.
#[derive(Default)]
pub struct Totals {
    /// The modules that load from llc.
    pub from_llc: usize,
    /// Those of them that are imported.
    pub imported: usize,
    /// Those that load from the backend too, and agree.
    pub agree: usize,
    /// Those of them that have no program.
    pub without_programs: usize,
    /// The programs that ran.
    pub programs_run: usize,
    /// Their runs.
    pub runs: usize,
    /// The results of runs, map entries and variables that were noted.
    pub results: usize,
    /// Those of them that were not compared, since they vary from run to run.
    pub varying: usize,
}

impl Totals {
    /// Counts the verdicts on `kernel`.
    pub fn of(rows: &[Row], kernel: Kernel) -> Self {
        let mut totals = Self::default();
        for row in rows {
            for (_, verdict) in row.verdicts.iter().filter(|(other, _)| *other == kernel) {
                totals.add(row, verdict);
            }
        }
        totals
    }

    fn add(&mut self, row: &Row, verdict: &Verdict) {
        self.from_llc += usize::from(!matches!(verdict, Verdict::NotFromLlc(_)));
        self.imported += usize::from(matches!(
            verdict,
            Verdict::Failed(_) | Verdict::Agrees { .. }
        ));
        if let Verdict::Agrees { llc, varying, .. } = verdict {
            self.agree += 1;
            self.without_programs += usize::from(!row.has_programs);
            self.programs_run += llc.programs_run;
            self.runs += llc.runs;
            self.results += llc.seen.len();
            self.varying += varying;
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            from_llc,
            imported,
            agree,
            without_programs,
            programs_run,
            runs,
            ..
        } = self;
        write!(
            f,
            "{from_llc} load from llc, {imported} imported, {agree} load and agree "
        )?;
        write!(
            f,
            "({without_programs} have no program; {runs} runs of {programs_run} programs)"
        )
    }
}
