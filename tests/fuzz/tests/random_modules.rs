//! The first seeds of the generator of modules, and checks on the generator and the shrinker.

use std::collections::BTreeSet;

use fuzz::Verdict;
use fuzz::modules::{Case, Variant, check, clif_file, generate, report, shrink, shrink_while};

fn text(case: &Case) -> String {
    clif_file(case, Variant::AsGenerated)
}

#[test]
fn modules_agree_with_the_oracle_and_with_themselves() {
    let (mut builds, mut results) = (0, 0);
    for seed in 0..10_000 {
        let case = generate(seed);
        for variant in Variant::for_seed(seed) {
            builds += 1;
            match check(&case, variant).expect("a generated case is defined") {
                Verdict::Agreed { returned, .. } => results += returned,
                Verdict::TooLarge => {}
                Verdict::Failed(failure) => {
                    let (case, failure) = shrink(case, variant, failure);
                    panic!("seed {seed}:\n{}", report(&case, variant, &failure));
                }
            }
        }
    }
    // A trap or a refusal compares next to nothing. Each build has three runs.
    assert!(
        2 * results > 5 * builds,
        "{results} results in {builds} builds"
    );
}

#[test]
fn every_feature_is_generated() {
    let text: String = (0..1000).map(|seed| text(&generate(seed))).collect();
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let words: BTreeSet<&str> = text.split(|c| !is_in_word(c)).collect();
    let features = "programs global hidden weak inline scratch trap_value const config mutable \
        addresses ksyms kconfig externs bool array hash percpu_array field_offset type_size \
        enumerator_value bpf_map_lookup_elem bpf_map_update_elem bpf_map_delete_elem bpf_loop \
        bpf_for_each_map_elem bpf_probe_read_kernel opaque volatile_load volatile_store \
        discard_slot aligned_move8 Memmove Memset br_table select call_indirect return_call \
        trapnz atomic_rmw atomic_cas atomic_load atomic_store uload32 istore32 region1 const0 \
        readonly big little uext sext f9";
    let missing: Vec<_> = (features.split(' ').filter(|word| !words.contains(word))).collect();
    assert_eq!(missing, [""; 0]);
}

#[test]
fn each_variant_changes_what_it_names() {
    let count = |variant, word| -> usize {
        let in_seed = |seed| clif_file(&generate(seed), variant).matches(word).count();
        (0..50).map(in_seed).sum()
    };
    let inlined = |variant| count(variant, "inline = true");
    assert_eq!(inlined(Variant::NothingInlined), 0);
    assert!(inlined(Variant::AllInlined) > inlined(Variant::AsGenerated));
    // A function may also declare one slot that it does not use.
    assert_eq!(count(Variant::OneSlot, "ss2 ="), 0);
    assert!(count(Variant::AsGenerated, "ss2 =") > 0);
    for word in ["explicit_slot", "function %"] {
        assert!(count(Variant::Plain, word) > 2 * count(Variant::Text, word));
    }
}

#[test]
fn shrinking_leaves_little_but_the_cause() {
    let has_update = |case: &Case| text(case).contains("bpf_map_update_elem");
    let is_large = |case: &Case| text(case).lines().count() > 300;
    let cases = (0..).map(generate);
    for case in cases
        .filter(|case| has_update(case) && is_large(case))
        .take(3)
    {
        let text = text(&shrink_while(case, has_update));
        let values = text.matches("\n    v").count();
        assert!(
            text.contains("bpf_map_update_elem") && values <= 30,
            "{text}"
        );
    }
}
