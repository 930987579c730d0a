//! What a module needs to hold ISLE's output.

/// Declares `RULES` and the module `rules`, which is the code for one ISLE program. The items bring
/// in the types that the rules name.
macro_rules! generated_rules {
    ($program:literal, { $($item:item)* }) => {
        /// The name of every rule.
        pub(crate) const RULES: &[&str] = include!(concat!(env!("OUT_DIR"), "/", $program, "_names.rs"));

        #[allow(
            clippy::all,
            dead_code,
            irrefutable_let_patterns,
            non_camel_case_types,
            non_snake_case,
            unreachable_code,
            unreachable_patterns,
            unused_imports,
            unused_mut,
            unused_variables
        )]
        mod rules {
            extern crate alloc;

            $($item)*
            include!(concat!(env!("OUT_DIR"), "/", $program, ".rs"));
        }
    };
}

/// Writes each external term as `fn name(arguments) -> result = expression;`.
macro_rules! terms {
    ($this:ident; $(fn $name:ident($($arg:tt: $ty:ty),*) -> $result:ty = $body:expr;)*) => {
        $(#[inline]
        fn $name(&mut $this, $($arg: $ty),*) -> $result {
            $body
        })*
    };
}

/// The external terms of `isle/clif.isle` and of Cranelift's extractors.
macro_rules! clif_terms {
    ($this:ident, $dfg:expr) => {
        terms! { $this;
            fn inst_data_value(inst: Inst) -> (Type, InstructionData) =
                ($dfg.inst_results(inst).first().map_or(INVALID, |&result| $dfg.value_type(result)), $dfg.insts[inst]);
            fn unpack_value_array_2(array: &ValueArray2) -> (Value, Value) = (*array).into();
            fn pack_value_array_2(a: Value, b: Value) -> ValueArray2 = [a, b];
            fn unpack_value_array_3(array: &ValueArray3) -> (Value, Value, Value) = (*array).into();
            fn pack_value_array_3(a: Value, b: Value, c: Value) -> ValueArray3 = [a, b, c];
            fn unpack_block_array_2(array: &BlockArray2) -> (BlockCall, BlockCall) = (*array).into();
            fn pack_block_array_2(a: BlockCall, b: BlockCall) -> BlockArray2 = [a, b];
            fn value_list_slice(list: ValueList) -> ValueSlice = (list, 0);
            fn unwrap_head_value_list_1(list: ValueList) -> Option<(Value, ValueSlice)> = Some((list.first(&$dfg.value_lists)?, (list, 1)));
            fn def_inst(value: Value) -> Option<Inst> = $dfg.value_def(value).inst();
            fn value_type(value: Value) -> Type = $dfg.value_type(value);
            fn imm64(imm: Imm64) -> u64 = imm.bits() as u64;
            fn offset32(offset: Offset32) -> i64 = offset.into();
            fn word(ty: Type) -> Option<Type> = matches!(ty, I8 | I16 | I32 | I64).then_some(ty);
            fn narrow(ty: Type) -> Option<Type> = matches!(ty, I8 | I16).then_some(ty);
        }
    };
}
