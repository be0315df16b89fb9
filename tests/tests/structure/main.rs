//! The structure of the sources: no import cycles, and no layer that knows more than it should.
//!
//! These tests only read files. `controls` runs each check on a small made-up repository, to show that it can fail.

mod controls;
mod cycles;
mod layers;
mod parse;
mod resolve;
mod tree;

use std::path::Path;

#[track_caller]
fn assert_no_faults(check: fn(&Path) -> Vec<String>) {
    let faults = check(Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap());
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}

#[test]
fn no_files_or_folders_import_each_other() {
    assert_no_faults(cycles::import_cycles);
}

#[test]
fn the_wire_format_and_the_status_types_import_nothing_else_of_the_agent() {
    assert_no_faults(layers::imports_of_data_formats);
}

#[test]
fn the_netlink_crate_has_no_word_of_the_product() {
    assert_no_faults(layers::product_words_in_netlink);
}

#[test]
fn the_engine_knows_no_profile_and_no_settings() {
    assert_no_faults(layers::profile_knowledge_in_engine);
}

#[test]
fn the_gardener_crate_needs_only_nat_core() {
    assert_no_faults(layers::extra_dependencies_of_gardener);
}

#[test]
fn the_top_level_has_only_the_known_folders() {
    assert_no_faults(layers::wrong_top_level_folders);
}
