//! That no example in the manual escapes the doctests.

use std::fs;
use std::path::Path;

use ebbdb_tests::files;

#[test]
fn every_rust_block_is_compiled() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let listed = concat!(
        include_str!("../../src/manual.rs"),
        include_str!("../../../engine/raft/src/lib.rs")
    );
    for page in files(&root.join("docs"), "md").into_iter().chain([root.join("README.md")]) {
        let (text, name) =
            (fs::read_to_string(&page).unwrap(), page.file_name().unwrap().display());
        for language in text.lines().filter_map(|line| line.trim().strip_prefix("```")).step_by(2) {
            match language {
                "sh" | "text" | "toml" => {}
                "rust" | "rust,no_run" | "rust,test_harness" => {
                    assert!(listed.contains(&format!("/{name}\"")), "{name} is not listed")
                }
                other => panic!("{name} has a block of {other:?}"),
            }
        }
    }
}
