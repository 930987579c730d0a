//! Shapes in which the maps, the data or the reads of it grow.

use anyhow::Result;
use cranelift_bpf::prelude::*;

use super::draft::{Draft, leave_if, load, store};

/// Maps that each have a value type of their own.
///
/// The size counts their `types`, since BTF describes at most 65,535 maps.
pub fn typed_maps(draft: &mut Draft, types: usize) -> Result<()> {
    const TYPES_OF_A_MAP: usize = 4;
    let module = &mut draft.module;
    let [byte, key] = [1, 4].map(|bytes| module.types_mut().unsigned(bytes));
    for index in 0..types / TYPES_OF_A_MAP {
        let bytes = index as u32 + 1;
        let value = module.types_mut().array(byte, bytes);
        let definition = MapDefinition::new(MapType::Hash, 4, bytes, 4)
            .with_key_type(key)
            .with_value_type(value);
        module.declare_map(&format!("m{index}"), definition)?;
    }
    draft.subprogram(&[], |_, builder, _| builder.ins().iconst(I32, 0))
}

/// A load from each entry of a constant table, where an entry is an address and a number.
pub fn data_with_addresses(draft: &mut Draft, count: usize) -> Result<()> {
    const ENTRY_BYTES: usize = 16;
    const NUMBER_OFFSET: usize = 8;
    let module = &mut draft.module;
    let target = module.add_data("target", DataKind::Mutable, &[0; 8])?;
    let table = module.declare_data("table", Linkage::Local, false, false)?;
    let mut description = DataDescription::new();
    let entries = (0..count as u64).flat_map(|number| [0, number]);
    description.define(entries.flat_map(u64::to_le_bytes).collect());
    let target = module.declare_data_in_data(target, &mut description);
    for index in 0..count {
        description.write_data_addr((index * ENTRY_BYTES) as u32, target, 0);
    }
    module.define_data(table, &description)?;

    draft.subprogram(&[I32], |_, builder, params| {
        let table = builder.address_of(table);
        (0..count).fold(params[0], |product, index| {
            let offset = (index * ENTRY_BYTES + NUMBER_OFFSET) as i32;
            let number = (builder.ins()).load(I32, MemFlagsData::trusted(), table, offset);
            let sum = builder.ins().iadd(product, number);
            builder.ins().imul(sum, product)
        })
    })
}

/// Reads of a table at indices that are compared with each other, and that no proof bounds.
pub fn unproved_indices(draft: &mut Draft, count: usize) -> Result<()> {
    let table = (draft.module).add_data("table", DataKind::Mutable, &[0; 256])?;
    draft.program("f", |builder, base| {
        let (table, exit) = (builder.address_of(table), builder.create_block());
        let mut sum = load(builder, base, 0);
        for read in 0..count {
            let [index, limit] = [1, 2].map(|it| load(builder, base, read + it));
            let is_beyond = (builder.ins()).icmp(IntCC::UnsignedGreaterThanOrEqual, index, limit);
            leave_if(builder, is_beyond, exit, &[]);
            let entry = read_byte(builder, table, index);
            sum = builder.ins().bxor(sum, entry);
        }
        builder.ins().return_(&[sum]);
        builder.switch_to_block(exit);
        builder.ins().iconst(I32, 0)
    })
}

/// Tests that each may add to a score, which then chooses an entry of a table.
pub fn scored_rules(draft: &mut Draft, rules: usize) -> Result<()> {
    let table = (draft.module).add_data("table", DataKind::Mutable, &[0; 256])?;
    draft.program("f", |builder, base| {
        let table = builder.address_of(table);
        let [mut score, mut sum] = [0; 2].map(|it| builder.ins().iconst(I32, it));
        for rule in 0..rules {
            let word = load(builder, base, rule);
            let matches = builder.ins().icmp_imm_u(IntCC::Equal, word, rule as i64);
            let raised = builder.ins().iadd_imm_u(score, rule as i64 + 1);
            score = builder.ins().select(matches, raised, score);
            let index = builder.ins().band_imm_u(score, 0xff);
            let entry = read_byte(builder, table, index);
            sum = builder.ins().bxor(sum, entry);
            store(builder, sum, base, rule + 1);
        }
        sum
    })
}

fn read_byte(builder: &mut FunctionBuilder, table: Value, index: Value) -> Value {
    let offset = builder.ins().uextend(I64, index);
    let entry = builder.ins().iadd(table, offset);
    builder.ins().uload8(I32, MemFlagsData::trusted(), entry, 0)
}
