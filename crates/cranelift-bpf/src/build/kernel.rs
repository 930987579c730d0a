//! Reading the fields of the kernel's structs, wherever the running kernel has them.

use std::sync::Arc;

use cranelift_bpf_btf::{self as btf, Btf, CoreKind, CoreRelocation, Field, TypeId};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Type, Value};

use super::place::{NO_TRAP, scalar};
use super::{Body, Failure, Operand, Shape};
use crate::probe_kind::ProbeKind;
use crate::{BpfBuilder, Endianness, Helper};

/// One name of a field, within one of the module's types.
struct Name<'p> {
    root: TypeId,
    path: &'p str,
    /// Its type, if it is a number that is no bitfield, and the given kernel has this name.
    plain: Option<Type>,
    is_signed: bool,
}

/// The part of a path between two arrows.
struct Step<'p> {
    names: Vec<Name<'p>>,
    /// Its type among the given kernel's.
    ty: TypeId,
    is_bitfield: bool,
}

/// Where a path ends.
struct End<'p> {
    base: Value,
    /// The verifier lets the program load from `base` itself.
    is_direct: bool,
    step: Step<'p>,
}

impl Body<'_, '_> {
    /// Reads a number or a pointer, as in `b.read(task, "task_struct", "real_parent->tgid")`.
    ///
    /// The path is written as in C, and may end in a bitfield. Where kernels differ in a name, give
    /// each: `__state|state`. The types are [the module's kernel's](crate::BpfModule::set_kernel_types),
    /// and the loader finds the offsets. A bad pointer on the way gives 0.
    pub fn read(&mut self, pointer: impl Operand, root: &str, path: &str) -> Value {
        let value = self.follow(pointer, root, path).and_then(|end| {
            if scalar(&*self.kernel()?, end.step.ty).is_none() {
                return Err(
                    "it is neither a number nor a pointer: use `locate` for its address".into(),
                );
            }
            Ok(self.read_end(&end))
        });
        self.path_or_fail(value, root, path)
    }

    /// The address of the field that [`read`](Self::read) would read, such as an array of characters.
    pub fn locate(&mut self, pointer: impl Operand, root: &str, path: &str) -> Value {
        let address = self
            .follow(pointer, root, path)
            .and_then(|end| match end.step.is_bitfield {
                true => Err("a bitfield has no address".into()),
                false => Ok(self.by_name(&end.step.names, &|b, name| b.address_in(end.base, name))),
            });
        self.path_or_fail(address, root, path)
    }

    /// Whether the running kernel's `root` has the field, whose path follows no pointer. Where it is
    /// missing, a [`read`](Self::read) of it must not be reached.
    pub fn has_field(&mut self, root: &str, path: &str) -> Value {
        let exists = self.kernel().and_then(|kernel| {
            let step = self.step(&kernel, find_root(&kernel, root)?, path)?;
            let mut exists = self.value(0);
            for name in &step.names {
                let this = self.ask(CoreKind::FieldExists, name);
                exists = self.ins().bor(exists, this);
            }
            Ok(self.ins().ireduce(cranelift_codegen::ir::types::I8, exists))
        });
        self.path_or_fail(exists, root, path)
    }

    fn path_or_fail(&mut self, value: Result<Value, Failure>, root: &str, path: &str) -> Value {
        self.number_or_fail(value.map_err(|cause| format!("in `{path}` of `{root}`: {cause}")))
    }

    fn kernel(&self) -> Result<Arc<Btf>, Failure> {
        let kernel = self.module.shared.kernel.clone();
        Ok(kernel.ok_or("the module has no kernel's types: call `set_kernel_types` first")?)
    }

    fn follow<'p>(
        &mut self,
        pointer: impl Operand,
        root: &str,
        path: &'p str,
    ) -> Result<End<'p>, Failure> {
        let (kernel, base) = (self.kernel()?, self.word(pointer));
        let root = find_root(&kernel, root)?;
        let is_event = self.params.first() == Some(&base)
            && matches!(
                self.probe_kind(),
                Ok((ProbeKind::Event | ProbeKind::SyscallEvent { .. }, _))
            );
        let is_direct = is_event || self.typed.get(&base) == Some(&kernel.underlying(root)?.0);
        let mut parts = path.split("->");
        let step = self.step(&kernel, root, parts.next().unwrap_or_default())?;
        let mut end = End {
            base,
            is_direct,
            step,
        };
        for part in parts {
            let &btf::Type::Pointer(parent) = kernel.underlying(end.step.ty)?.1 else {
                return Err(format!("`{part}` follows no pointer").into());
            };
            // The verifier may want a test for null before the next load, or may lose the type in a union.
            end = End {
                base: self.read_end(&end),
                is_direct: false,
                step: self.step(&kernel, parent, part)?,
            };
        }
        Ok(end)
    }

    fn step<'p>(
        &mut self,
        kernel: &Btf,
        parent: TypeId,
        part: &'p str,
    ) -> Result<Step<'p>, Failure> {
        // A loader looks for a name, which an anonymous struct has only in its typedef.
        let parent = match kernel.underlying(parent)? {
            (id, ty) if !ty.name().is_empty() => id,
            _ => parent,
        };
        let found: Vec<_> = (part.split('|').map(str::trim))
            .map(|path| (path, kernel.field(parent, path)))
            .collect();
        let model = (found.iter().find_map(|it| it.1.clone().ok()))
            .map_or_else(|| found[0].1.clone(), Ok)?;
        let is_signed = |field: Field| scalar(kernel, field.ty).is_some_and(|it| it.1);
        let mut names = Vec::new();
        for (path, field) in found {
            names.push(match field {
                Ok(field) => Name {
                    root: self.own_copy(kernel, parent)?,
                    path,
                    plain: scalar(kernel, field.ty)
                        .map(|it| it.0)
                        .filter(|_| field.bitfield_size == 0),
                    is_signed: is_signed(field),
                },
                Err(_) => Name {
                    root: self.flavour(kernel, parent, path, model)?,
                    path,
                    plain: None,
                    is_signed: is_signed(model),
                },
            });
        }
        Ok(Step {
            names,
            ty: model.ty,
            is_bitfield: model.bitfield_size != 0,
        })
    }

    fn own_copy(&mut self, kernel: &Btf, id: TypeId) -> Result<TypeId, Failure> {
        if let Some(&copy) = self.module.shared.structs.get(&id) {
            return Ok(copy);
        }
        let copy = self.module.types_mut().import_outline(kernel, id)?;
        self.module.shared.structs.insert(id, copy);
        Ok(copy)
    }

    /// A struct of the parent's name that has only a field at `path`, of the type of `model`.
    fn flavour(
        &mut self,
        kernel: &Btf,
        parent: TypeId,
        path: &str,
        model: Field,
    ) -> Result<TypeId, Failure> {
        let types = self.module.types_mut();
        let mut ty = types.import_outline(kernel, model.ty)?;
        let mut members = path.rsplit('.').peekable();
        while let Some(member) = members.next() {
            let mut pieces = member.split('[');
            let member = pieces.next().unwrap_or_default();
            for index in pieces.collect::<Vec<_>>().into_iter().rev() {
                ty = types.array(ty, index.trim_end_matches(']').parse::<u16>()? as u32 + 1);
            }
            let name = match members.peek() {
                None => format!("{}___other", kernel.get(parent)?.name()),
                Some(_) => String::new(),
            };
            ty = types.structure(&name, &[(member, ty)])?;
        }
        Ok(ty)
    }

    fn read_end(&mut self, end: &End) -> Value {
        self.by_name(&end.step.names, &|b, name| {
            let address = b.address_in(end.base, name);
            let Some(ty) = name.plain else {
                return b.read_any_width(address, name);
            };
            let value = match end.is_direct {
                true => b.ins().load(ty, NO_TRAP, address, 0),
                false => b.scope(|b| {
                    let buffer = b.unfilled(Shape::Bytes(ty.bytes()));
                    b.copy_kernel(buffer, address);
                    b.ins().load(ty, NO_TRAP, buffer.address(), 0)
                }),
            };
            b.resize(value, I64, name.is_signed)
        })
    }

    /// What `get` gives for the first name that the running kernel has. If it has none, it refuses the program.
    fn by_name(&mut self, names: &[Name], get: &dyn Fn(&mut Self, &Name) -> Value) -> Value {
        match names {
            [only] => get(self, only),
            _ => {
                let exists = self.ask(CoreKind::FieldExists, &names[0]);
                self.choose(
                    exists,
                    |b| get(b, &names[0]),
                    |b| b.by_name(&names[1..], get),
                )
            }
        }
    }

    /// Reads the word that holds the field, and shifts the field out of it, all as the loader says.
    fn read_any_width(&mut self, address: Value, name: &Name) -> Value {
        let size = self.ask(CoreKind::FieldSize, name);
        let word = self.scope(|b| {
            let buffer = b.temporary(Shape::U64);
            let mut low_bytes = buffer.address();
            if b.module.bpf_isa().target().endianness() == Endianness::Big {
                let end = b.ins().iadd_imm_u(low_bytes, 8);
                low_bytes = b.ins().isub(end, size);
            }
            b.helper(Helper::ProbeReadKernel, (low_bytes, size, address));
            b.get(buffer, "")
        });
        let [left, right] =
            [CoreKind::FieldLeftShift, CoreKind::FieldRightShift].map(|it| self.ask(it, name));
        let top = self.ins().ishl(word, left);
        match name.is_signed {
            true => self.ins().sshr(top, right),
            false => self.ins().ushr(top, right),
        }
    }

    fn address_in(&mut self, base: Value, name: &Name) -> Value {
        let offset = self.ask(CoreKind::FieldOffset, name);
        self.ins().iadd(base, offset)
    }

    fn ask(&mut self, kind: CoreKind, name: &Name) -> Value {
        let relocation = CoreRelocation::new(self.module.types(), kind, name.root, name.path);
        let symbol = (relocation.map_err(Failure::from))
            .and_then(|it| Ok(self.module.declare_core(None, it)?));
        let value = symbol.map(|symbol| self.address_of(symbol));
        self.number_or_fail(value)
    }
}

/// A struct or union by its tag, or by the name of its typedef.
pub(crate) fn find_root(kernel: &Btf, name: &str) -> Result<TypeId, btf::Error> {
    kernel.find_struct(name).or_else(|error| {
        let mut named = kernel.named(name);
        let typedef = named.find(|(_, ty)| matches!(ty, btf::Type::Typedef { .. }));
        typedef.map(|(id, _)| id).ok_or(error)
    })
}
