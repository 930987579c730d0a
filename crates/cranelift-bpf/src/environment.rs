//! Tells the code generator what each name stands for.

use std::borrow::Cow;
use std::ops::Range;

use cranelift_bpf_btf::{Btf, CoreKind, Param, Type};
use cranelift_bpf_codegen::body::same_types;
use cranelift_bpf_codegen::facts::{Custody, MapShape, Object, Prototype, Resource};
use cranelift_bpf_codegen::unit::{CallResult, Callee, CoreForm, Environment, Symbol};
use cranelift_codegen::ir::{Signature, SourceLoc, UserExternalName};
use cranelift_module::{FuncId, FuncOrDataId, Linkage};

use crate::bpf_module::THROW;
use crate::core_fields::CoreFields;
use crate::imports::{intrinsic_at, intrinsic_named, namespace};
use crate::object::Layout;
use crate::source::SourceLines;
use crate::symbols::{Data, FunctionKind, MapSymbol, Provider, Symbols, Variable};
use crate::{DataKind, Helper, MapDefinition, MapType, Name, Target, helper};

/// The kernel's functions that have the declaration tag `bpf_fastcall`, as of Linux 7.3.
const FAST_FUNCTIONS: [&str; 2] = ["bpf_cast_to_kern_ctx", "bpf_rdonly_cast"];

/// The kernel's functions that check a number themselves, though it follows a pointer as a size would.
/// Each has a bit for each such argument.
const UNCHECKED_ARGS: [(&str, u8); 4] = [
    ("bpf_dynptr_slice", 0b10),
    ("bpf_dynptr_slice_rdwr", 0b10),
    ("bpf_dynptr_adjust", 0b110),
    ("bpf_iter_num_new", 0b110),
];

pub(crate) struct Names<'a> {
    symbols: &'a Symbols,
    types: &'a Btf,
    /// Of the data that has its place already.
    layout: &'a Layout,
    fields: CoreFields<'a>,
    lines: &'a SourceLines,
    target: Target,
    has_arena: bool,
}

impl<'a> Names<'a> {
    pub fn new(
        symbols: &'a Symbols,
        layout: &'a Layout,
        types: &'a Btf,
        lines: &'a SourceLines,
        target: Target,
    ) -> Self {
        Self {
            symbols,
            types,
            layout,
            fields: CoreFields::new(symbols, types),
            lines,
            target,
            has_arena: symbols.has_linked_arena || symbols.arenas().next().is_some(),
        }
    }

    fn declared_callee(&self, id: FuncId, signature: &Signature) -> Result<Callee, String> {
        let function = &self.symbols.functions[id];
        let callee = match (&function.kind, function.index) {
            (FunctionKind::Helper(helper), _) => return helper.checked(signature, self.target),
            (_, Some(index)) => Callee::Local(index),
            (FunctionKind::Extern(source), _) if source.returns_bool => Callee::External {
                result: CallResult::Bool,
            },
            _ => Callee::External {
                result: CallResult::Unknown,
            },
        };
        let declared = &self.symbols.declarations.get_function_decl(id).signature;
        if same_types(declared, signature) {
            return Ok(callee);
        }
        Err(format!(
            "`{}` is used with the signature `{signature}`, but was declared as `{declared}`",
            self.symbols.function_name(id)
        ))
    }

    fn built_in_callee(&self, name: &Name, signature: &Signature) -> Result<Callee, String> {
        let (helper, intrinsic) = match name {
            Name::Text(text) => (Helper::from_symbol(text), intrinsic_named(text)),
            Name::User(user) => match user.namespace {
                namespace::HELPER => (Helper::from_number(user.index as i32), None),
                namespace::HELPER_NUMBER => return Ok(helper::by_number(user.index as i32)),
                namespace::INTRINSIC => (None, intrinsic_at(user.index)),
                _ => (None, None),
            },
            _ => (None, None),
        };
        match (helper, intrinsic, name) {
            (Some(helper), ..) => helper.checked(signature, self.target),
            (_, Some(intrinsic), _) => Ok(Callee::Intrinsic(intrinsic)),
            (.., Name::Text(text)) if text.starts_with("bpf_") => Err(format!(
                "unknown helper `{text}`: if it is a kernel function, declare it as an extern"
            )),
            _ => Err(format!(
                "the function `{name}` is neither defined nor declared as an extern"
            )),
        }
    }
}

impl Environment for Names<'_> {
    fn thrower(&self) -> Option<Name> {
        Some(Name::Text(THROW.into()))
    }

    fn callee(&self, name: &Name, signature: &Signature) -> Result<Callee, String> {
        match self.symbols.find(name) {
            Some(FuncOrDataId::Func(id)) => self.declared_callee(id, signature),
            Some(FuncOrDataId::Data(id)) => Err(format!(
                "`{}` is not a function",
                self.symbols.data_name(id)
            )),
            None => self.built_in_callee(name, signature),
        }
    }

    fn symbol(&self, name: &Name) -> Result<Symbol<'_>, String> {
        let id = match self.symbols.find(name) {
            Some(FuncOrDataId::Data(id)) => id,
            Some(FuncOrDataId::Func(id)) => {
                return Err(format!(
                    "`{}` is a function: take its address with `func_addr`",
                    self.symbols.function_name(id)
                ));
            }
            None => return Err(format!("no map or data is declared as `{name}`")),
        };
        Ok(match &self.symbols.data[id] {
            // To the verifier its address is any number.
            Data::Variable(variable) if variable.kind == DataKind::Arena => Symbol::Opaque,
            // A linker may choose another object's contents for weak data.
            Data::Variable(_) if self.symbols.data_linkage(id) == Linkage::Preemptible => {
                Symbol::Data
            }
            Data::Variable(variable) if variable.kind == DataKind::Const => Symbol::Constant {
                bytes: &variable.bytes,
                relocated: &variable.relocated,
            },
            Data::Variable(_) => match self.layout.place_of(id) {
                Some((section, offset)) => Symbol::Placed {
                    section: section as u32,
                    offset: offset as u32,
                },
                None => Symbol::Data,
            },
            Data::Extern { .. } => Symbol::Opaque,
            Data::Map(map) => Symbol::Map {
                holds_bytes: map.definition.map_type.holds_bytes(),
            },
            Data::Core {
                relocation,
                local_value,
            } => Symbol::Core {
                local_value: *local_value,
                form: match relocation.kind() {
                    CoreKind::FieldOffset if let Some(form) = self.fields.form(id) => form,
                    CoreKind::EnumeratorValue => CoreForm::Wide,
                    CoreKind::LocalTypeId | CoreKind::TargetTypeId => CoreForm::TypeId,
                    _ => CoreForm::Narrow,
                },
            },
        })
    }

    fn address_in(&self, name: &Name, offset: usize) -> Option<(UserExternalName, i64)> {
        let FuncOrDataId::Data(id) = self.symbols.find(name)? else {
            return None;
        };
        let Data::Variable(Variable { pointers, .. }) = &self.symbols.data[id] else {
            return None;
        };
        let pointer = &pointers[pointers
            .binary_search_by_key(&offset, |it| it.offset)
            .ok()?];
        match pointer.target {
            // What is loaded is an arena's user address, and its symbol is the kernel's.
            FuncOrDataId::Data(target) if !self.symbols.is_of_kind(target, DataKind::Arena) => {
                Some((
                    UserExternalName::new(namespace::DATA, target.as_u32()),
                    pointer.addend,
                ))
            }
            _ => None,
        }
    }

    fn addresses_in(&self, name: &Name) -> &[Range<usize>] {
        match self.symbols.find(name) {
            Some(FuncOrDataId::Data(id))
                if let Data::Variable(variable) = &self.symbols.data[id]
                    && !variable.relocated.is_empty()
                    && !variable.is_struct_ops() =>
            {
                &variable.relocated
            }
            _ => &[],
        }
    }

    fn path_within(&self, name: &Name, offset: i64) -> Option<String> {
        match self.symbols.find(name)? {
            FuncOrDataId::Data(id)
                if let Data::Core { relocation, .. } = &self.symbols.data[id] =>
            {
                self.fields.path_within(relocation, offset)
            }
            _ => None,
        }
    }

    fn line(&self, location: SourceLoc) -> u32 {
        self.lines.get(location).map_or(0, |it| it.line)
    }

    fn object(&self, name: &Name) -> Option<Object> {
        let FuncOrDataId::Data(id) = self.symbols.find(name)? else {
            return None;
        };
        match &self.symbols.data[id] {
            Data::Variable(variable) if variable.kind == DataKind::Arena => None,
            Data::Variable(variable) => Some(Object::Data {
                size: variable.bytes.len().try_into().ok()?,
                is_writable: variable.kind.is_writable(),
            }),
            Data::Map(MapSymbol { definition, .. }) => Some(Object::Map(
                shape(definition),
                definition.inner.as_deref().map(shape),
            )),
            Data::Extern { source, .. } if source.provider != Provider::Linker => {
                Some(Object::Kernel)
            }
            Data::Extern { .. } | Data::Core { .. } => None,
        }
    }

    fn has_arena(&self) -> bool {
        self.has_arena
    }

    fn is_in_arena(&self, name: &Name) -> bool {
        matches!(self.symbols.find(name), Some(FuncOrDataId::Data(id))
            if self.symbols.is_of_kind(id, DataKind::Arena))
    }

    fn helper(&self, number: i32) -> Option<Callee> {
        Some(helper::by_number(number))
    }

    fn prototype(&self, number: i32) -> Option<Prototype> {
        Helper::from_number(number).map(Helper::prototype)
    }

    fn custody(&self, name: &Name) -> Option<Custody> {
        helper::custody_by_name(&self.symbols.name(self.symbols.find(name)?))
    }

    fn is_fast(&self, name: &Name) -> bool {
        (self.kernel_function(name)).is_some_and(|it| FAST_FUNCTIONS.contains(&&*it))
    }

    fn refers_to_arena(&self, name: &Name) -> bool {
        let Some(FuncOrDataId::Data(id)) = self.symbols.find(name) else {
            return false;
        };
        match &self.symbols.data[id] {
            Data::Variable(variable) => variable.kind == DataKind::Arena,
            Data::Map(map) => map.definition.map_type == MapType::Arena,
            _ => false,
        }
    }

    fn unchecked_args(&self, name: &Name) -> u8 {
        let Some(symbol) = self.kernel_function(name) else {
            return 0;
        };
        match UNCHECKED_ARGS.iter().find(|it| it.0 == symbol) {
            Some(row) => row.1,
            // Its number may become the program's result.
            None if symbol == THROW => 0,
            None => self.numbers_after_no_pointer(name).unwrap_or(0),
        }
    }

    fn releaser(&self, resource: Resource) -> Option<i32> {
        helper::releaser(resource).map(Helper::number)
    }
}

impl Names<'_> {
    /// The arguments that cannot be a buffer's size, by the function's prototype, as bits.
    fn numbers_after_no_pointer(&self, name: &Name) -> Option<u8> {
        let FuncOrDataId::Func(id) = self.symbols.find(name)? else {
            return None;
        };
        let prototype = self.symbols.functions[id].prototype?;
        let is_number = |param: &Param| {
            let ty = self.types.underlying(param.ty).map(|it| it.1);
            matches!(ty, Ok(Type::Int(_) | Type::Enum(_)))
        };
        let params = self.types.prototype(prototype).ok()?.1.iter();
        let numbers = (0..u8::BITS).zip(params).filter(|it| is_number(it.1));
        let numbers = numbers.fold(0, |bits, (index, _)| bits | 1 << index);
        Some(numbers & (numbers << 1 | 1))
    }

    /// What the kernel calls `name`, if that is one of its functions.
    fn kernel_function(&self, name: &Name) -> Option<Cow<'_, str>> {
        let FuncOrDataId::Func(id) = self.symbols.find(name)? else {
            return None;
        };
        let kind = &self.symbols.functions[id].kind;
        matches!(kind, FunctionKind::Extern(source) if source.provider == Provider::Kernel)
            .then(|| self.symbols.function_name(id))
    }
}

fn shape(map: &MapDefinition) -> MapShape {
    MapShape {
        kind: map.map_type.name(),
        key_size: map.key_size,
        value_size: map.value_size,
        holds_bytes: map.map_type.holds_bytes(),
        holds_maps: map.map_type.holds_maps(),
        is_writable: map.flags & MapDefinition::RDONLY_PROG == 0,
    }
}
