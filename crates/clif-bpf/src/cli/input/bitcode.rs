//! A file of LLVM bitcode.

use anyhow::{Context, Result};
use cranelift_bpf::{BpfModule, CompiledModule, FuncId, Linkage, Module};
use cranelift_bpf_bitcode::Reader;
use cranelift_codegen::ir::Signature;

use crate::header::Division;
use crate::test::PacketKind;
use crate::{Options, wrapper};

pub struct Bitcode {
    pub name: String,
    bytes: Vec<u8>,
    /// Those that it defines, but for the static ones.
    pub functions: Vec<Function>,
    /// The first symbol that it needs from the kernel or from another object.
    pub first_import: Option<String>,
    pub map_entries: Vec<(String, u32, String)>,
    /// Whether its maps are to be unpinned and empty.
    pub is_trial: bool,
    /// Whether its sections are to have the names that aya knows.
    pub is_for_aya: bool,
}

pub struct Function {
    id: FuncId,
    pub name: String,
    pub signature: Signature,
    pub section: Option<String>,
}

impl Bitcode {
    /// The file's own byte order holds unless `is_order_chosen`.
    pub fn new(
        name: String,
        bytes: Vec<u8>,
        options: &mut Options,
        is_order_chosen: bool,
    ) -> Result<Self> {
        let mut reader = Reader::new();
        reader.add(&name, &bytes)?;
        if let Some(own) = reader.endianness().filter(|_| !is_order_chosen) {
            options.config.endianness = own;
        }
        let mut module = reader.read(options.isa(Division::Total))?;
        drop(reader);
        let declarations = module.declarations();
        let functions = (declarations.get_functions())
            .filter(|(_, it)| !matches!(it.linkage, Linkage::Import | Linkage::Local))
            .map(|(id, it)| Function {
                id,
                name: it.linkage_name(id).into(),
                signature: it.signature.clone(),
                section: module.section_of(id).map(String::from),
            })
            .collect();
        let first_import = (declarations
            .get_functions()
            .map(|(_, it)| (&it.name, it.linkage)))
        .chain(
            declarations
                .get_data_objects()
                .map(|(_, it)| (&it.name, it.linkage)),
        )
        .find_map(|(name, linkage)| name.clone().filter(|_| linkage == Linkage::Import));
        Ok(Self {
            name,
            bytes,
            functions,
            first_import,
            map_entries: module.reset_maps(),
            is_trial: false,
            is_for_aya: false,
        })
    }

    pub fn function(&self, name: &str) -> Option<&Function> {
        self.functions.iter().find(|function| function.name == name)
    }

    /// The whole file, with the wrapper of a function if one is given.
    pub fn compile(&self, wrapped: Option<&Function>, options: &Options) -> Result<CompiledModule> {
        let mut reader = Reader::new();
        reader.add(&self.name, &self.bytes)?;
        let mut module = reader.read(options.isa(Division::Total))?;
        self.adapt(&mut module, wrapped, options)
            .and_then(|()| Ok(module.finish()?))
            .with_context(|| self.name.clone())
    }

    fn adapt(
        &self,
        module: &mut BpfModule,
        wrapped: Option<&Function>,
        options: &Options,
    ) -> Result<()> {
        module.set_guards(options.config.guards);
        if self.is_trial {
            module.reset_maps();
        }
        for function in self.functions.iter().filter(|_| self.is_for_aya) {
            if function.section.as_deref().and_then(PacketKind::of_section) == Some(PacketKind::Tc)
            {
                module.set_section(function.id, "classifier")?;
            }
        }
        match wrapped {
            Some(function) => wrapper::define(module, &function.name, &function.signature),
            None => Ok(()),
        }
    }
}
