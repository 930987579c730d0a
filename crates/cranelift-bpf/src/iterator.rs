//! Loops over the kernel's open-coded iterators.

use cranelift_bpf_btf::{Btf, Composite, Member, Param, Type, TypeId};
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use cranelift_frontend::FunctionBuilder;

use crate::build::cleanup::Scope;
use crate::{BpfBuilder, BpfModule, Error, Extern, FuncId, Module, Result};

/// One of the kernel's open-coded iterators (Linux 6.4): the three kernel functions
/// `bpf_iter_KIND_new`, `_next` and `_destroy`. The verifier accepts a loop over one with no bound.
#[derive(Clone, Copy, Debug)]
pub struct KernelIterator {
    pub(crate) new: FuncId,
    pub(crate) next: FuncId,
    pub(crate) destroy: FuncId,
    pub(crate) state_bytes: u32,
}

impl BpfModule {
    /// Declares the iterator of this kind, such as `task`, as `kernel` describes it.
    pub fn declare_iterator(&mut self, kind: &str, kernel: &Btf) -> Result<KernelIterator> {
        let state = format!("bpf_iter_{kind}");
        let state_bytes = (kernel.find_struct(&state))
            .and_then(|ty| kernel.size_of(ty))
            .map_err(|error| Error::invalid(&state, error))?;
        let mut declare = |step| {
            self.declare_kernel_function(&format!("{state}_{step}"), kernel, Extern::kernel())
        };
        Ok(KernelIterator {
            new: declare("new")?,
            next: declare("next")?,
            destroy: declare("destroy")?,
            state_bytes,
        })
    }

    /// Declares the iterator over numbers, which needs no kernel's BTF. It takes a start and an
    /// end as `i32`, and gives the address of each `i32` from the start up to below the end.
    pub fn declare_number_iterator(&mut self) -> Result<KernelIterator> {
        let types = self.types_mut();
        let (int, word) = (types.signed(4), types.unsigned(8));
        let state = types.add(Type::Struct(Composite {
            name: "bpf_iter_num".into(),
            size: 8,
            members: vec![Member::new("state", word, 0)],
        }));
        let (state, element) = (types.pointer(state), types.pointer(int));
        let mut declare = |name, result, more: &[&str]| {
            let mut params = vec![Param::new("it", state)];
            params.extend(more.iter().map(|&name| Param::new(name, int)));
            let prototype = self.types_mut().add(Type::Prototype { result, params });
            self.declare_from_prototype(name, prototype, Extern::kernel())
        };
        Ok(KernelIterator {
            new: declare("bpf_iter_num_new", int, &["start", "end"])?,
            next: declare("bpf_iter_num_next", element, &[])?,
            destroy: declare("bpf_iter_num_destroy", TypeId::VOID, &[])?,
            state_bytes: 8,
        })
    }
}

impl KernelIterator {
    /// Builds a loop, and leaves `builder` after it. `args` go to the iterator's constructor.
    ///
    /// `body` gets the module, the builder, the pointer to an element, and a block that it may
    /// jump to in order to leave the loop. It must end in an open block. It must not return,
    /// since the verifier refuses an exit while the iterator exists. A trap destroys the iterator.
    pub fn for_each(
        &self,
        module: &mut BpfModule,
        builder: &mut FunctionBuilder,
        args: &[Value],
        body: impl FnOnce(&mut BpfModule, &mut FunctionBuilder, Value, Block) -> Result<()>,
    ) -> Result<()> {
        let [new, next, destroy] = [self.new, self.next, self.destroy]
            .map(|function| module.declare_func_in_func(function, builder.func));
        let (head, done) = (builder.create_block(), builder.create_block());
        let state = builder.stack_buffer(self.state_bytes);
        // A constructor that fails leaves an empty iterator, which must still be destroyed.
        builder.ins().call(new, &[&[state], args].concat());
        let scope = Scope::enter(builder);
        builder.ins().jump(head, &[]);

        builder.switch_to_block(head);
        let call = builder.ins().call(next, &[state]);
        let &[element] = builder.inst_results(call) else {
            return Err(Error::invalid(
                self.next,
                "an iterator's step has no result",
            ));
        };
        builder.continue_if(element, done);
        body(module, builder, element, done)?;
        builder.ins().jump(head, &[]);
        builder.seal_block(head);
        builder.seal_block(done);

        builder.switch_to_block(done);
        Scope::leave(builder);
        let rest = scope.begin_cleanup(builder);
        builder.ins().call(destroy, &[state]);
        scope.end_cleanup(builder, rest);
        builder.ins().call(destroy, &[state]);
        Ok(())
    }
}
