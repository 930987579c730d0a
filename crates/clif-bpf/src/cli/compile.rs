//! `clif-bpf compile`

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::mem::ManuallyDrop;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use cranelift_bpf::asm::{self, CallTarget, Inst, WideImm};
use cranelift_bpf::{CompiledModule, Endianness, RelocationKind, RelocationTarget};

use super::{Input, TargetArgs, Warnings, WrongCall, output};

#[derive(Args)]
pub struct Compile {
    /// The .clif file, or LLVM bitcode
    file: PathBuf,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// What to write
    #[arg(long, value_enum, default_value = "obj")]
    emit: Emit,
    /// Compile only this function and what it refers to
    #[arg(long, value_name = "NAME")]
    function: Option<String>,
    /// Print the output of each pass to standard error
    #[arg(long)]
    show_passes: bool,
    /// The file name in the object's line information [default: <clif>]
    #[arg(long, value_name = "NAME")]
    source_name: Option<String>,
    /// Leave line information out of the object
    #[arg(long, conflicts_with = "source_name")]
    no_line_info: bool,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    warnings: Warnings,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Emit {
    /// An ELF object
    Obj,
    /// Assembly text
    Asm,
    /// The bare instructions
    Raw,
}

impl Compile {
    pub fn run(self) -> Result<()> {
        let destination = self
            .output
            .as_deref()
            .filter(|path| path.as_os_str() != "-");
        match destination {
            Some(path) if output::is_same_file(path, &self.file) => {
                bail!(WrongCall(format!(
                    "the output {} is the input file",
                    path.display()
                )));
            }
            None if self.emit != Emit::Asm && std::io::stdout().is_terminal() => {
                bail!(WrongCall(
                    "the output is binary: name a file with -o, or use --emit asm".into()
                ));
            }
            _ => {}
        }

        let (file, mut options) = Input::read(&self.file, &self.target, &self.warnings)?;
        let is_for_clif =
            self.function.is_some() || self.no_line_info || self.source_name.is_some();
        if is_for_clif && file.as_clif().is_none() {
            bail!(WrongCall(
                "--function, --source-name and --no-line-info are for CLIF, not for bitcode".into()
            ));
        }
        // The process is about to end, so these are not freed piece by piece.
        let file = ManuallyDrop::new(file);
        options.keep_passes = self.show_passes;
        options.source_name =
            (self.source_name.or(options.source_name)).filter(|_| !self.no_line_info);
        let function = self
            .function
            .as_deref()
            .map(|name| name.trim_start_matches('%'));
        let module = ManuallyDrop::new(file.compile(function, &options)?);
        if self.no_line_info && !module.warnings().is_empty() {
            // Only source locations can tell the lines.
            let located = file.compile(function, &options.config.into())?;
            self.warnings.report_module(&file, &located);
        } else {
            self.warnings.report_module(&file, &module);
        }
        for function in module.functions().iter().filter(|_| self.show_passes) {
            for (pass, text) in &function.passes {
                output::report(format_args!(
                    ";; {} after {pass}\n{}\n",
                    function.name,
                    text.trim_end()
                ));
            }
        }

        let bytes = match self.emit {
            Emit::Obj => file.emit(&module)?,
            Emit::Asm => assembly(&module).into_bytes(),
            Emit::Raw => {
                let entry = function.or(file.programs().first().map(|&(name, _)| name));
                raw(&module, entry, options.config.endianness, &self.warnings)
            }
        };
        self.warnings.check()?;
        match destination {
            Some(path) => output::to_file(path, &bytes),
            None => output::to_stdout(&bytes),
        }
    }
}

fn assembly(module: &CompiledModule) -> String {
    let (mut blocks, functions) = (Vec::new(), module.functions());
    // These would repeat a name, and are never in the object.
    let general_forms = BTreeSet::from_iter(functions.iter().filter_map(|it| it.general_form));
    for (_, function) in (functions.iter().enumerate()).filter(|it| !general_forms.contains(&it.0))
    {
        let mut block = format!(
            "{}:  ; slots {}, frame {}\n",
            function.name,
            function.slots(),
            function.frame_size
        );
        for guard in &function.guards {
            let line = module
                .source_line(guard.location)
                .map(|it| format!(" at line {}", it.line));
            block += &format!("    ; guard{}: {}\n", line.unwrap_or_default(), guard.kind);
        }
        block.extend(
            module
                .listing(function)
                .lines()
                .map(|line| format!("    {}\n", line.trim())),
        );
        blocks.push(block);
    }
    blocks.join("\n")
}

/// Every function but those that were inlined away, `entry` first, with the calls between them resolved.
fn raw(
    module: &CompiledModule,
    entry: Option<&str>,
    endianness: Endianness,
    warnings: &Warnings,
) -> Vec<u8> {
    let functions = module.functions();
    let mut order: Vec<usize> = (0..functions.len()).collect();
    let is_entry = |index: usize| Some(functions[index].name.as_str()) == entry;
    order.retain(|&index| is_entry(index) || !functions[index].is_inlined);
    order.sort_by_key(|&index| !is_entry(index));
    let mut starts = vec![0; functions.len()];
    let mut end = 0;
    for &index in &order {
        starts[index] = end;
        end += functions[index].slots() as i32;
    }

    let mut insts = Vec::new();
    let mut unresolved = BTreeSet::new();
    for index in order {
        if !functions[index].jump_tables.is_empty() {
            unresolved.insert(format!("the jump tables of {}", functions[index].name).into());
        }
        let mut relocations = functions[index].relocations.iter().peekable();
        let mut slot = 0;
        for mut inst in functions[index].insts.iter().copied() {
            while let Some(relocation) = relocations.next_if(|relocation| relocation.slot == slot) {
                let distance = |callee: usize| starts[callee] - starts[index] - slot as i32 - 1;
                match (&relocation.target, relocation.kind, &mut inst) {
                    (&RelocationTarget::Function(callee), RelocationKind::Call, inst) => {
                        *inst = Inst::Call(CallTarget::Local(distance(callee)));
                    }
                    (&RelocationTarget::Function(callee), _, Inst::LoadImm64 { imm, .. }) => {
                        *imm = WideImm::Code(distance(callee));
                    }
                    (target, ..) => drop(unresolved.insert(module.symbol_name(target))),
                }
            }
            slot += inst.slots() as u32;
            insts.push(inst);
        }
    }
    if !unresolved.is_empty() {
        let names = Vec::from_iter(unresolved).join(", ");
        warnings.report(format_args!(
            "raw output has no relocations, so these are left unresolved: {names}"
        ));
    }
    asm::encode(&insts, endianness)
}
