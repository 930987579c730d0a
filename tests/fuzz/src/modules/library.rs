//! Builds a case through `BpfModule`.

use cranelift_bpf::Result;
use cranelift_bpf::btf::{self, CoreKind, CoreRelocation};
use cranelift_bpf::codegen::settings::{self, Configurable};
use cranelift_bpf::prelude::*;

use super::case::{
    Case, Core, Host, MAP_ENTRIES, OBJECT_BYTES, Provider, Role, Symbol, Variant,
    declared_contents, function_name,
};
use super::write::{Ids, Names, Task, host_signature, signature_of, write_body};

/// For speed, only the text variants run Cranelift's verifier and regalloc2's checker.
pub fn isa(case: &Case) -> BpfIsa {
    let mut flags = settings::builder();
    let opt_level = if case.config.optimise {
        "speed"
    } else {
        "none"
    };
    for (name, value) in [("opt_level", opt_level), ("enable_verifier", "false")] {
        flags.set(name, value).expect("Cranelift has this flag");
    }
    BpfIsa::new(case.config.target(), settings::Flags::new(flags))
}

pub fn compile(case: &Case, variant: Variant) -> Result<CompiledModule> {
    let mut module = BpfModule::new(isa(case));
    module.set_license("GPL");
    if variant == Variant::Threads {
        module.set_threads(3);
    }
    let (functions, symbols) = case.in_use();
    let mut ids = Ids {
        functions: vec![None; case.functions.len()],
        symbols: vec![None; case.symbols.len()],
    };
    for index in symbols {
        ids.symbols[index] = declare_symbol(&mut module, case, index, &ids)?;
    }
    for index in functions {
        let id = declare_function(&mut module, case, variant, index)?;
        ids.functions[index] = Some(id);
        let task = Task {
            case,
            variant,
            index,
            config: module.bpf_isa().frontend_config(),
        };
        module.build(id, |module, b, params| {
            write_body(task, Names::Library(module, &ids), b, params);
            Ok(())
        })?;
    }
    module.finish()
}

fn declare_function(
    module: &mut BpfModule,
    case: &Case,
    variant: Variant,
    index: usize,
) -> Result<FuncId> {
    let function = &case.functions[index];
    let (name, signature) = (function_name(index), signature_of(case, index));
    let id = match function.role {
        Role::Program { section, .. } => module.declare_program(&name, section, &signature)?,
        Role::Subprogram(linkage) => {
            let id = module.declare_function(&name, linkage, &signature)?;
            if let Some(inline) = variant.inlines(function) {
                module.set_inline(id, inline)?;
            }
            id
        }
    };
    if let Some(value) = function.trap_value {
        module.set_trap_value(id, value)?;
    }
    if let Some(min_bytes) = function.scratch {
        module.use_scratch(id, min_bytes)?;
    }
    Ok(id)
}

/// A helper needs no declaration.
fn declare_symbol(
    module: &mut BpfModule,
    case: &Case,
    index: usize,
    ids: &Ids,
) -> Result<Option<FuncOrDataId>> {
    let name = &case.symbol_name(index);
    let mut description = DataDescription::new();
    description.set_align(8);
    let id = match case.symbols[index] {
        Symbol::Data {
            kind,
            linkage,
            contents,
        } => {
            description.define(declared_contents(kind, contents).into());
            let id = module.declare_data(name, linkage, kind == DataKind::Mutable, false)?;
            module.define_data(id, &description)?;
            module.set_data_kind(id, kind)?;
            id
        }
        Symbol::Cell { target } => {
            let Some(FuncOrDataId::Data(target)) = ids.symbols[target] else {
                unreachable!("a cell comes after its target");
            };
            description.define([0; 8].into());
            let target = module.declare_data_in_data(target, &mut description);
            description.write_data_addr(0, target, 0);
            let id = module.declare_data(name, Linkage::Export, true, false)?;
            module.define_data(id, &description)?;
            id
        }
        Symbol::ExternData { is_kconfig, .. } => {
            let word = module.types_mut().unsigned(8);
            let ty = module.types_mut().array(word, OBJECT_BYTES as u32 / 8);
            let source = if is_kconfig {
                Extern::kconfig()
            } else {
                Extern::kernel()
            };
            module.declare_extern_data(name, Some(ty), source)?
        }
        Symbol::Map { kind, .. } => {
            let definition = MapDefinition::new(kind, 4, OBJECT_BYTES as u32, MAP_ENTRIES);
            module.declare_map(name, definition)?
        }
        Symbol::Core(core) => {
            let relocation = relocation(module.types_mut(), &format!("{name}_type"), core);
            module.declare_core(Some(name), relocation.expect("the type has that member"))?
        }
        Symbol::Extern(host, provider) => {
            let source = match provider {
                Provider::Linker => Extern::linked(),
                Provider::Kernel => Extern::kernel(),
                Provider::Helper => return Ok(None),
            };
            let source = if host == Host::IsOdd {
                source.returning_bool()
            } else {
                source
            };
            let id = module.declare_extern(name, &host_signature(host), source)?;
            return Ok(Some(FuncOrDataId::Func(id)));
        }
    };
    Ok(Some(FuncOrDataId::Data(id)))
}

fn relocation(types: &mut btf::Btf, name: &str, core: Core) -> Result<CoreRelocation, btf::Error> {
    let (kind, fields, path) = match core {
        Core::Offset { fields } => (CoreKind::FieldOffset, fields, format!("m{fields}")),
        Core::Size { fields } => (CoreKind::TypeSize, fields, String::new()),
        Core::Enumerator(value) => {
            let root = types.add(btf::Type::Enum(btf::Enum {
                name: name.into(),
                size: 8,
                is_signed: value < 0,
                values: vec![btf::Enumerator {
                    name: "ONLY".into(),
                    value,
                }],
            }));
            return CoreRelocation::new(types, CoreKind::EnumeratorValue, root, "ONLY");
        }
    };
    let half = types.unsigned(2);
    let names: Vec<_> = (1..=fields).map(|field| format!("m{field}")).collect();
    let members: Vec<_> = names.iter().map(|name| (name.as_str(), half)).collect();
    let root = types.structure(name, &members)?;
    CoreRelocation::new(types, kind, root, &path)
}
