//! Any lists of ranges give an error or a sound plan. Each line is one setting.
#![no_main]

use nat_core::{Class, Real, Translator};
use twinat::config::{Key, Origin, Planned, RawSettings};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let classes = [Class::SeedPods, Class::ShootPods, Class::ShootNodes, Class::SeedNodes, Class::ShootServices];
    let mut raw = RawSettings::default();
    for (key, line) in classes.map(Key::Ranges).into_iter().chain([Key::Pool, Key::Topology]).zip(text.lines()) {
        raw.set(key, Origin::Flag, [line]);
    }
    let plan = match raw.plan() {
        Ok(Planned { plan, .. }) => plan,
        Err(faults) => return assert!(!faults.0.is_empty()),
    };
    let translator = Translator::new(&plan);
    for (index, mapping) in plan.mappings().iter().enumerate() {
        assert!(plan.pools().any(|(class, pool)| class == mapping.class && pool.contains(&mapping.alias)));
        for other in &plan.mappings()[..index] {
            assert!(!other.alias.contains(&mapping.alias) && !mapping.alias.contains(&other.alias));
        }
        for real in [mapping.real.network(), mapping.real.broadcast()].map(Real) {
            let alias = translator.to_alias(mapping.class.side(), real).unwrap();
            assert_eq!(translator.to_real(alias), Some(real));
        }
    }
});
