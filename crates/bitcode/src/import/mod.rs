//! Fills a module with all that its roots reach.

mod contents;
mod functions;
mod inlining;
mod maps;
mod variables;

use std::collections::VecDeque;

use cranelift_bpf::{BpfIsa, BpfModule, Extern, Linkage, Module as _};
use rustc_hash::{FxHashMap, FxHashSet};

use self::inlining::Inlining;
use crate::debug::DebugInfo;
use crate::error::{Cause, Outcome, Result, unsupported};
use crate::input::{FileId, Inputs};
use crate::ir::{self, GlobalId, GlobalKind};
use crate::link::{Item, Linker};
use crate::translate::{ARENA, Symbol};

/// Generics give names that are longer than a module takes.
const LONGEST_NAME: usize = 1024;

/// The module, and its functions as text if `is_listed`.
pub(crate) fn import(
    inputs: &Inputs,
    exports: Option<&[String]>,
    isa: BpfIsa,
    is_listed: bool,
) -> Result<(BpfModule, String)> {
    let mut importer = Importer {
        linker: Linker::new(inputs, isa.target().endianness())?,
        module: BpfModule::new(isa),
        debug: DebugInfo::default(),
        exports: exports.map(|names| names.iter().map(String::as_str).collect()),
        symbols: FxHashMap::default(),
        namesakes: FxHashMap::default(),
        pending: VecDeque::new(),
        inlining: Inlining::default(),
        data_bytes: 0,
        listing: is_listed.then(String::new),
    };
    if exports.is_none() {
        importer.module.allow_linked_arena();
    }
    for root in importer.linker.roots(exports)? {
        if root.global().section.as_deref() == Some("license") {
            importer
                .set_license(root)
                .map_err(|cause| root.error(cause))?;
        } else {
            importer.symbol(root)?;
        }
    }
    while let Some((item, symbol)) = importer.pending.pop_front() {
        match symbol {
            Symbol::Function(id) => importer.define_function(item, id)?,
            Symbol::Data(id) => importer
                .define_variable(item, id)
                .map_err(|cause| item.error(cause))?,
            Symbol::CoreValue(_) => {}
        }
    }
    for id in importer.inlining.chosen() {
        let outcome = importer.module.set_inline(id, true);
        outcome.map_err(|error| Cause::from(error).in_file("the linked module"))?;
    }
    Ok((importer.module, importer.listing.unwrap_or_default()))
}

struct Importer<'r, 'a> {
    linker: Linker<'r, 'a>,
    module: BpfModule,
    debug: DebugInfo<'r>,
    /// `None` if a linker may follow.
    exports: Option<FxHashSet<&'r str>>,
    symbols: FxHashMap<(FileId, GlobalId), Symbol>,
    /// How many static symbols have wanted each name.
    namesakes: FxHashMap<String, u32>,
    /// What is declared, and still to be defined.
    pending: VecDeque<(Item<'r>, Symbol)>,
    inlining: Inlining,
    data_bytes: u64,
    listing: Option<String>,
}

impl<'r> Importer<'r, '_> {
    /// The symbol that a use of `used` refers to. It is declared on the first use.
    fn symbol(&mut self, used: Item<'r>) -> Result<Symbol> {
        if let Some(&symbol) = self.symbols.get(&(used.file, used.id)) {
            return Ok(symbol);
        }
        let item = self.linker.resolve(used)?;
        let symbol = match self.symbols.get(&(item.file, item.id)) {
            Some(&symbol) => symbol,
            None => self.declare(item).map_err(|cause| item.error(cause))?,
        };
        self.symbols
            .extend([used, item].map(|it| ((it.file, it.id), symbol)));
        Ok(symbol)
    }

    /// [`symbol`](Self::symbol), for a user whose own place says more than a declaration's.
    fn needed(&mut self, used: Item<'r>) -> Outcome<Symbol> {
        self.symbol(used).map_err(|error| match error.cause {
            Cause::Undefined(_) => error.cause,
            _ => error.into(),
        })
    }

    fn declare(&mut self, item: Item<'r>) -> Outcome<Symbol> {
        match (item.global().address_space, &item.global().kind) {
            (0, _) => {}
            (ARENA, GlobalKind::Variable { .. }) => {}
            _ => return Err(unsupported("a global in this address space")),
        }
        let symbol = match item.global().kind {
            GlobalKind::Function { attributes, .. } => {
                Symbol::Function(self.declare_function(item, item.module.attributes(attributes))?)
            }
            _ => self.declare_variable(item)?,
        };
        if item.global().is_defined() {
            self.pending.push_back((item, symbol));
        }
        Ok(symbol)
    }

    /// The name and linkage that a definition has in the module.
    fn name_and_linkage(&mut self, item: Item<'r>) -> (String, Linkage) {
        let global = item.global();
        let is_exported = self
            .exports
            .as_ref()
            .map(|names| names.contains(&*global.name));
        let is_function = matches!(global.kind, ir::GlobalKind::Function { .. });
        let linkage = match global.linkage {
            _ if global.is_local() || is_exported == Some(false) => Linkage::Local,
            ir::Linkage::Mergeable if is_exported.is_none() => Linkage::Local,
            // Only of a function does a loader ask whether it is hidden.
            ir::Linkage::Weak if !(global.is_hidden && is_function) => Linkage::Preemptible,
            _ if global.is_hidden => Linkage::Hidden,
            _ => Linkage::Export,
        };
        match linkage {
            Linkage::Local => (self.static_name(item), linkage),
            _ => (global.name.to_string(), linkage),
        }
    }

    /// A readable name that nothing else has.
    fn static_name(&mut self, item: Item<'r>) -> String {
        let (global, wanted) = (item.global(), item.readable_name());
        let wanted = match &wanted[..wanted.floor_char_boundary(LONGEST_NAME)] {
            "" => "unnamed",
            wanted => wanted,
        };
        let count = self.namesakes.entry(wanted.into()).or_default();
        loop {
            *count += 1;
            let name = match *count {
                1 => wanted.into(),
                count => format!("{wanted}.{count}"),
            };
            let is_own = !global.is_local() && name == global.name;
            if (is_own || !self.linker.is_external_name(&name))
                && self.module.get_name(&name).is_none()
            {
                return name;
            }
        }
    }

    /// Who provides what no file defines.
    fn provider(&self, item: Item) -> Outcome<Extern> {
        let global = item.global();
        let is_weak = global.linkage == ir::Linkage::Weak;
        let provider = match global.section.as_deref() {
            Some(".ksyms") => Extern::kernel(),
            Some(".kconfig") => Extern::kconfig(),
            _ if self.exports.is_none() || is_weak => Extern::linked(),
            _ => return Err(Cause::Undefined(item.readable_name().into())),
        };
        Ok(if is_weak { provider.weak() } else { provider })
    }
}
