//! Adds a `Func` or a `Var` to BTF for each symbol, and a `Section` for each data section.

use cranelift_bpf_btf::{self as btf, Btf, Param, SectionVar, Type, TypeId};
use cranelift_codegen::ir::{AbiParam, ArgumentExtension, Signature};
use cranelift_module::{FuncId, Linkage};

use super::layout::Symbol;
use super::{Item, Layout, SectionKind};
use crate::symbols::{Data, FunctionKind};
use crate::{CompiledModule, Error, Result};

/// The type of a `Var`. Any other type stands for itself.
pub(crate) fn variable_type(types: &Btf, id: TypeId) -> Result<TypeId, btf::Error> {
    Ok(match types.get(id)? {
        &Type::Var { ty, .. } => ty,
        _ => id,
    })
}

/// The type of bytes that the user did not describe.
pub(crate) fn plain_type(types: &mut Btf, size: u32) -> TypeId {
    if matches!(size, 1 | 2 | 4 | 8) {
        return types.unsigned(size);
    }
    let byte = types.unsigned(1);
    types.array(byte, size)
}

/// Blanks each function, variable and section that `is_stale` picks, and the tags on them. The
/// ids of other types stay as they are.
pub(crate) fn remove_declarations(types: &mut Btf, is_stale: impl Fn(TypeId, &Type) -> bool) {
    let is_stale = |id, ty: &Type| {
        matches!(
            ty,
            Type::Func { .. } | Type::Var { .. } | Type::Section { .. }
        ) && is_stale(id, ty)
    };
    let stale: Vec<TypeId> = (types.iter())
        .filter(|&(id, ty)| match *ty {
            Type::DeclTag { target, .. } => types.get(target).is_ok_and(|ty| is_stale(target, ty)),
            _ => is_stale(id, ty),
        })
        .map(|(id, _)| id)
        .collect();
    for id in stale {
        (types.replace(id, Type::Const(TypeId::VOID))).expect("the id came from these types");
    }
}

pub(crate) fn describe_symbols(
    module: &CompiledModule,
    layout: &mut Layout,
    types: &mut Btf,
) -> Result<()> {
    let mut describer = Describer {
        module,
        is_claimed: vec![false; types.len()],
        types,
    };
    for symbol in &mut layout.symbols {
        symbol.ty = (describer.describe(symbol))
            .map_err(|error| Error::invalid(module.item_name(symbol.item), error))?;
    }
    let is_claimed = describer.is_claimed;
    remove_declarations(types, |id, _| {
        is_claimed.get(id.get() as usize) == Some(&false)
    });
    describe_sections(layout, types);
    Ok(())
}

pub(super) fn describe_sections(layout: &Layout, types: &mut Btf) {
    for section in layout
        .sections
        .iter()
        .filter(|s| s.kind != SectionKind::Code)
    {
        // A loader lays out the sections of externs.
        let placed = |number: usize| u32::from(section.kind.is_in_elf()) * number as u32;
        let vars: Vec<SectionVar> = (layout.symbols_in(section))
            .filter(|symbol| symbol.ty != TypeId::VOID)
            .map(|symbol| SectionVar {
                var: symbol.ty,
                offset: placed(symbol.offset),
                size: (symbol.size as u32).max(placed(1)),
            })
            .collect();
        if !vars.is_empty() {
            let (name, size) = (section.name.clone(), placed(section.size));
            types.push(Type::Section { name, size, vars });
        }
    }
}

struct Describer<'a> {
    module: &'a CompiledModule,
    types: &'a mut Btf,
    /// For each type that the user added, whether a symbol has taken it as its own.
    is_claimed: Vec<bool>,
}

impl Describer<'_> {
    fn describe(&mut self, symbol: &Symbol) -> Result<TypeId, btf::Error> {
        let symbols = &self.module.symbols;
        let name = symbol.name.clone();
        let linkage = match symbol.linkage {
            _ if symbol.is_extern => btf::Linkage::Extern,
            Linkage::Local => btf::Linkage::Static,
            _ => btf::Linkage::Global,
        };
        let id = match symbol.item {
            Item::Code(index) => self.module.ids.get(index).copied(),
            Item::Import(id) => Some(id),
            Item::Data(id) => {
                let given = match &symbols.data[id] {
                    Data::Variable(variable) => variable.ty,
                    Data::Map(map) => Some(map.ty),
                    Data::Extern { ty, .. } => *ty,
                    Data::Core { .. } => None,
                };
                let is_anonymous = symbols.declarations.get_data_decl(id).name.is_none();
                let ty = match given {
                    Some(given) => variable_type(self.types, given)?,
                    None if is_anonymous => return Ok(TypeId::VOID),
                    None if symbol.is_extern => self.types.add(Type::Const(TypeId::VOID)),
                    None => plain_type(self.types, symbol.size.max(1) as u32),
                };
                return self.declare(given, Type::Var { name, ty, linkage });
            }
        };
        let given = id.and_then(|id| symbols.functions[id].prototype);
        // From 7.2 the kernel looks for as many arguments as the prototype has.
        let is_as_written = match symbol.item {
            Item::Code(index) => self.module.functions[index].has_plain_convention,
            _ => true,
        };
        let given = given.filter(|_| is_as_written);
        let prototype = match given {
            Some(given) => self.acceptable_prototype(given)?,
            None => self.default_prototype(symbol, id),
        };
        let func = Type::Func {
            name,
            prototype,
            linkage,
        };
        self.declare(given, func)
    }

    /// Puts a declaration in the place of the user's own, which may have tags, or else adds it.
    fn declare(&mut self, given: Option<TypeId>, declaration: Type) -> Result<TypeId, btf::Error> {
        if let Some(id) = given
            && matches!(self.types.get(id)?, Type::Func { .. } | Type::Var { .. })
            && let Some(is_claimed @ false) = self.is_claimed.get_mut(id.get() as usize)
        {
            *is_claimed = true;
            self.types.replace(id, declaration)?;
            return Ok(id);
        }
        Ok(self.types.push(declaration))
    }

    /// The kernel refuses a function with an unnamed parameter, and a global one that takes or gives a float.
    fn acceptable_prototype(&mut self, given: TypeId) -> Result<TypeId, btf::Error> {
        let (result, params) = self.types.prototype(given)?;
        let mut params = params.to_vec();
        for (index, param) in params.iter_mut().enumerate() {
            param.ty = self.without_float(param.ty);
            if param.name.is_empty() && param.ty != TypeId::VOID {
                *param = numbered(index, param.ty);
            }
        }
        let result = self.without_float(result);
        Ok(self.types.add(Type::Prototype { result, params }))
    }

    fn without_float(&mut self, ty: TypeId) -> TypeId {
        match self.types.underlying(ty) {
            Ok((_, &Type::Float { size, .. })) if matches!(size, 2 | 4 | 8) => {
                self.types.unsigned(size)
            }
            _ => ty,
        }
    }

    fn default_prototype(&mut self, symbol: &Symbol, id: Option<FuncId>) -> TypeId {
        let symbols = &self.module.symbols;
        let compiled = match symbol.item {
            Item::Code(index) => Some(&self.module.functions[index]),
            _ => None,
        };
        let (result, params) = match id {
            Some(id) if compiled.is_none_or(|function| function.has_plain_convention) => {
                let signature = &symbols.declarations.get_function_decl(id).signature;
                self.plain_prototype(symbol, &symbols.functions[id].kind, signature)
            }
            _ => {
                let word = self.types.unsigned(8);
                let count =
                    compiled.map_or(0, |it| (it.argument_registers + it.stack_arguments).into());
                (
                    word,
                    (0..count).map(|index| numbered(index, word)).collect(),
                )
            }
        };
        self.types.add(Type::Prototype { result, params })
    }

    fn plain_prototype(
        &mut self,
        symbol: &Symbol,
        kind: &FunctionKind,
        signature: &Signature,
    ) -> (TypeId, Vec<Param>) {
        let mut params = Vec::with_capacity(signature.params.len());
        for param in &signature.params {
            let ty = self.integer(param);
            for _ in 0..param.value_type.bytes().div_ceil(8) {
                params.push(numbered(params.len(), ty));
            }
        }
        if let (FunctionKind::Program { .. }, Some(first)) = (kind, params.first_mut()) {
            *first = Param::new("ctx", self.types.pointer(TypeId::VOID));
        }
        let result = match (signature.returns.first(), kind) {
            (Some(_), FunctionKind::Extern(source)) if source.returns_bool => self.types.boolean(),
            (Some(result), _) => self.integer(result),
            // A static linker compares these with another object's prototype.
            (None, _) if symbol.is_extern || symbol.linkage == Linkage::Hidden => TypeId::VOID,
            // The kernel wants an integer from a global function, and from one with a tail call.
            (None, _) => self.types.signed(4),
        };
        (result, params)
    }

    fn integer(&mut self, param: &AbiParam) -> TypeId {
        let bytes = param.value_type.bytes().clamp(1, 8);
        match param.extension {
            ArgumentExtension::Uext => self.types.unsigned(bytes),
            ArgumentExtension::None if bytes < 4 => self.types.unsigned(bytes),
            _ => self.types.signed(bytes),
        }
    }
}

fn numbered(index: usize, ty: TypeId) -> Param {
    Param::new(format!("arg{index}"), ty)
}
