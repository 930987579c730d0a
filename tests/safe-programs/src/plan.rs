//! The outline of a program. Any outline gives a safe program, so shrinking may cut it anywhere.

use crate::dice::Dice;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProgramKind {
    Xdp,
    RawTracepoint,
}

#[derive(Clone)]
pub struct Plan {
    pub kind: ProgramKind,
    pub body: Vec<Statement>,
    pub checks: Checks,
    pub style: Style,
}

/// What becomes of a program's checks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checks {
    /// One that fails skips its uses, returns or traps.
    AsPlanned,
    /// One that fails traps.
    Trapping,
    /// There are none, and guards are on.
    Deleted,
}

/// How a program is handed to the backend.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Its subprograms stay calls.
    Calls,
    /// The backend may inline them.
    Inlinable,
    /// Its variables are in slots and its operations in small functions, as this seed chooses.
    /// Only the optimiser can make that safe to a verifier.
    Plain(u64),
}

/// A statement's details come from its seed, and from the values that are in scope.
#[derive(Clone)]
pub struct Statement {
    pub form: Form,
    pub seed: u64,
    /// The choices that shrinking has made plain.
    pub plain: u128,
    pub before: Vec<Statement>,
    pub body: Vec<Statement>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Makes values, runs `before`, checks them, runs `body`, and uses them.
    Check,
    /// Makes a value, runs `before`, masks or clamps it, runs `body`, and uses it.
    Clamp,
    /// Runs `body` a fixed number of times, and uses the counter.
    Loop,
    /// Runs either `before` or `body`.
    Branch,
    /// Runs `body` in a subprogram.
    Call,
    /// Keeps more values than there are registers alive across `body`.
    Pressure,
    /// Calls a helper.
    Helper,
    /// Passes everything in scope through block parameters.
    Copy,
    /// Uses something that was checked earlier.
    Use,
}

impl Form {
    /// How often it is chosen, and how deeply it may nest in itself. The limits keep a program
    /// within the kernel's stack and its million instructions.
    const ODDS_AND_DEPTHS: [(Form, usize, usize); 9] = [
        (Form::Check, 8, 3),
        (Form::Clamp, 4, 3),
        (Form::Loop, 2, 1),
        (Form::Branch, 1, 1),
        (Form::Call, 3, 2),
        (Form::Pressure, 3, 1),
        (Form::Helper, 3, 1),
        (Form::Copy, 1, 1),
        (Form::Use, 2, 1),
    ];
}

impl Plan {
    pub fn new(seed: u64, checks: Checks) -> Plan {
        let mut dice = Dice::new(seed, 0);
        let kind = dice.pick(&[ProgramKind::Xdp, ProgramKind::RawTracepoint]);
        let size = dice.between(3, 10);
        let body = statements(&mut dice, size, &[]);
        let plain = Style::Plain(dice.word());
        Plan {
            kind,
            body,
            checks,
            style: dice.pick(&[Style::Calls, Style::Calls, Style::Inlinable, plain]),
        }
    }

    /// Plans that are one step simpler, the biggest steps first.
    pub fn simplifications(&self) -> impl Iterator<Item = Plan> {
        let cuts = variants(&self.body, &|statement| {
            let (before, body) = (&statement.before, &statement.body);
            vec![Vec::new(), [&before[..], body].concat()]
        });
        let plainer = |width: usize| {
            variants(&self.body, &move |statement| {
                let masks = (0..128).step_by(width);
                let masks = masks.map(|start| u128::MAX >> (128 - width) << start);
                let with = |mask| Statement {
                    plain: statement.plain | mask,
                    ..statement.clone()
                };
                masks.map(|mask| vec![with(mask)]).collect()
            })
        };
        let bodies = cuts
            .into_iter()
            .chain([128, 8, 1].into_iter().flat_map(plainer));
        let styles = [Style::Calls, Style::Inlinable].map(|style| Plan {
            style,
            ..self.clone()
        });
        (styles.into_iter()).chain(bodies.map(move |body| Plan { body, ..*self }))
    }
}

/// Statements that come to `size` in all, inside statements of the forms `outer`.
fn statements(dice: &mut Dice, mut size: i64, outer: &[Form]) -> Vec<Statement> {
    let forms: Vec<Form> = (Form::ODDS_AND_DEPTHS.into_iter())
        .filter(|&(form, _, depth)| outer.iter().filter(|&&other| other == form).count() < depth)
        .filter(|&(form, ..)| !outer.is_empty() || !matches!(form, Form::Helper | Form::Copy))
        .flat_map(|(form, odds, _)| std::iter::repeat_n(form, odds))
        .collect();
    let mut list = Vec::new();
    while size > 0 {
        size -= 1;
        let form = dice.pick(&forms);
        let (in_before, in_body) = match form {
            Form::Helper | Form::Copy | Form::Use => (0, 0),
            Form::Loop => (0, dice.between(0, size.min(2))),
            Form::Call | Form::Pressure => (0, dice.between(size.min(1), size)),
            Form::Check | Form::Clamp | Form::Branch => {
                let in_before = dice.between(0, size.min(2));
                (in_before, dice.between(0, size - in_before))
            }
        };
        size -= in_before + in_body;
        let inner = [outer, &[form]].concat();
        list.push(Statement {
            form,
            seed: dice.word(),
            plain: 0,
            before: statements(dice, in_before, &inner),
            body: statements(dice, in_body, &inner),
        });
    }
    list
}

type Replacements<'a> = dyn Fn(&Statement) -> Vec<Vec<Statement>> + 'a;

/// Copies of `list` in which one statement, at any depth, gives way to one of its replacements.
fn variants(list: &[Statement], replacements: &Replacements) -> Vec<Vec<Statement>> {
    let mut all = Vec::new();
    for (index, statement) in list.iter().enumerate() {
        let mut middles = replacements(statement);
        for before in variants(&statement.before, replacements) {
            middles.push(vec![Statement {
                before,
                ..statement.clone()
            }]);
        }
        for body in variants(&statement.body, replacements) {
            middles.push(vec![Statement {
                body,
                ..statement.clone()
            }]);
        }
        let (head, tail) = (&list[..index], &list[index + 1..]);
        all.extend(middles.iter().map(|middle| [head, middle, tail].concat()));
    }
    all
}
