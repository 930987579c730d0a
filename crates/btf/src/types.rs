//! The nodes of the type graph.

use std::fmt;

/// A type's number within one [`Btf`](crate::Btf).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TypeId(u32);

impl TypeId {
    /// `void`, which every BTF has.
    pub const VOID: Self = Self(0);

    /// The id with this number.
    pub const fn new(number: u32) -> Self {
        Self(number)
    }

    /// The number that the kernel and `bpftool` show.
    pub const fn get(self) -> u32 {
        self.0
    }

    pub(crate) const fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for TypeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "[{}]", self.0)
    }
}

/// A type, or a declaration. An empty name means that it is anonymous.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Type {
    /// `void`.
    Void,
    /// An integer.
    Int(Int),
    /// A pointer to a type.
    Pointer(TypeId),
    /// An array.
    Array {
        /// The type of each element.
        element: TypeId,
        /// An integer type. The kernel requires one and makes no use of it.
        index: TypeId,
        /// How many elements it has. A flexible array has 0.
        len: u32,
    },
    /// A struct.
    Struct(Composite),
    /// A union.
    Union(Composite),
    /// An enum of any width.
    Enum(Enum),
    /// A struct or union that is declared and not defined.
    Forward {
        /// Its tag.
        name: String,
        /// Whether it is a union.
        is_union: bool,
    },
    /// Another name for a type.
    Typedef {
        /// The new name.
        name: String,
        /// The type that it stands for.
        ty: TypeId,
    },
    /// A type qualified `volatile`.
    Volatile(TypeId),
    /// A type qualified `const`.
    Const(TypeId),
    /// A type qualified `restrict`.
    Restrict(TypeId),
    /// A function.
    Func {
        /// Its symbol.
        name: String,
        /// A [`Type::Prototype`].
        prototype: TypeId,
        /// Who sees it. The verifier checks a global function on its own.
        linkage: Linkage,
    },
    /// The type of a function.
    Prototype {
        /// What it returns.
        result: TypeId,
        /// What it takes. A last, anonymous `void` stands for `...`.
        params: Vec<Param>,
    },
    /// A variable.
    Var {
        /// Its symbol.
        name: String,
        /// Its type.
        ty: TypeId,
        /// Who sees it.
        linkage: Linkage,
    },
    /// The variables of one ELF section (`DATASEC`).
    Section {
        /// The section's name.
        name: String,
        /// The section's size in bytes.
        size: u32,
        /// Its variables, in order of offset.
        vars: Vec<SectionVar>,
    },
    /// A floating-point number.
    Float {
        /// Its name in the source language.
        name: String,
        /// Its size in bytes.
        size: u32,
    },
    /// A note on a declaration, such as `arg:ctx`.
    DeclTag {
        /// The note.
        name: String,
        /// The struct, union, function, variable or typedef.
        target: TypeId,
        /// The member or parameter that it is on, if it is not on the whole.
        component: Option<u32>,
        /// Whether the note is a compiler attribute, not a `btf_decl_tag`.
        is_attribute: bool,
    },
    /// A note on a pointer's target, such as `kptr`.
    TypeTag {
        /// The note.
        name: String,
        /// The type that it is on.
        ty: TypeId,
        /// Whether the note is a compiler attribute, not a `btf_type_tag`.
        is_attribute: bool,
    },
}

/// An integer type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Int {
    /// Its name in the source language.
    pub name: String,
    /// Its size in bytes.
    pub size: u32,
    /// How its bits are read.
    pub encoding: IntEncoding,
    /// How many bits hold the value.
    pub bits: u8,
    /// Where those bits start. Only old compilers' bitfields have anything but 0.
    pub bit_offset: u8,
}

impl Int {
    /// An integer that fills `size` bytes.
    pub fn new(name: impl Into<String>, size: u32, encoding: IntEncoding) -> Self {
        Self {
            name: name.into(),
            size,
            encoding,
            bits: (size.min(16) * 8) as u8,
            bit_offset: 0,
        }
    }
}

/// How an integer's bits are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IntEncoding {
    /// Without a sign.
    Unsigned,
    /// In two's complement.
    Signed,
    /// As a character.
    Char,
    /// As true or false.
    Bool,
}

/// The body of a struct or union.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Composite {
    /// Its tag.
    pub name: String,
    /// Its size in bytes.
    pub size: u32,
    /// Its members, in order of offset.
    pub members: Vec<Member>,
}

/// A member of a struct or union.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    /// Its name. The members of an anonymous member count as its parent's.
    pub name: String,
    /// Its type.
    pub ty: TypeId,
    /// Where it starts, in bits.
    pub bit_offset: u32,
    /// Its width if it is a bitfield, and otherwise 0.
    pub bitfield_size: u8,
}

impl Member {
    /// A member that is not a bitfield.
    pub fn new(name: impl Into<String>, ty: TypeId, byte_offset: u32) -> Self {
        Self {
            name: name.into(),
            ty,
            // The writer refuses the saturated value.
            bit_offset: byte_offset.saturating_mul(8),
            bitfield_size: 0,
        }
    }
}

/// An enum. One of eight bytes is written as `ENUM64`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Enum {
    /// Its tag.
    pub name: String,
    /// Its size in bytes.
    pub size: u32,
    /// Whether its values have a sign.
    pub is_signed: bool,
    /// Its enumerators.
    pub values: Vec<Enumerator>,
}

/// One value of an enum.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Enumerator {
    /// Its name.
    pub name: String,
    /// Its value. An unsigned one of 2^63 or more is negative here.
    pub value: i64,
}

/// A parameter of a function.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Param {
    /// Its name. The kernel requires one where the function is defined.
    pub name: String,
    /// Its type.
    pub ty: TypeId,
}

impl Param {
    /// A parameter.
    pub fn new(name: impl Into<String>, ty: TypeId) -> Self {
        let name = name.into();
        Self { name, ty }
    }
}

/// A variable's place in its section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SectionVar {
    /// A [`Type::Var`], or in `.ksyms` a [`Type::Func`].
    pub var: TypeId,
    /// Where it starts, in bytes.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
}

/// Who sees a function or variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Linkage {
    /// Only this object.
    Static,
    /// Other objects too.
    Global,
    /// It is defined elsewhere.
    Extern,
}

impl Type {
    /// The name, which is empty for an anonymous type and for the kinds that have none.
    pub fn name(&self) -> &str {
        match self {
            Type::Int(Int { name, .. })
            | Type::Struct(Composite { name, .. })
            | Type::Union(Composite { name, .. })
            | Type::Enum(Enum { name, .. })
            | Type::Forward { name, .. }
            | Type::Typedef { name, .. }
            | Type::Func { name, .. }
            | Type::Var { name, .. }
            | Type::Section { name, .. }
            | Type::Float { name, .. }
            | Type::DeclTag { name, .. }
            | Type::TypeTag { name, .. } => name,
            Type::Void
            | Type::Pointer(_)
            | Type::Array { .. }
            | Type::Volatile(_)
            | Type::Const(_)
            | Type::Restrict(_)
            | Type::Prototype { .. } => "",
        }
    }

    /// The kind, as a word for messages.
    pub fn kind_name(&self) -> &'static str {
        match self {
            Type::Void => "void",
            Type::Int(_) => "integer",
            Type::Pointer(_) => "pointer",
            Type::Array { .. } => "array",
            Type::Struct(_) => "struct",
            Type::Union(_) => "union",
            Type::Enum(_) => "enum",
            Type::Forward { .. } => "forward declaration",
            Type::Typedef { .. } => "typedef",
            Type::Volatile(_) => "volatile",
            Type::Const(_) => "const",
            Type::Restrict(_) => "restrict",
            Type::Func { .. } => "function",
            Type::Prototype { .. } => "prototype",
            Type::Var { .. } => "variable",
            Type::Section { .. } => "section",
            Type::Float { .. } => "float",
            Type::DeclTag { .. } => "declaration tag",
            Type::TypeTag { .. } => "type tag",
        }
    }

    /// The body, if this is a struct or union.
    pub fn as_composite(&self) -> Option<&Composite> {
        match self {
            Type::Struct(body) | Type::Union(body) => Some(body),
            _ => None,
        }
    }

    /// Visits the ids that this type refers to.
    pub(crate) fn each_reference(&self, mut visit: impl FnMut(TypeId)) {
        visit_references!(self, |id| visit(*id));
    }

    /// A copy in which each id has been replaced, in the order of [`Self::each_reference`].
    pub(crate) fn map_references(&self, mut map: impl FnMut(TypeId) -> TypeId) -> Type {
        let mut copy = self.clone();
        visit_references!(&mut copy, |id| *id = map(*id));
        copy
    }
}

/// Runs a statement for each id in a `&Type` or a `&mut Type`.
macro_rules! visit_references {
    ($ty:expr, |$id:ident| $body:expr) => {
        match $ty {
            Type::Void | Type::Int(_) | Type::Enum(_) => {}
            Type::Forward { .. } | Type::Float { .. } => {}
            Type::Pointer($id)
            | Type::Volatile($id)
            | Type::Const($id)
            | Type::Restrict($id)
            | Type::Typedef { ty: $id, .. }
            | Type::Func { prototype: $id, .. }
            | Type::Var { ty: $id, .. }
            | Type::DeclTag { target: $id, .. }
            | Type::TypeTag { ty: $id, .. } => $body,
            Type::Array { element, index, .. } => {
                for $id in [element, index] {
                    $body;
                }
            }
            Type::Struct(Composite { members, .. }) | Type::Union(Composite { members, .. }) => {
                for Member { ty: $id, .. } in members {
                    $body;
                }
            }
            Type::Prototype {
                result: $id,
                params,
            } => {
                $body;
                for Param { ty: $id, .. } in params {
                    $body;
                }
            }
            Type::Section { vars, .. } => {
                for SectionVar { var: $id, .. } in vars {
                    $body;
                }
            }
        }
    };
}
use visit_references;
