//! The collection of types, and how one is added.

use std::hash::{BuildHasher, Hash};
use std::sync::OnceLock;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::error::{Error, Result};
use crate::{Composite, Int, IntEncoding, Member, Type, TypeId};

/// Ids by a hash. An entry may be stale, so whoever reads one checks the type itself.
type Index = FxHashMap<u64, Vec<TypeId>>;

/// A set of types that refer to each other by id. An id never changes once it is handed out.
#[derive(Clone, Debug)]
pub struct Btf {
    types: Vec<Type>,
    // Built at first use: a kernel's BTF has over 100,000 types, and nobody adds to it.
    by_name: OnceLock<Index>,
    by_content: OnceLock<Index>,
}

impl Default for Btf {
    fn default() -> Self {
        Self::from_types(vec![Type::Void])
    }
}

impl PartialEq for Btf {
    fn eq(&self, other: &Self) -> bool {
        self.types == other.types
    }
}

impl Eq for Btf {}

impl Btf {
    /// A set that holds only `void`.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn from_types(types: Vec<Type>) -> Self {
        Self {
            types,
            by_name: OnceLock::new(),
            by_content: OnceLock::new(),
        }
    }

    pub(crate) fn types(&self) -> &[Type] {
        &self.types
    }

    /// How many types there are, with `void`. This is the next id.
    pub fn len(&self) -> usize {
        self.types.len()
    }

    /// Whether there is nothing but `void`.
    pub fn is_empty(&self) -> bool {
        self.types.len() == 1
    }

    /// The type with this id.
    pub fn get(&self, id: TypeId) -> Result<&Type> {
        self.types.get(id.index()).ok_or(Error::UnknownId(id))
    }

    /// Every type but `void`, in order of id.
    pub fn iter(&self) -> impl Iterator<Item = (TypeId, &Type)> {
        (1..).map(TypeId::new).zip(&self.types[1..])
    }

    /// The types and declarations called `name`.
    pub fn named<'a>(&'a self, name: &str) -> impl Iterator<Item = (TypeId, &'a Type)> {
        self.flavours(name).filter(move |(_, ty)| ty.name() == name)
    }

    /// The types whose name is `name`, once any `___suffix` is taken from both.
    pub(crate) fn flavours<'a>(&'a self, name: &str) -> impl Iterator<Item = (TypeId, &'a Type)> {
        let name = crate::names::without_flavour(name);
        self.look_up(&self.by_name, name_key, FxBuildHasher.hash_one(name))
            .filter(move |(_, ty)| crate::names::without_flavour(ty.name()) == name)
    }

    /// The types that may equal `ty`. For a struct or union, the members' types are not compared.
    pub(crate) fn similar<'a>(
        &'a self,
        ty: &Type,
    ) -> impl Iterator<Item = (TypeId, &'a Type)> + use<'a> {
        self.look_up(&self.by_content, content_key, content_key(ty))
    }

    fn look_up<'a>(
        &'a self,
        index: &'a OnceLock<Index>,
        key_of: fn(&Type) -> u64,
        key: u64,
    ) -> impl Iterator<Item = (TypeId, &'a Type)> {
        let index = index.get_or_init(|| {
            let mut index = Index::default();
            for (id, ty) in self.iter() {
                index.entry(key_of(ty)).or_default().push(id);
            }
            index
        });
        let ids = index.get(&key).into_iter().flatten();
        ids.map(|&id| (id, &self.types[id.index()]))
    }

    /// Adds a type, or finds an equal one. Each function, variable and section is a new one.
    ///
    /// An id in `ty` that names nothing is an error when the BTF is written.
    pub fn add(&mut self, ty: Type) -> TypeId {
        let equal = match ty {
            Type::Void => Some(TypeId::VOID),
            Type::Func { .. } | Type::Var { .. } | Type::Section { .. } => None,
            _ => self
                .similar(&ty)
                .find(|(_, old)| **old == ty)
                .map(|(id, _)| id),
        };
        equal.unwrap_or_else(|| self.push(ty))
    }

    /// Adds a type with a new id, even if there is an equal one.
    pub fn push(&mut self, ty: Type) -> TypeId {
        let id = TypeId::new(self.types.len() as u32);
        self.types.push(ty);
        self.update_indexes(id);
        id
    }

    /// Puts `ty` in the place of another type, as a definition in that of a forward declaration.
    pub fn replace(&mut self, id: TypeId, ty: Type) -> Result<()> {
        if matches!(self.get(id)?, Type::Void) {
            return Err(self.bad_type(id, "cannot be replaced"));
        }
        self.types[id.index()] = ty;
        self.update_indexes(id);
        Ok(())
    }

    fn update_indexes(&mut self, id: TypeId) {
        let ty = &self.types[id.index()];
        let note = |index: &mut OnceLock<Index>, key_of: fn(&Type) -> u64| {
            if let Some(index) = index.get_mut() {
                let ids = index.entry(key_of(ty)).or_default();
                if let Err(place) = ids.binary_search(&id) {
                    ids.insert(place, id);
                }
            }
        };
        note(&mut self.by_name, name_key);
        note(&mut self.by_content, content_key);
    }

    /// Forgets all types but the first `len`.
    pub(crate) fn truncate(&mut self, len: usize) {
        self.types.truncate(len);
        self.by_name.take();
        self.by_content.take();
    }

    /// The unsigned integer of `bytes` bytes, named as in C: `unsigned int`.
    pub fn unsigned(&mut self, bytes: u32) -> TypeId {
        let name = format!("unsigned {}", c_name(bytes));
        self.add(Type::Int(Int::new(name, bytes, IntEncoding::Unsigned)))
    }

    /// The signed integer of `bytes` bytes, named as in C: `int`.
    pub fn signed(&mut self, bytes: u32) -> TypeId {
        let name = match bytes {
            1 => "signed char",
            _ => c_name(bytes),
        };
        self.add(Type::Int(Int::new(name, bytes, IntEncoding::Signed)))
    }

    /// C's `_Bool`.
    pub fn boolean(&mut self) -> TypeId {
        self.add(Type::Int(Int::new("_Bool", 1, IntEncoding::Bool)))
    }

    /// A pointer to `target`.
    pub fn pointer(&mut self, target: TypeId) -> TypeId {
        self.add(Type::Pointer(target))
    }

    /// An array of `len` elements.
    pub fn array(&mut self, element: TypeId, len: u32) -> TypeId {
        let index = self.unsigned(4);
        self.add(Type::Array {
            element,
            index,
            len,
        })
    }

    /// A struct with these members, laid out as C does it.
    pub fn structure(&mut self, name: &str, fields: &[(&str, TypeId)]) -> Result<TypeId> {
        let mut members = Vec::with_capacity(fields.len());
        let (mut end, mut alignment) = (0u64, 1);
        for &(field, ty) in fields {
            let field_alignment = u64::from(self.align_of(ty)?);
            let offset = end.next_multiple_of(field_alignment);
            end = offset + u64::from(self.size_of(ty)?);
            alignment = alignment.max(field_alignment);
            if end > u64::from(u32::MAX / 8) {
                return Err(self.bad_type(ty, format!("makes struct `{name}` too large")));
            }
            members.push(Member::new(field, ty, offset as u32));
        }
        Ok(self.add(Type::Struct(Composite {
            name: name.into(),
            size: end.next_multiple_of(alignment) as u32,
            members,
        })))
    }

    /// A type's kind and name, for a message.
    pub(crate) fn describe(&self, id: TypeId) -> String {
        match self.get(id) {
            Ok(ty) if ty.name().is_empty() => ty.kind_name().into(),
            Ok(ty) => format!("{} `{}`", ty.kind_name(), ty.name().escape_debug()),
            Err(_) => format!("type {id}"),
        }
    }

    pub(crate) fn bad_type(&self, id: TypeId, cause: impl Into<String>) -> Error {
        Error::BadType {
            id,
            description: self.describe(id),
            cause: cause.into(),
        }
    }
}

/// `bpftool` puts an integer's name into the C that it writes, as it is.
fn c_name(bytes: u32) -> &'static str {
    match bytes {
        1 => "char",
        2 => "short",
        8 => "long long",
        16 => "__int128",
        _ => "int",
    }
}

fn name_key(ty: &Type) -> u64 {
    FxBuildHasher.hash_one(crate::names::without_flavour(ty.name()))
}

/// Leaves out the ids in a struct or union, so that a recursive one can be found before the ids
/// of its members are known.
fn content_key(ty: &Type) -> u64 {
    use std::hash::Hasher;

    let Some(body) = ty.as_composite() else {
        return FxBuildHasher.hash_one(ty);
    };
    let mut hasher = FxBuildHasher.build_hasher();
    (&body.name, body.size).hash(&mut hasher);
    for member in &body.members {
        (&member.name, member.bit_offset).hash(&mut hasher);
    }
    hasher.finish()
}
