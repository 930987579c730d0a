//! Loops over constant records that each hold an address, and that may go one record too far.

use cranelift_bpf::prelude::*;
use fastrand::Rng;

use crate::table::{self, Loop, Run};

const SEEDS: std::ops::Range<u64> = 0..2000;

/// What the loop carries.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Counter {
    Index,
    Offset,
    Pointer,
}

#[derive(Debug)]
struct Case {
    counter: Counter,
    ty: Type,
    size: i64,
    field: i64,
    /// Where in the table each record points.
    targets: Vec<i64>,
    first: i64,
    step: i64,
    /// The loop goes on while its index is below the packet's first byte, modulo this.
    modulus: i64,
}

impl Case {
    fn records(&self, module: &mut BpfModule, table: DataId, shift: i64) -> DataId {
        let mut data = DataDescription::new();
        data.define(vec![0x5a; self.targets.len() * self.size as usize].into());
        data.set_align(8);
        let table = module.declare_data_in_data(table, &mut data);
        for (index, target) in (0..).zip(&self.targets) {
            data.write_data_addr(
                (index * self.size + self.field) as u32,
                table,
                target + shift,
            );
        }
        let records = module
            .declare_data("records", Linkage::Local, false, false)
            .unwrap();
        module.define_data(records, &data).unwrap();
        records
    }
}

impl Loop for Case {
    fn new(random: &mut Rng) -> Self {
        let (words, count) = (random.i64(1..=5), random.i64(1..=6));
        Self {
            counter: [Counter::Index, Counter::Offset, Counter::Pointer][random.usize(..3)],
            ty: [I16, I32, I64][random.usize(..3)],
            size: 8 * words,
            field: 8 * random.i64(0..words),
            targets: (0..count).map(|_| random.i64(0..30)).collect(),
            first: random.i64(0..3),
            step: random.i64(1..=3),
            modulus: count + random.i64(0..=2),
        }
    }

    fn runs(&self, _: &mut Rng) -> Vec<Run> {
        let run = |limit| {
            let indices = (self.first..limit).step_by(self.step as usize);
            let offsets: Option<_> = indices
                .map(|it| self.targets.get(it as usize).copied())
                .collect();
            Run {
                packet: vec![limit as u8; 16],
                addend: offsets.is_some().then_some(0),
                offsets: offsets.unwrap_or_default(),
            }
        };
        (0..self.modulus).map(run).collect()
    }

    fn write(
        &self,
        module: &mut BpfModule,
        b: &mut FunctionBuilder,
        context: Value,
        table: DataId,
        shift: i64,
    ) {
        let flags = MemFlagsData::trusted();
        let (packet, records) = (
            table::packet(b, context, 1),
            self.records(module, table, shift),
        );
        let records = b.address_of(records);
        let ty = if self.counter == Counter::Pointer {
            I64
        } else {
            self.ty
        };
        let unit = if self.counter == Counter::Index {
            1
        } else {
            self.size
        };
        let byte = b.ins().uload8(ty, flags, packet, 0);
        let limit = b.ins().urem_imm_u(byte, self.modulus);
        let mut ends = [
            b.ins().iconst(ty, self.first * unit),
            b.ins().imul_imm_u(limit, unit),
        ];
        if self.counter == Counter::Pointer {
            ends = ends.map(|it| b.ins().iadd(records, it));
        }
        let zero = b.ins().iconst(I64, 0);
        let [counter, sum] = [ends[0], zero].map(|it| table::variable(b, it));
        let [header, exit] = [(); 2].map(|()| b.create_block());
        b.ins().jump(header, &[]);

        b.switch_to_block(header);
        let now = b.use_var(counter);
        let goes_on = b.ins().icmp(IntCC::UnsignedLessThan, now, ends[1]);
        b.continue_if(goes_on, exit);
        let mut record = if ty == I64 {
            now
        } else {
            b.ins().uextend(I64, now)
        };
        if self.counter != Counter::Pointer {
            let offset = b.ins().imul_imm_u(record, self.size / unit);
            record = b.ins().iadd(records, offset);
        }
        let address = b.ins().load(I64, flags, record, self.field as i32);
        let (byte, earlier) = (b.ins().uload8(I64, flags, address, 0), b.use_var(sum));
        let (total, next) = (
            b.ins().iadd(earlier, byte),
            b.ins().iadd_imm_u(now, self.step * unit),
        );
        b.def_var(sum, total);
        b.def_var(counter, next);
        b.ins().jump(header, &[]);

        b.switch_to_block(exit);
        let result = b.use_var(sum);
        b.ins().return_(&[result]);
    }

    fn is_changed(passes: &[(&str, String)]) -> bool {
        passes
            .iter()
            .any(|it| it.0 == "accesses" && !it.1.contains("= load.i64"))
    }
}

#[test]
fn a_load_becomes_a_choice_among_all_that_it_may_give() {
    crate::check_all(SEEDS, table::check::<Case>);
}
