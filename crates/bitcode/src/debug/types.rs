//! Debug types as BTF.
//!
//! A struct gets its id when it is first named, as a forward declaration, and its members later
//! and only if something needs them. So cycles end, and one pointer to `task_struct` does not
//! bring in most of the kernel.

use cranelift_bpf::btf::{Btf, Composite, Member, Param, Type, TypeId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::scalars;
use super::schema::{code, field, flag, tag};
use super::sharing::Records;
use super::table::Node;
use crate::error::{Outcome, malformed, unsupported};

/// BTF takes no longer chain of types without a struct in it.
pub(super) const DEEPEST: u32 = 128;

/// Nodes share lists and strings, so a small file can describe any amount of BTF. This many bytes
/// are several times those of all the kernel's types.
const MOST_BYTES: usize = 1 << 27;

/// How a type is reached, which decides whether a struct needs its members.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Reach {
    /// From a declaration or a relocation. What it points to is complete too.
    Root,
    /// As a map's definition, whose members are roots.
    Map,
    /// As part of a struct.
    Member,
    /// Through a pointer in a struct, where a name is enough.
    Pointee,
}

/// What has been converted so far.
#[derive(Default)]
pub(super) struct Converted<'r> {
    ids: FxHashMap<(Node<'r>, Reach), TypeId>,
    records: Records<'r>,
    /// The structs that have their members or are in `pending`, and whether as a map's definition.
    complete: FxHashSet<(TypeId, bool)>,
    pending: Vec<(Node<'r>, TypeId, bool)>,
    bytes: usize,
}

pub(super) struct Converter<'c, 'r> {
    pub(super) done: &'c mut Converted<'r>,
    pub(super) btf: &'c mut Btf,
    pub(super) is_rust: bool,
}

impl<'r> Converter<'_, 'r> {
    /// The type, with all that it needs. No node is `void`.
    pub(super) fn convert(&mut self, node: Option<Node<'r>>, reach: Reach) -> Outcome<TypeId> {
        let id = self.id(node, reach, 0)?;
        while let Some((node, id, is_map)) = self.done.pending.pop() {
            self.define(&node, id, is_map)?;
        }
        Ok(id)
    }

    /// Counts one item of BTF, with a name of this length.
    fn spend(&mut self, name: usize) -> Outcome<()> {
        self.done.bytes += 32 + name;
        match self.done.bytes {
            ..=MOST_BYTES => Ok(()),
            _ => Err(unsupported("more than 128 MiB of types")),
        }
    }

    pub(super) fn name(&mut self, node: &Node) -> Outcome<String> {
        let name = node.text(field::NAME)?;
        self.spend(name.len())?;
        Ok(name.into())
    }

    pub(super) fn list(&mut self, node: &Node<'r>, field: usize) -> Outcome<Vec<Option<Node<'r>>>> {
        let items = node.list(field)?;
        self.spend(8 * items.len())?;
        Ok(items)
    }

    fn annotations(&mut self, node: &Node, kind: &str) -> Outcome<Vec<String>> {
        let mut values = Vec::new();
        for (own_kind, value) in node.annotations()? {
            self.spend(value.len())?;
            if own_kind == kind.as_bytes() && !value.is_empty() {
                values.push(value.into());
            }
        }
        Ok(values)
    }

    /// Puts the node's `btf_decl_tag`s on `target`, or on one of its members or parameters.
    pub(super) fn add_tags(
        &mut self,
        node: &Node,
        target: TypeId,
        component: Option<usize>,
    ) -> Outcome<()> {
        for name in self.annotations(node, "btf_decl_tag")? {
            self.btf.add(Type::DeclTag {
                name,
                target,
                component: component.map(|index| index as u32),
                is_attribute: false,
            });
        }
        Ok(())
    }

    fn id(&mut self, node: Option<Node<'r>>, reach: Reach, depth: u32) -> Outcome<TypeId> {
        let Some(node) = node else {
            return Ok(TypeId::VOID);
        };
        let key = (node, reach);
        if let Some(&id) = self.done.ids.get(&key) {
            return Ok(id);
        }
        if depth == DEEPEST {
            return Err(malformed(
                "a type that contains itself, or nests too deeply",
            ));
        }
        let id = self.new_id(&key.0, reach, depth + 1)?;
        self.done.ids.insert(key, id);
        Ok(id)
    }

    fn new_id(&mut self, node: &Node<'r>, reach: Reach, depth: u32) -> Outcome<TypeId> {
        let is_rust = self.is_rust;
        let mut base = || self.id(node.child(field::BASE)?, reach, depth);
        // An element or a parameter needs its size, even behind a pointer.
        let by_value = match reach {
            Reach::Pointee => Reach::Member,
            _ => reach,
        };
        let ty = match node.tag() {
            _ if node.is_record() => return self.record(node, reach),
            // The type of a Rust function's name is a pointer that takes no room.
            tag::POINTER if is_rust && node.size_in_bits()? == 0 => self.opaque(node)?,
            _ if node.is_pointer() => self.pointer(node, reach, depth)?,
            tag::ATOMIC => return base(),
            tag::CONST => Type::Const(base()?),
            tag::VOLATILE => Type::Volatile(base()?),
            tag::RESTRICT => Type::Restrict(base()?),
            tag::TYPEDEF => {
                let (ty, name) = (base()?, self.name(node)?);
                let id = self.btf.add(Type::Typedef { name, ty });
                self.add_tags(node, id, None)?;
                return Ok(id);
            }
            tag::ARRAY => return self.array(node, by_value, depth),
            tag::SUBROUTINE => self.prototype(node, by_value, depth)?,
            tag::BASE => scalars::base_type(self, node)?,
            tag::ENUM => scalars::enumeration(self, node)?,
            0 => return Err(malformed("metadata that is no type, in the place of one")),
            _ => self.opaque(node)?,
        };
        Ok(self.btf.add(ty))
    }

    /// What BTF cannot describe keeps its name and its size.
    pub(super) fn opaque(&mut self, node: &Node) -> Outcome<Type> {
        Ok(Type::Struct(Composite {
            name: self.name(node)?,
            size: byte_size(node)?,
            members: Vec::new(),
        }))
    }

    fn pointer(&mut self, node: &Node<'r>, reach: Reach, depth: u32) -> Outcome<Type> {
        let tags = self.annotations(node, "btf_type_tag")?;
        let reach = match reach {
            Reach::Root | Reach::Map => reach,
            // The kernel wants the target of a `kptr` complete.
            _ if !tags.is_empty() => Reach::Member,
            _ => Reach::Pointee,
        };
        let mut ty = self.id(node.child(field::BASE)?, reach, depth)?;
        for name in tags {
            ty = self.btf.add(Type::TypeTag {
                name,
                ty,
                is_attribute: false,
            });
        }
        Ok(Type::Pointer(ty))
    }

    fn array(&mut self, node: &Node<'r>, reach: Reach, depth: u32) -> Outcome<TypeId> {
        let mut ty = self.id(node.child(field::BASE)?, reach, depth)?;
        let ranges = self.list(node, field::COMPOSITE_ELEMENTS)?;
        for range in ranges.iter().flatten().rev() {
            let count = match range.code() {
                code::SUBRANGE => range.constant(field::SUBRANGE_COUNT)?,
                _ => None,
            };
            // A flexible array has no count, or -1.
            let count = count.and_then(|count| count.try_into().ok());
            self.spend(0)?;
            ty = self.btf.array(ty, count.unwrap_or(0));
        }
        Ok(ty)
    }

    fn prototype(&mut self, node: &Node<'r>, reach: Reach, depth: u32) -> Outcome<Type> {
        let mut types = self.list(node, field::SUBROUTINE_TYPES)?.into_iter();
        let result = self.id(types.next().flatten(), reach, depth)?;
        let params = types.map(|ty| {
            self.spend(0)?;
            Ok(Param::new("", self.id(ty, reach, depth)?))
        });
        Ok(Type::Prototype {
            result,
            params: params.collect::<Outcome<_>>()?,
        })
    }

    fn record(&mut self, node: &Node<'r>, reach: Reach) -> Outcome<TypeId> {
        let (name, is_union) = (self.name(node)?, node.tag() == tag::UNION);
        let is_anonymous = name.is_empty();
        let forward = Type::Forward { name, is_union };
        if node.has_flag(flag::FORWARD) && !is_anonymous {
            return Ok(self.btf.add(forward));
        }
        let id = self.done.records.id(node, || self.btf.push(forward))?;
        let is_map = reach == Reach::Map;
        if (reach != Reach::Pointee || is_anonymous) && self.done.complete.insert((id, is_map)) {
            self.done.pending.push((node.clone(), id, is_map));
        }
        Ok(id)
    }

    /// A record's members in order of offset. The variants of a Rust enum, which overlap, are none.
    pub(super) fn members(&mut self, node: &Node<'r>) -> Outcome<Vec<(u64, Node<'r>)>> {
        let mut members = Vec::new();
        for member in (self.list(node, field::COMPOSITE_ELEMENTS)?.into_iter()).flatten() {
            if member.tag() != tag::MEMBER || member.has_flag(flag::STATIC_MEMBER) {
                continue;
            }
            // Markers say nothing, and an unsized tail has the type of one element.
            let is_void = self.is_rust
                && member.size_in_bits()? == 0
                && (member.child(field::BASE)?).is_none_or(|ty| ty.tag() != tag::ARRAY);
            if !is_void {
                members.push((member.offset_in_bits()?, member));
            }
        }
        members.sort_by_key(|&(offset, _)| offset);
        Ok(members)
    }

    fn define(&mut self, node: &Node<'r>, id: TypeId, is_map: bool) -> Outcome<()> {
        let too_large = |_| unsupported("a struct that is too large for BTF");
        let mut members = Vec::new();
        for (offset, member) in self.members(node)? {
            let name = self.name(&member)?;
            let reach = match is_map {
                true if name == "values" => Reach::Map,
                true => Reach::Root,
                false => Reach::Member,
            };
            let width = match member.has_flag(flag::BITFIELD) {
                true => member.size_in_bits()?,
                false => 0,
            };
            self.add_tags(&member, id, Some(members.len()))?;
            members.push(Member {
                name,
                ty: self.id(member.child(field::BASE)?, reach, 0)?,
                bit_offset: offset.try_into().map_err(too_large)?,
                bitfield_size: width.try_into().map_err(too_large)?,
            });
        }
        self.add_tags(node, id, None)?;
        let body = Composite {
            name: self.name(node)?,
            size: byte_size(node)?,
            members,
        };
        let ty = match node.tag() {
            tag::UNION => Type::Union(body),
            _ => Type::Struct(body),
        };
        self.btf.replace(id, ty).map_err(unsupported)
    }
}

pub(super) fn byte_size(node: &Node) -> Outcome<u32> {
    let bytes = node.size_in_bits()?.div_ceil(8).try_into();
    bytes.map_err(|_| unsupported("a type of 4 GiB or more"))
}
