//! `tests/run bench`: see `docs/internals/benchmarks.md`.

mod growth;
mod modules;
mod plot;
mod processes;
mod report;
mod targets;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;
use corpus::case::{self, Form};
use corpus::check::{KERNELS, Row};
use corpus::synthetic::Shape;
use corpus::{cache_directory, page, selftests, workspace};

/// Measures the backend against LLVM.
#[derive(Parser)]
struct Arguments {
    /// A folder of .bc or .ll files [default: the kernel's selftests]
    folder: Option<PathBuf>,
    /// The folder's IR is not optimised. With no folder, only that form of the selftests
    #[arg(long)]
    plain: bool,
    /// Only these modules
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    only: Vec<String>,
    /// Only the compile times of the modules, with no guest
    #[arg(long)]
    times: bool,
    /// Only the generated programs, with no guest
    #[arg(long, conflicts_with = "times")]
    generated: bool,
    /// Only the growth of these shapes
    #[arg(long, value_delimiter = ',', value_name = "NAMES", value_parser = Shape::named)]
    #[arg(conflicts_with_all = ["folder", "only", "times", "generated"])]
    shape: Vec<Shape>,
    /// Compile each of those shapes once at this size, for a profiler
    #[arg(long, requires = "shape")]
    size: Option<NonZeroUsize>,
    /// Print their functions as CLIF instead
    #[arg(long, requires = "size")]
    clif: bool,
    /// Put the figures into docs/internals/benchmarks.md
    #[arg(long, conflicts_with_all = ["folder", "plain", "only", "times", "generated", "shape"])]
    write_docs: bool,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    if let Some(size) = arguments.size {
        return (arguments.shape.iter())
            .try_for_each(|&shape| run_once(shape, size.get(), arguments.clif));
    }
    ensure!(
        !cfg!(debug_assertions),
        "times mean something only in a release build"
    );
    if !arguments.shape.is_empty() {
        println!("{}", report::growth(&growth::measure(&arguments.shape)?));
        return Ok(());
    }
    if arguments.generated {
        println!(
            "{}\n{:.1?}",
            report::growth(&growth::measure(&Shape::ALL)?),
            processes::rule_chain()?
        );
        return Ok(());
    }

    let kernels = &KERNELS[..usize::from(!arguments.times)];
    let measure = |form| {
        let folder = match &arguments.folder {
            Some(folder) => folder.clone(),
            None => selftests::build(form, &arguments.only)?,
        };
        let corpus = modules::measure(&case::cases(&folder, form, &arguments.only)?, kernels)?;
        println!("{}", report::by_module(&corpus.modules));
        for failure in corpus.rows.iter().flat_map(Row::failures) {
            println!("left out of the figures: {failure}");
        }
        anyhow::Ok(corpus)
    };
    if arguments.times || arguments.plain || arguments.folder.is_some() {
        let form = if arguments.plain {
            Form::Plain
        } else {
            Form::Optimised
        };
        let modules = measure(form)?.modules;
        println!("{}\n{}", report::times(&modules), report::code(&modules));
        return Ok(());
    }

    let figures = targets::Figures {
        plain: measure(Form::Plain)?,
        optimised: measure(Form::Optimised)?,
        growth: growth::measure(&Shape::ALL)?,
        rule_chain: processes::rule_chain()?,
        embedded_bytes: processes::embedded_size()?,
    };
    let summary = figures.markdown()?;
    println!("{summary}");

    let docs = workspace().join("docs/internals");
    let plot = if arguments.write_docs {
        docs.clone()
    } else {
        cache_directory()
    }
    .join("benchmarks.svg");
    plot::draw(&figures.optimised.modules, &plot)?;
    println!("The plot is {}", plot.display());
    if arguments.write_docs {
        page::write_figures("benchmarks.md", "bench", &summary)?;
    }
    Ok(())
}

fn run_once(shape: Shape, size: usize, as_clif: bool) -> Result<()> {
    if as_clif {
        print!("{}", shape.clif(size)?);
    } else {
        let time = growth::best_time(shape, size, 1)?;
        println!("{} of {size} {}: {time:.2?}", shape.name, shape.unit);
    }
    Ok(())
}
