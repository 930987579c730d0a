//! The harness's power to tell two objects apart.

use std::path::Path;

use anyhow::{Error, Result};
use corpus::case::{self, Case, Form, Options};
use corpus::inputs::Round;
use corpus::interpret::executed;
use corpus::observe::observe;
use cranelift_bpf::Cpu;
use guest::Kernel;

fn forms() -> Result<Case> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
    Ok(case::cases(&folder, Form::Optimised, &["forms".into()])?.remove(0))
}

fn compile(text: &str) -> Result<Vec<u8>> {
    let options = Options {
        verify: true,
        ..Options::new(Cpu::V3)
    };
    Ok(case::finish(case::import(&bitcode_tests::assemble(text)?, options)?)?.1)
}

#[test]
fn the_import_agrees_with_llc_and_a_changed_one_does_not() -> Result<()> {
    let case = forms()?;
    let llc = case.llc(Cpu::V3)?.map_err(Error::msg)?;
    let text = std::fs::read_to_string(&case.source)?;
    let (ours, changed) = (
        compile(&text)?,
        compile(&text.replace("i16 8]", "i16 -8]"))?,
    );
    let rounds = [Round::default()];

    assert!(executed(&ours, &llc, &rounds)?.is_some());
    assert!(executed(&changed, &llc, &rounds).is_err());

    let seen = |object| {
        observe(Kernel::V6_12.guest(), object, None, &rounds)?
            .map(|loaded| loaded.seen)
            .map_err(Error::msg)
    };
    assert_eq!(seen(&ours)?, seen(&llc)?);
    assert_ne!(seen(&changed)?, seen(&llc)?);
    Ok(())
}
