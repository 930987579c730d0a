//! Makes a module of one paragraph of the table.

use std::collections::HashMap;

use anyhow::{Context, Result};
use cranelift_bpf::prelude::*;

/// Each call has a record in the map `results`: its result, and then its `out` buffer.
pub const RECORD_BYTES: usize = 8 + 64;
/// The last record holds the context's fields.
pub const RECORDS: usize = 6;
/// Every constant has this many bytes, so that any size in the table lies within it.
const CONSTANT_BYTES: usize = 264;
/// `len`, `protocol`, `vlan_present`, `vlan_tci` and `vlan_proto`.
const SKB_FIELDS: [i32; 5] = [0, 16, 20, 24, 28];
const TRUSTED: MemFlagsData = MemFlagsData::trusted();

/// A module with the programs `p0`, `p1` and so on.
pub fn module(section: &str, lines: &[String]) -> Result<CompiledModule> {
    let mut module = BpfModule::for_target(Target::for_kernel(KernelVersion::new(6, 12)));
    module.set_license("GPL");
    let mut symbols = HashMap::new();
    for (index, line) in lines.iter().enumerate() {
        let id =
            module.declare_program(&format!("p{index}"), section, &signature(&[I64], &[I32]))?;
        let built = module.try_build(id, |module, b, params| {
            let (dynptr, pointer) = (b.stack_buffer(16), params[0]);
            Program {
                module,
                b,
                symbols: &mut symbols,
                context: params[0],
                dynptr,
                pointer,
            }
            .fill(section, line)
        });
        built.with_context(|| line.clone())?;
    }
    Ok(module.finish()?)
}

struct Program<'a, 'f> {
    module: &'a mut BpfModule,
    b: &'a mut FunctionBuilder<'f>,
    symbols: &'a mut HashMap<String, FuncOrDataId>,
    context: Value,
    dynptr: Value,
    pointer: Value,
}

impl Program<'_, '_> {
    fn fill(&mut self, section: &str, line: &str) -> Result<()> {
        let end = self.b.create_block();
        let args = [self.symbol("@results")?, self.symbol("&0")?];
        let results = self.b.call_helper(Helper::MapLookupElem, &args);
        self.b.continue_if(results, end);
        let record = |b: &mut FunctionBuilder, index| {
            b.ins().iadd_imm_u(results, (index * RECORD_BYTES) as i64)
        };
        for (index, call) in line.split(" ; ").enumerate() {
            let record = record(self.b, index);
            self.call(call, record, end)?;
        }
        if section == "tc" {
            let record = record(self.b, RECORDS - 1);
            for offset in SKB_FIELDS {
                let field = self.b.ins().load(I32, TRUSTED, self.context, offset);
                self.b.ins().store(TRUSTED, field, record, offset);
            }
        }
        self.b.ins().jump(end, &[]);
        self.b.switch_to_block(end);
        let zero = self.b.ins().iconst(I32, 0);
        self.b.ins().return_(&[zero]);
        Ok(())
    }

    fn call(&mut self, call: &str, record: Value, end: Block) -> Result<()> {
        use Helper::*;
        let mut words = call.split(' ');
        let helper = words
            .next()
            .and_then(Helper::from_name)
            .context("no such helper")?;
        let args: Result<Vec<_>> = words.map(|word| self.argument(word, record)).collect();
        let (b, args) = (&mut *self.b, args?);
        let result = b.call_helper(helper, &args);
        let shown = match helper {
            // Linux defines no result for these.
            SpinLock | SpinUnlock | TailCall => return Ok(()),
            _ if helper.signature().returns.is_empty() => return Ok(()),
            // Addresses differ, so what shows is whether there is one, and what it points to.
            RingbufReserve | GetCurrentTaskBtf => {
                b.continue_if(result, end);
                self.pointer = result;
                b.ins().iconst(I64, 1)
            }
            MapLookupElem if call.contains("@locked") => {
                b.continue_if(result, end);
                self.pointer = result;
                b.ins().load(I32, TRUSTED, result, 4)
            }
            MapLookupElem | MapLookupPercpuElem | DynptrData | TaskStorageGet | CgrpStorageGet => {
                b.continue_if(result, end);
                b.ins().load(I32, TRUSTED, result, 0)
            }
            // Where the verifier inlines the loop, an error has zeros in its upper half.
            Loop => b.ins().ireduce(I32, result),
            // Only the sum modulo 0xffff is the same on every architecture.
            CsumDiff => {
                let (is_error, sum) = (
                    b.ins().icmp_imm_s(IntCC::SignedLessThan, result, 0),
                    b.ins().urem_imm_u(result, 0xffff),
                );
                b.ins().select(is_error, result, sum)
            }
            _ => result,
        };
        b.ins().store(TRUSTED, shown, record, 0);
        Ok(())
    }

    fn argument(&mut self, word: &str, record: Value) -> Result<Value> {
        if let Some(start) = word.strip_prefix("out") {
            for (offset, byte) in (8..).zip(hex(start.trim_start_matches(':'))?) {
                let byte = self.b.ins().iconst(I8, i64::from(byte));
                self.b.ins().store(TRUSTED, byte, record, offset);
            }
            return Ok(self.b.ins().iadd_imm_u(record, 8));
        } else if let Some(list) = word.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            let array = self.b.stack_buffer(8 * list.split(',').count() as u32);
            for (offset, word) in (0..).step_by(8).zip(list.split(',')) {
                let value = self.argument(word, record)?;
                self.b.ins().store(TRUSTED, value, array, offset);
            }
            return Ok(array);
        }
        Ok(match (word, number(word)) {
            ("ctx", _) => self.context,
            ("dynptr", _) => self.dynptr,
            ("$", _) => self.pointer,
            (_, Ok(number)) => self.b.ins().iconst(I64, number),
            _ => self.symbol(word)?,
        })
    }

    fn symbol(&mut self, word: &str) -> Result<Value> {
        if !self.symbols.contains_key(word) {
            let id = declare(self.module, word, self.symbols.len())?;
            self.symbols.insert(word.to_owned(), id);
        }
        Ok(match self.symbols[word] {
            FuncOrDataId::Data(id) => self.b.address_of(id),
            FuncOrDataId::Func(id) => {
                let callback = self.module.declare_func_in_func(id, self.b.func);
                self.b.ins().func_addr(I64, callback)
            }
        })
    }
}

fn declare(module: &mut BpfModule, word: &str, serial: usize) -> Result<FuncOrDataId> {
    let mut bytes = match word.split_at(1) {
        ("@", name) => {
            let definition = map(module, name)?;
            return Ok(FuncOrDataId::Data(module.declare_map(name, definition)?));
        }
        ("&", value) => number(value)?.to_le_bytes().to_vec(),
        ("\"", text) => text.trim_end_matches('"').into(),
        ("x", digits) => hex(&digits[1..])?,
        _ => {
            let result = ["go", "stop"]
                .iter()
                .position(|&name| name == word)
                .context("no such argument")?;
            let id = module.declare_function(word, Linkage::Local, &signature(&[], &[I64]))?;
            module.build(id, |_, b, _| {
                let result = b.ins().iconst(I64, result as i64);
                b.ins().return_(&[result]);
                Ok(())
            })?;
            return Ok(FuncOrDataId::Func(id));
        }
    };
    bytes.resize(CONSTANT_BYTES, 0);
    Ok(FuncOrDataId::Data(module.add_data(
        &format!("c{serial}"),
        DataKind::Const,
        &bytes,
    )?))
}

fn map(module: &mut BpfModule, name: &str) -> Result<MapDefinition> {
    use MapType::*;
    let (new, on_use) = (MapDefinition::new, MapDefinition::NO_PREALLOC);
    Ok(match name {
        "results" => new(Array, 4, (RECORDS * RECORD_BYTES) as u32, 1),
        "hash" => new(Hash, 4, 8, 2),
        "lru" => new(LruHash, 4, 8, 1024),
        "percpu_hash" => new(PercpuHash, 4, 8, 2),
        "array" => new(Array, 4, 8, 3),
        "percpu_array" => new(PercpuArray, 4, 8, 3),
        "trie" => new(LpmTrie, 8, 8, 2).with_flags(on_use),
        "queue" => new(Queue, 0, 8, 2),
        "stack" => new(Stack, 0, 8, 2),
        "bloom" => new(BloomFilter, 0, 8, 64),
        "programs" => new(ProgArray, 4, 4, 2),
        "ring" => new(Ringbuf, 0, 0, 4096),
        "events" => new(PerfEventArray, 4, 4, 1),
        "devices" => new(Devmap, 4, 4, 2),
        "cpus" => new(Cpumap, 4, 4, 1),
        "sockets" => new(Xskmap, 4, 4, 2),
        "cgroups" => new(CgroupArray, 4, 4, 2),
        "stacks" => new(StackTrace, 4, 64, 2),
        "tasks" => new(TaskStorage, 4, 8, 0).with_flags(on_use),
        "groups" => new(CgrpStorage, 4, 8, 0).with_flags(on_use),
        "locked" => {
            let types = module.types_mut();
            let word = types.unsigned(4);
            let lock = types.structure("bpf_spin_lock", &[("val", word)])?;
            let value = types.structure("guarded", &[("lock", lock), ("count", word)])?;
            new(Array, 4, 8, 1).with_value_type(value)
        }
        _ => anyhow::bail!("no such map"),
    })
}

fn number(word: &str) -> Result<i64> {
    Ok(match word.strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16)?,
        None => word.parse()?,
    })
}

fn hex(digits: &str) -> Result<Vec<u8>> {
    let byte = |at| Ok(u8::from_str_radix(&digits[at..at + 2], 16)?);
    (0..digits.len()).step_by(2).map(byte).collect()
}
