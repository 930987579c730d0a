//! A function to prove, with those that it calls. docs/internals/proofs.md describes the text.

use anyhow::{Context, Result, bail, ensure};
use clif_bpf::Config;
use cranelift_bpf_asm::Endianness;
use cranelift_bpf_codegen::facts::{self, PacketFields};
use cranelift_bpf_codegen::unit::{Role, UnitFunction};
use cranelift_bpf_codegen::{BpfIsa, CompileError, CompiledFunction, Division, Feature, Target};
use cranelift_codegen::settings::{self, Configurable};

/// What every function returns after a trap. No two of its extensions are alike.
pub const TRAP_VALUE: i64 = -0x1234_5679;

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Proof,
    /// A proof for so few operands that it says little of the rules, and so does not count for them.
    NarrowProof,
    /// Random inputs.
    Test,
}

pub struct Case {
    pub text: String,
    /// The first is the one to prove.
    pub functions: Vec<UnitFunction>,
    pub division: Division,
    pub method: Method,
    /// A feature that is taken from every target.
    pub without: Option<Feature>,
    /// A feature of no level, which is given to every target.
    pub with: Option<Feature>,
    /// A part of the error that it must get.
    refusal: Option<Foretold>,
    /// The kind of a warning that it must get, and get for no other target.
    pub warning: Option<Foretold>,
}

/// What the backend must say for some targets.
pub struct Foretold {
    /// Levels and byte orders, of which a target must have one. None stands for all.
    targets: Vec<String>,
    pub text: String,
}

impl Foretold {
    fn new(targets: &[&str], text: &str) -> Self {
        Self {
            targets: targets.iter().map(|&word| word.into()).collect(),
            text: text.into(),
        }
    }

    pub fn applies_to(&self, config: Config) -> bool {
        let order = match config.endianness {
            Endianness::Little => "bpfel",
            Endianness::Big => "bpfeb",
        };
        let level = config.cpu.map(|cpu| cpu.to_string());
        let is_named = |word: &String| word == order || Some(word) == level.as_ref();
        self.targets.is_empty() || self.targets.iter().any(is_named)
    }
}

impl Case {
    pub fn parse(text: &str) -> Result<Self> {
        let bodies = cranelift_reader::parse_functions(text)?;
        ensure!(!bodies.is_empty(), "the case has no function");
        let function = |body: cranelift_codegen::ir::Function| UnitFunction {
            trap_value: TRAP_VALUE,
            // A case that makes a call is there to prove the call.
            inline: Some(false),
            ..UnitFunction::new(body.name.to_string().replace('%', ""), body)
        };
        let mut case = Self {
            text: text.to_owned(),
            functions: bodies.into_iter().map(function).collect(),
            division: Division::Trapping,
            method: Method::Proof,
            without: None,
            with: None,
            refusal: None,
            warning: None,
        };
        for line in text.lines().filter_map(|line| line.strip_prefix(";! ")) {
            case.follow(line)?;
        }
        Ok(case)
    }

    fn follow(&mut self, directive: &str) -> Result<()> {
        let (words, cause) = directive.split_once(": ").unwrap_or((directive, ""));
        match words.split(' ').collect::<Vec<_>>()[..] {
            ["proved"] => self.method = Method::Proof,
            ["fault", ..] | ["no", "filetest"] => {}
            ["narrow"] => self.method = Method::NarrowProof,
            ["tested"] => self.method = Method::Test,
            ["division", "trapping"] => self.division = Division::Trapping,
            ["division", "total"] => self.division = Division::Total,
            ["without", name] => self.without = Some(feature_named(name)?),
            ["with", name] => self.with = Some(feature_named(name)?),
            ["refused", ref targets @ ..] => self.refusal = Some(Foretold::new(targets, cause)),
            ["warned", ref targets @ ..] => self.warning = Some(Foretold::new(targets, cause)),
            [role, name] => {
                let function = (self.functions.iter_mut())
                    .find(|function| name.strip_prefix('%') == Some(&function.name))
                    .with_context(|| format!("no function is named {name}"))?;
                match role {
                    "static" => function.role = Role::Static,
                    "inline" => function.inline = Some(true),
                    "global" => function.role = Role::Global,
                    "program" => {
                        function.role = Role::Program {
                            result_is_checked: false,
                        }
                    }
                    "packet" => {
                        let (start, end, size) = (0, 4, 4);
                        let packet = Some(PacketFields { start, end, size });
                        function.context = Some(facts::Context {
                            packet,
                            writable: None,
                        });
                    }
                    _ => bail!("`{role}` is no role"),
                }
            }
            _ => bail!("`{directive}` is no directive"),
        }
        Ok(())
    }

    /// A part of the error that the backend must give.
    pub fn refusal(&self, config: Config) -> Option<&str> {
        let refusal = self.refusal.as_ref()?;
        refusal.applies_to(config).then_some(&refusal.text)
    }

    /// Also notes the rules that fire.
    pub fn compile(&self, config: Config) -> Result<Vec<CompiledFunction>, CompileError> {
        let isa = self.isa(config, "true").with_pass_output();
        Ok(isa.compile_unit(self.functions.clone(), self, 1)?.0)
    }

    /// Skips that, and Cranelift's verifier.
    pub fn compile_quickly(&self, config: Config) -> Result<Vec<CompiledFunction>, CompileError> {
        let isa = self.isa(config, "false");
        Ok(isa.compile_unit(self.functions.clone(), self, 1)?.0)
    }

    fn isa(&self, config: Config, verifies: &str) -> BpfIsa {
        let mut flags = settings::builder();
        let level = if config.optimise { "speed" } else { "none" };
        for (name, value) in [("opt_level", level), ("enable_verifier", verifies)] {
            flags.set(name, value).expect("Cranelift has this flag");
        }
        let target = self
            .without
            .into_iter()
            .fold(config.target(), Target::without);
        let target = self.with.into_iter().fold(target, Target::with);
        BpfIsa::new(target, settings::Flags::new(flags)).with_division(self.division)
    }
}

fn feature_named(name: &str) -> Result<Feature> {
    let is_named = |feature: &Feature| format!("{feature:?}") == name;
    let feature = Feature::ALL.iter().copied().find(is_named);
    feature.with_context(|| format!("`{name}` is no feature"))
}

/// The text of each case in a file: each paragraph, for every choice that its `;! for` lines offer.
pub fn expand(file: &str) -> Vec<String> {
    let paragraphs = file
        .split("\n\n")
        .filter(|text| text.contains("function %"));
    paragraphs.flat_map(choices).collect()
}

fn choices(text: &str) -> Vec<String> {
    let header = |line| str::strip_prefix(line, ";! for ")?.split_once(" in ");
    let Some((line, (names, rows))) = text.lines().find_map(|line| Some((line, header(line)?)))
    else {
        return vec![format!("{}\n", text.trim_end())];
    };
    let rest = text.replacen(&format!("{line}\n"), "", 1);
    let chosen = |row: &str| {
        let pairs = names.split('/').zip(row.split('/'));
        choices(&pairs.fold(rest.clone(), |text, (name, value)| {
            text.replace(&format!("<{name}>"), value)
        }))
    };
    rows.split(" | ").flat_map(chosen).collect()
}
