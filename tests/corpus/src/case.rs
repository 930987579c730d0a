//! One module of LLVM IR, and what each compiler makes of it.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use cranelift_bpf::codegen::settings::{self, Configurable};
use cranelift_bpf::{
    BpfIsa, BpfModule, CompiledModule, Cpu, Division, Feature, KernelVersion, Target,
};
use cranelift_bpf_bitcode::Reader;
use guest::{Guest, Kernel};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{cache_directory, llvm, run};

/// How the backend is asked to compile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Options {
    /// The level, for llc too.
    pub cpu: Cpu,
    /// The kernel all of whose features are used, if any.
    pub kernel: Option<KernelVersion>,
    /// Whether `opt_level` is `speed`, not `none`.
    pub optimise: bool,
    /// Whether Cranelift's verifier and regalloc2's checker run.
    pub verify: bool,
}

impl Options {
    /// Optimised, and with no verifier, as LLVM's code generator runs.
    pub fn new(cpu: Cpu) -> Self {
        Self {
            cpu,
            kernel: None,
            optimise: true,
            verify: false,
        }
    }

    /// The same for a guest. The newest gets v4, and all else that it has.
    pub fn in_guest(self, guest: &Guest) -> Self {
        let (major, minor) = guest.version();
        match guest.kernel() {
            Kernel::Newest => Self {
                cpu: Cpu::V4,
                kernel: Some(KernelVersion::new(major, minor)),
                ..self
            },
            _ => self,
        }
    }

    /// The code generator.
    pub fn isa(self) -> Result<BpfIsa> {
        let mut flags = settings::builder();
        flags.set("opt_level", if self.optimise { "speed" } else { "none" })?;
        flags.set("enable_verifier", &self.verify.to_string())?;
        flags.set("regalloc_checker", &self.verify.to_string())?;
        // llc takes `may_goto` and arenas at any level, leaves the depth of a chain of calls for the
        // kernel to judge, and gives division by zero no meaning.
        let target = Target::for_cpu(self.cpu)
            .with(Feature::MayGoto)
            .with(Feature::Arenas)
            .with(Feature::CompactFrames);
        let target = self.kernel.map_or(target, Target::for_kernel);
        Ok(BpfIsa::new(target, settings::Flags::new(flags)).with_division(Division::Total))
    }
}

/// How far a module's IR has been taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Clang has optimised it, and the peer is `llc -O2`.
    Optimised,
    /// It is as the front end wrote it, and the peer is `opt -O2` and then `llc -O2`.
    Plain,
}

/// A file of bitcode, or of textual IR.
pub struct Case {
    /// The file's name, less its extension.
    pub name: String,
    /// The file.
    pub source: PathBuf,
    /// Its form.
    pub form: Form,
    cache: PathBuf,
}

/// The `.bc` and `.ll` files in `folder`, in order of name. If `names` has any, only those.
pub fn cases(folder: &Path, form: Form, names: &[String]) -> Result<Vec<Case>> {
    let folder = folder
        .canonicalize()
        .with_context(|| format!("cannot open {}", folder.display()))?;
    let peer = if form == Form::Plain { "opt" } else { "llc" };
    let cache = cache_directory().join(format!("{peer}/{:016x}", hash(&folder)));
    let mut cases = Vec::new();
    for entry in fs::read_dir(&folder)? {
        let source = entry?.path();
        let name = source.file_stem().unwrap_or_default().display().to_string();
        if source
            .extension()
            .is_some_and(|extension| extension == "bc" || extension == "ll")
            && (names.is_empty() || names.contains(&name))
        {
            let cache = cache.join(&name);
            cases.push(Case {
                name,
                source,
                form,
                cache,
            });
        }
    }
    for name in names {
        let is_found = cases.iter().any(|case| case.name == *name);
        ensure!(is_found, "{} has no {name}.bc", folder.display());
    }
    ensure!(!cases.is_empty(), "{} has no .bc files", folder.display());
    cases.sort_by(|first, second| first.name.cmp(&second.name));
    Ok(cases)
}

impl Case {
    /// The value of `make`, which is kept until the source or `key` changes.
    pub fn cached<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        key: impl Hash,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (path, key) = (
            self.cache.join(name),
            hash((key, self.source.metadata()?.modified()?)),
        );
        if let Ok(bytes) = fs::read(&path)
            && let Ok((old_key, value)) = postcard::from_bytes::<(u64, T)>(&bytes)
            && old_key == key
        {
            return Ok(value);
        }
        fs::create_dir_all(&self.cache)?;
        let value = make()?;
        fs::write(path, postcard::to_stdvec(&(key, &value))?)?;
        Ok(value)
    }

    fn is_text(&self) -> bool {
        self.source
            .extension()
            .is_some_and(|extension| extension == "ll")
    }

    /// The IR as text.
    pub fn text(&self) -> Result<String> {
        Ok(String::from_utf8(match self.is_text() {
            true => fs::read(&self.source)?,
            false => run(Command::new("llvm-dis-22")
                .arg(&self.source)
                .args(["-o", "-"]))?,
        })?)
    }

    /// The bitcode as the reader gets it, which is as clang wrote it.
    pub fn input(&self) -> Result<Vec<u8>> {
        Ok(match self.is_text() {
            true => fs::read(self.cached_bitcode("input", str::to_owned)?)?,
            false => fs::read(&self.source)?,
        })
    }

    fn cached_bitcode(&self, name: &str, edit: fn(&str) -> String) -> Result<PathBuf> {
        let path = self.cache.join(format!("{name}.bc"));
        self.cached(&format!("{name}.made"), (), || {
            let text = edit(&self.text()?);
            llvm::Module::parse(text.as_bytes())?.write_bitcode(&path)
        })
        .with_context(|| self.source.display().to_string())?;
        Ok(path)
    }

    fn bitcode(&self) -> Result<PathBuf> {
        self.cached_bitcode("module", without_dwarf)
    }

    fn bitcode_for_llc(&self) -> Result<PathBuf> {
        if self.form == Form::Optimised {
            return self.bitcode();
        }
        let path = self.cache.join("optimised.bc");
        self.cached("optimised.made", (), || {
            let mut opt = Command::new("opt-22");
            run(opt.arg("-O2").arg(self.bitcode()?).arg("-o").arg(&path)).map(drop)
        })?;
        Ok(path)
    }

    /// The IR as LLVM gets it, freshly read.
    pub fn ir_for_llvm(&self) -> Result<llvm::Module> {
        llvm::Module::parse(&fs::read(self.bitcode()?)?)
    }

    /// The same, but that structs have no members.
    pub fn ir_without_types(&self) -> Result<llvm::Module> {
        let path = self.cached_bitcode("code", |text| without_members(&without_dwarf(text)))?;
        llvm::Module::parse(&fs::read(path)?)
    }

    /// The object of `llc -O2`, or the first line of its refusal.
    pub fn llc(&self, cpu: Cpu) -> Result<Result<Vec<u8>, String>> {
        self.cached(&format!("object.{cpu}"), (), || {
            let mut llc = Command::new("llc-22");
            llc.args([
                "-O2",
                &format!("-mcpu={cpu}"),
                "-filetype=obj",
                "-stack-size-section",
                "-o",
                "-",
            ]);
            let output = llc
                .arg(self.bitcode_for_llc()?)
                .output()
                .context("cannot run llc-22")?;
            let errors = String::from_utf8_lossy(&output.stderr);
            Ok(match output.status.success() {
                true => Ok(output.stdout),
                false => Err(errors.lines().next().unwrap_or_default().into()),
            })
        })
        .with_context(|| self.source.display().to_string())
    }

    /// Whether `llc -O0` takes the module. Some of its refusals end the process that it runs in.
    pub fn compiles_unoptimised(&self) -> Result<bool> {
        self.cached("compiles.O0", (), || {
            let mut llc = Command::new("llc-22");
            llc.args(["-O0", "-mcpu=v3", "-filetype=obj", "-o", "-"])
                .arg(self.bitcode()?);
            Ok(llc.output().context("cannot run llc-22")?.status.success())
        })
    }
}

/// Leaves the debug information that both compilers write: BTF, with source lines.
///
/// The locations of variables serve only DWARF. LLVM writes no DWARF for a module that asks for
/// CodeView in its place, and writes CodeView only for Windows.
fn without_dwarf(text: &str) -> String {
    let lines = text.split_inclusive('\n');
    let kept: String = lines
        .filter(|line| !line.trim_start().starts_with("#dbg_"))
        .collect();
    kept.replace(r#"!"Dwarf Version""#, r#"!"CodeView""#)
}

/// One pointer to a kernel struct brings in 30,000 nodes, from which LLVM derives BTF.
fn without_members(text: &str) -> String {
    let mut kept = String::new();
    for line in text.split_inclusive('\n') {
        let list = line
            .split_once(", elements: !")
            .or_else(|| line.split_once(", enums: !"));
        match list.filter(|_| line.starts_with('!')) {
            Some((head, tail)) => {
                kept.extend([head, tail.trim_start_matches(|c: char| c.is_ascii_digit())])
            }
            None => kept.push_str(line),
        }
    }
    kept
}

/// Reads bitcode for the backend.
pub fn import(bitcode: &[u8], options: Options) -> Result<BpfModule> {
    let mut reader = Reader::new();
    reader.add("input.bc", bitcode)?;
    reader
        .read(options.isa()?)
        .map_err(|error| anyhow!("{}", error.cause).context(error.symbol.unwrap_or_default()))
}

/// Compiles a module to an object. A panic is an error too, so that one fault does not hide the rest.
pub fn finish(module: BpfModule) -> Result<(CompiledModule, Vec<u8>)> {
    let compile = std::panic::AssertUnwindSafe(|| {
        let compiled = module.finish()?;
        let object = compiled.emit()?;
        Ok((compiled, object))
    });
    std::panic::catch_unwind(compile).map_err(|_| anyhow!("the backend panicked"))?
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
