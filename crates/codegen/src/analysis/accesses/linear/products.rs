//! Records of a size that is no constant: `i * size + size <= n * size`, if `i < n`.

use cranelift_codegen::ir::{InstructionData, Opcode, Value};

use super::{Part, Prover, Sum, Variable};
use crate::analysis::accesses::Accesses;
use crate::clif::{constant, definition, operands_of};
use crate::mir::BlockId;

/// A number that is at most `start + count * unit`.
struct Multiple {
    start: Sum,
    count: Sum,
    unit: Sum,
    /// The loop in each turn of which the unit is added.
    header: Option<BlockId>,
}

impl Accesses<'_> {
    /// Whether `value` is a product of two variables, or a quotient by one.
    pub(in crate::analysis::accesses) fn relates_a_unit(&self, value: Value) -> bool {
        let is_variable = |it| constant(self.func, it).is_none();
        matches!(definition(self.func, value), Some(InstructionData::Binary { opcode, args: [a, b] })
            if (opcode == Opcode::Udiv || (opcode == Opcode::Imul && is_variable(a))) && is_variable(b))
    }
}

impl Prover<'_, '_> {
    /// The facts that keep a multiple below a greater one of the same unit.
    pub(super) fn add_products(&mut self, part: Part, facts: &mut Vec<Sum>) {
        let accesses = self.accesses;
        let Some(value) =
            (part.variable.value()).filter(|_| part.factor > 0 && !accesses.products.is_empty())
        else {
            return;
        };
        let own = Sum::of_variable(part.variable, part.span);
        for multiple in self
            .as_multiples(value, part.variable)
            .into_iter()
            .flatten()
        {
            let others = accesses.latest_before(&accesses.products, self.site);
            for whole in others.filter(|&it| it != value) {
                let most = self.most_of(&multiple, whole);
                facts.extend(most.and_then(|it| own.clone().plus(-1, &it)));
            }
        }
    }

    /// The start of a pointer that may move by such units, and how far it has come.
    pub fn stride(&mut self, pointer: Value) -> Option<(Value, Sum)> {
        let has_products = !self.accesses.products.is_empty();
        let start = self
            .accesses
            .carried(pointer)
            .filter(|_| has_products)?
            .start;
        Some((start, self.distance([pointer, start])?))
    }

    /// A product that wraps only gets smaller.
    fn as_multiples(&mut self, value: Value, variable: Variable) -> [Option<Multiple>; 2] {
        let Some([a, b]) = operands_of(self.accesses.func, value, Opcode::Imul) else {
            return [self.as_stride(value, variable), None];
        };
        [[a, b], [b, a]].map(|[count, unit]| {
            Some(Multiple {
                start: Sum::default(),
                count: self.number(count, false)?,
                unit: self.number(unit, false)?,
                header: None,
            })
        })
    }

    /// A parameter to which each turn adds the unit, while another counts the turns.
    fn as_stride(&mut self, value: Value, variable: Variable) -> Option<Multiple> {
        let walker = self
            .accesses
            .carried(value)
            .filter(|it| it.step.is_none())?;
        Some(Multiple {
            unit: self.at_latch(walker, |it| it.advance(walker))?,
            count: self.turns_taken(walker.header)?,
            start: match variable {
                Variable::Place(_) => self.place(walker.start)?,
                _ => self.number(walker.start, false)?,
            },
            header: Some(walker.header),
        })
    }

    /// What `multiple` comes to at most, if `whole` is a product or a quotient that has its unit.
    fn most_of(&mut self, multiple: &Multiple, whole: Value) -> Option<Sum> {
        let accesses = self.accesses;
        let InstructionData::Binary {
            opcode,
            args: [a, b],
        } = definition(accesses.func, whole)?
        else {
            return None;
        };
        let mut is_unit = |value| {
            (multiple.header).is_none_or(|it| accesses.is_invariant(value, it))
                && (self.number(value, false)).is_some_and(|it| it.is_same(&multiple.unit))
        };
        let (count, total) = match opcode {
            Opcode::Udiv => is_unit(b).then_some((whole, a))?,
            _ => {
                let [count, _] = [[a, b], [b, a]].into_iter().find(|it| is_unit(it[1]))?;
                (accesses.question().is_whole_product([a, b], self.site))
                    .then_some((count, whole))?
            }
        };
        let excess = (multiple.count.clone()).plus(-1, &self.number(count, false)?)?;
        let spare = [1, 0]
            .into_iter()
            .find(|&it| self.is_at_most(&excess, -it))?;
        (self.number(total, false)?)
            .plus(-spare, &multiple.unit)?
            .plus(1, &multiple.start)
    }
}
