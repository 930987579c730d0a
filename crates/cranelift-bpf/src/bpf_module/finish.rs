//! Compiles a module.

use cranelift_bpf_codegen::Postponed;
use cranelift_bpf_codegen::unit::{Role, UNKNOWN_CALLEE, UnitFunction};
use cranelift_codegen::ir;
use cranelift_module::{FuncId, Linkage};

use super::{BpfModule, indirect, trap_values};
use crate::context::context_of;
use crate::environment::Names;
use crate::object::{Layout, describe_symbols};
use crate::program::{Verdicts, is_hook, replaces_a_result};
use crate::symbols::{Data, FunctionKind};
use crate::{CompiledFunction, CompiledModule, Error, ErrorKind, Extern, Helper, Result};

/// The places of the data that the code relies on, and the functions.
type Code = (Layout, Vec<CompiledFunction>, Option<Postponed>);

impl BpfModule {
    /// Compiles every function, and lays out the object.
    pub fn finish(mut self) -> Result<CompiledModule> {
        if let Some(license) = self.license.as_ref().filter(|text| text.contains('\0')) {
            let cause = format!("{license:?} has a zero byte");
            return Err(Error::invalid("license", cause));
        }
        self.import_undefined_data()?;
        let has_programs =
            (self.symbols.functions.values().zip(&self.bodies)).any(|(function, body)| {
                matches!(function.kind, FunctionKind::Program { .. }) && body.is_some()
            });
        let count = self.bodies.iter().flatten().count();
        let (mut ids, mut unit) = (Vec::with_capacity(count), Vec::with_capacity(count));
        for (id, body) in (self.symbols.functions.keys()).zip(std::mem::take(&mut self.bodies)) {
            match body {
                Some(body) => {
                    self.symbols.functions[id].index = Some(unit.len());
                    unit.push(self.unit_function(id, *body, has_programs)?);
                    ids.push(id);
                }
                None => self.import_undefined_function(id)?,
            }
        }
        let (mut layout, functions, postponed) = self.compile_with_direct_calls(unit, &ids)?;
        let mut module = CompiledModule {
            target: self.isa.target(),
            symbols: self.symbols,
            functions,
            postponed,
            whole: Default::default(),
            ids,
            layout: Layout::default(),
            types: Default::default(),
            lines: self.lines,
            license: self.license,
            line_runs: Default::default(),
            warnings: Vec::new(),
        };
        layout.complete(&module, &self.types)?;
        super::arena::check_room(&module.symbols, &layout)?;
        describe_symbols(&module, &mut layout, &mut self.types)?;
        (module.layout, module.types) = (layout, self.types);
        module.warnings.extend(module.code_warnings());
        module.warnings.extend(module.limit_warnings());
        module.warnings.extend(module.program_warnings());
        module.warnings.extend(module.object_warnings());
        Ok(module)
    }

    /// The optimiser may find the callee of every call through a pointer, and that code is smaller.
    fn compile_with_direct_calls(
        &mut self,
        unit: Vec<UnitFunction>,
        ids: &[FuncId],
    ) -> Result<Code> {
        let spare = indirect::occur_in(&unit).then(|| unit.clone());
        let outcome = self.compile(unit, ids);
        // To take a function's address counts as a call of it.
        let may_be_cured = matches!(&outcome, Err(Error::Compile { error, .. })
            if error.cause == UNKNOWN_CALLEE || error.kind == ErrorKind::Recursion);
        let Some(mut unit) = spare.filter(|_| may_be_cured) else {
            return outcome;
        };
        indirect::remove(&mut unit, &mut self.symbols, self.isa.target().endianness());
        let mut outcome = self.compile(unit, ids);
        if let Err(Error::Compile { error, .. }) = &mut outcome
            && error.kind == ErrorKind::Recursion
        {
            error.cause +=
                ". A call through a pointer counts as one of every function that it may reach";
        }
        outcome
    }

    fn compile(&mut self, mut unit: Vec<UnitFunction>, ids: &[FuncId]) -> Result<Code> {
        self.check_trap_values(&unit)?;
        self.settle_throws(&mut unit, ids)?;
        self.inline_under_locks(&mut unit);
        self.check_data_kinds()?;
        self.symbols.has_linked_arena = self.links_arena(&unit);
        self.refer_to_arena(&mut unit)?;

        let target = self.isa.target();
        let layout = Layout::before_compiling(&self.symbols, &self.types)?;
        let names = Names::new(&self.symbols, &layout, &self.types, &self.lines, target);
        let (functions, postponed) = (self.isa)
            .compile_unit(unit, &names, self.threads)
            .map_err(|error| self.lines.locate(error))?;
        Ok((layout, functions, postponed))
    }

    fn import_undefined_data(&mut self) -> Result<()> {
        for id in self.symbols.data.keys() {
            if let Data::Variable(variable) = &self.symbols.data[id]
                && !variable.is_defined
            {
                let source = Extern::for_undefined(self.symbols.data_linkage(id))
                    .ok_or_else(|| Error::undefined(self.symbols.data_name(id)))?;
                let ty = variable.ty;
                self.symbols.data[id] = Data::Extern { source, ty };
            }
        }
        Ok(())
    }

    fn import_undefined_function(&mut self, id: FuncId) -> Result<()> {
        if let FunctionKind::Extern(_) = self.symbols.functions[id].kind {
            return Ok(());
        }
        let name = self.symbols.function_name(id);
        let source = Extern::for_undefined(self.symbols.function_linkage(id))
            .ok_or_else(|| Error::undefined(&name))?;
        let helper = Helper::from_symbol(&name).map(FunctionKind::Helper);
        self.symbols.functions[id].kind = helper.unwrap_or(FunctionKind::Extern(source));
        Ok(())
    }

    fn unit_function(
        &mut self,
        id: FuncId,
        mut body: ir::Function,
        has_programs: bool,
    ) -> Result<UnitFunction> {
        if let Some(min_bytes) = self.symbols.functions[id].scratch_from {
            self.move_to_scratch(id, &mut body, min_bytes)?;
        }
        let function = &self.symbols.functions[id];
        let linkage = self.symbols.function_linkage(id);
        let (role, failure) = match &function.kind {
            FunctionKind::Program { section } if is_hook(section) => (Role::Hook, None),
            FunctionKind::Program { section } => {
                let verdicts = Verdicts::of_section(section);
                let result_is_checked = verdicts.is_checked;
                if replaces_a_result(section) && extend_narrow_result(&mut body.signature) {
                    (Role::Hook, verdicts.failure)
                } else {
                    (Role::Program { result_is_checked }, verdicts.failure)
                }
            }
            _ if linkage == Linkage::Local => (Role::Static, None),
            _ => (Role::Global, None),
        };
        // A linker may choose another object's body for a weak function.
        let is_weak = function.is_weak || linkage == Linkage::Preemptible;
        let is_replaceable = role == Role::Global && (!function.is_final || is_weak);
        Ok(UnitFunction {
            name: self.symbols.function_name(id).into_owned(),
            body,
            role,
            trap_value: function.trap_value.or(failure).unwrap_or(0),
            throws: function.throws,
            inline: if is_replaceable {
                Some(false)
            } else {
                function.inline
            },
            is_wanted: role != Role::Static || (!has_programs && function.inline != Some(true)),
            context: match &function.kind {
                FunctionKind::Program { section } => Some(context_of(section)),
                _ => None,
            },
            guards: function.guards.unwrap_or(self.guards),
        })
    }

    fn inline_under_locks(&self, unit: &mut [UnitFunction]) {
        let locked = (self.symbols.functions.values()).filter(|it| it.is_called_under_lock);
        let mut pending: Vec<usize> = locked.filter_map(|it| it.index).collect();
        let mut is_seen = vec![false; unit.len()];
        while let Some(index) = pending.pop() {
            if unit[index].role == Role::Static && !std::mem::replace(&mut is_seen[index], true) {
                unit[index].inline = Some(true);
                pending.extend(self.symbols.referred_to(&unit[index].body));
            }
        }
    }

    /// No one value is a failure for every type of program, so none is guessed.
    fn check_trap_values(&self, unit: &[UnitFunction]) -> Result<()> {
        let (mut is_seen, division) = (vec![false; unit.len()], self.isa.division());
        for function in self.symbols.functions.values() {
            if let (FunctionKind::Program { section }, None, Some(index)) =
                (&function.kind, function.trap_value, function.index)
                && Verdicts::of_section(section).failure.is_none()
                && trap_values::may_trap(index, &mut is_seen, unit, &self.symbols, division)
            {
                let cause = format!(
                    "it can trap, and its section `{section}` does not tell which result is a \
                     failure: set its trap value"
                );
                return Err(Error::invalid(&unit[index].name, cause));
            }
        }
        Ok(())
    }
}

/// Marks a narrow result `sext` unless it has a mark, so that an error number stays negative.
/// Tells whether there is such a result.
fn extend_narrow_result(signature: &mut ir::Signature) -> bool {
    match &mut signature.returns[..] {
        [result] if result.value_type.is_int() && result.value_type.bits() < 64 => {
            if result.extension == ir::ArgumentExtension::None {
                *result = result.sext();
            }
            true
        }
        _ => false,
    }
}
