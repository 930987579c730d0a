//! Turns a probe into a program that writes an event to a ring buffer.

use anyhow::{Context, Result, bail, ensure};
use cranelift_bpf::btf::{self, Btf, IntEncoding};
use cranelift_bpf::prelude::*;

use crate::probe::{COMM_BYTES, Condition, Field, Kind, Number, Probe};

const RING_BYTES: u32 = 1 << 18;
const TRUSTED: MemFlagsData = MemFlagsData::trusted();

/// `kernel` gives the types of the task's fields. The loader finds their offsets, so the object
/// also works on other kernels.
pub fn compile(probe: &Probe, kernel: &Btf) -> Result<Vec<u8>> {
    let mut module = BpfModule::for_target(Target::default());
    module.set_license("GPL");
    let events = MapDefinition::new(MapType::Ringbuf, 0, 0, RING_BYTES);
    let events = module.declare_map("events", events)?;
    let program = module.declare_program("probe", &probe.section, &signature(&[I64], &[I32]))?;
    module.try_build(program, |module, b, params| {
        b.set_srcloc(module.source_location("probe", 1, 1, &probe.text));
        let mut compiler = Compiler {
            module,
            b,
            kernel,
            kind: probe.kind,
            context: params[0],
        };
        compiler.probe(probe, events)
    })?;
    Ok(module.finish()?.emit()?)
}

struct Compiler<'a, 'f> {
    module: &'a mut BpfModule,
    b: &'a mut FunctionBuilder<'f>,
    kernel: &'a Btf,
    kind: Kind,
    context: Value,
}

impl Compiler<'_, '_> {
    fn probe(&mut self, probe: &Probe, events: DataId) -> Result<()> {
        let done = self.b.create_block();
        for condition in &probe.conditions {
            let holds = self.condition(condition)?;
            self.b.continue_if(holds, done);
        }

        let bytes: usize = probe.outputs.iter().map(|(_, field)| field.bytes()).sum();
        let ring = self.b.address_of(events);
        let [bytes, no_flags] = [bytes as i64, 0].map(|n| self.b.ins().iconst(I64, n));
        let event = (self.b).call_helper(Helper::RingbufReserve, &[ring, bytes, no_flags]);
        self.b.continue_if(event, done);
        let mut offset = 0;
        for (_, field) in &probe.outputs {
            let place = self.b.ins().iadd_imm_u(event, offset);
            match field {
                Field::Comm => self.read_comm(place),
                Field::Number(number) => {
                    let value = self.number(number)?;
                    self.b.ins().store(TRUSTED, value, place, 0);
                }
            }
            offset += field.bytes() as i64;
        }
        self.b
            .call_helper(Helper::RingbufSubmit, &[event, no_flags]);
        self.b.ins().jump(done, &[]);

        self.b.switch_to_block(done);
        let zero = self.b.ins().iconst(I32, 0);
        self.b.ins().return_(&[zero]);
        Ok(())
    }

    fn condition(&mut self, condition: &Condition) -> Result<Value> {
        Ok(match condition {
            Condition::Number(number, relation, constant) => {
                let value = self.number(number)?;
                self.b.ins().icmp_imm_s(*relation, value, *constant)
            }
            Condition::Comm { name, is_equal } => {
                let comm = self.b.stack_buffer(COMM_BYTES as u32);
                // Some kernels leave the bytes after the name as they were.
                let zero = self.b.ins().iconst(I64, 0);
                for offset in [0, 8] {
                    self.b.ins().store(TRUSTED, zero, comm, offset);
                }
                self.read_comm(comm);
                let mut padded = [0; COMM_BYTES];
                padded[..name.len()].copy_from_slice(name.as_bytes());
                let [low, high] = [0, 1].map(|half| {
                    let word = self.b.ins().load(I64, TRUSTED, comm, 8 * half as i32);
                    let expected = i64::from_le_bytes(padded.as_chunks().0[half]);
                    self.b.ins().icmp_imm_s(IntCC::Equal, word, expected)
                });
                let both = self.b.ins().band(low, high);
                self.b
                    .ins()
                    .icmp_imm_u(IntCC::Equal, both, i64::from(*is_equal))
            }
        })
    }

    fn read_comm(&mut self, buffer: Value) {
        let size = self.b.ins().iconst(I32, COMM_BYTES as i64);
        self.b.call_helper(Helper::GetCurrentComm, &[buffer, size]);
    }

    /// The number as an `i64`.
    fn number(&mut self, number: &Number) -> Result<Value> {
        let arch = || ProbeArch::host().context("this architecture's registers are not known");
        Ok(match *number {
            Number::Pid => {
                let both = self.b.call_helper(Helper::GetCurrentPidTgid, &[]);
                self.b.ins().ushr_imm_u(both, 32)
            }
            Number::Uid => {
                let both = self.b.call_helper(Helper::GetCurrentUidGid, &[]);
                self.b.ins().band_imm_u(both, 0xffff_ffff)
            }
            Number::Argument(index) if self.kind == Kind::Tracepoint => {
                (self.b.ins()).load(I64, TRUSTED, self.context, 8 * i32::from(index))
            }
            Number::Argument(index) => {
                self.b.probe_argument(arch()?, self.context, index.into())?
            }
            Number::Result => self.b.probe_result(arch()?, self.context),
            Number::Task(ref members) => self.task_member(members)?,
        })
    }

    fn task_member(&mut self, members: &[String]) -> Result<Value> {
        let kernel = self.kernel;
        let mut value = self.b.call_helper(Helper::GetCurrentTask, &[]);
        let mut pointee = Some(kernel.find_struct("task_struct")?);
        for member in members {
            let parent = pointee.with_context(|| format!("`{member}` follows no pointer"))?;
            let (parent, _) = kernel.underlying(parent)?;
            let field = kernel.field(parent, member)?;
            ensure!(field.bitfield_size == 0, "`{member}` is a bitfield");
            let is_signed;
            (pointee, is_signed) = match kernel.underlying(field.ty)?.1 {
                &btf::Type::Pointer(to) => (Some(to), false),
                btf::Type::Int(int) if int.size <= 8 => (None, int.encoding == IntEncoding::Signed),
                btf::Type::Enum(values) => (None, values.is_signed),
                _ => bail!("`{member}` is neither a number nor a pointer"),
            };
            let ty = Type::int_with_byte_size(kernel.size_of(field.ty)? as u16);

            let parent = self.module.types_mut().import_outline(kernel, parent)?;
            let offset = self.module.declare_field_offset(parent, member)?;
            let offset = self.b.address_of(offset);
            let address = self.b.ins().iadd(value, offset);
            value = self.read_kernel(ty.context("no integer has that size")?, is_signed, address);
        }
        Ok(value)
    }

    /// Reads an integer, or zero from a bad address, and widens it.
    fn read_kernel(&mut self, ty: Type, is_signed: bool, address: Value) -> Value {
        let buffer = self.b.stack_buffer(ty.bytes());
        let size = self.b.ins().iconst(I32, i64::from(ty.bytes()));
        (self.b).call_helper(Helper::ProbeReadKernel, &[buffer, size, address]);
        let value = self.b.ins().load(ty, TRUSTED, buffer, 0);
        match ty {
            I64 => value,
            _ if is_signed => self.b.ins().sextend(I64, value),
            _ => self.b.ins().uextend(I64, value),
        }
    }
}
