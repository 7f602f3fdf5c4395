//! Runs the example as a process.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

#[test]
#[ignore = "needs the example: run cargo build --examples"]
fn the_example_stops_gracefully_and_comes_back_on_a_new_machine() {
    let dir = tempfile::tempdir().unwrap();
    let program = std::env::current_exe()
        .unwrap()
        .parent()
        .unwrap()
        .with_file_name("examples/counter_service");
    for (machine, expected) in [("first", ["tea 1", "tea 2"]), ("second", ["tea 3", "tea 4"])] {
        let mut command = Command::new(&program);
        command
            .args([machine, "backups"])
            .current_dir(&dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child =
            command.spawn().expect("the example is not built: run `cargo build --examples`");
        // It stays open, so that only the signal stops the service.
        let mut input = child.stdin.take().unwrap();
        input.write_all(b"tea\ntea\n").unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(Vec::from_iter(lines.take(2)), expected);
        let signal = format!("kill -TERM {}", child.id());
        assert!(Command::new("sh").args(["-c", &signal]).status().unwrap().success());
        assert!(child.wait().unwrap().success());
    }
}
