//! Runs the calling test again in a child process, where it plays the other part.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::{env, io, thread};

use ebbdb_tests::deadline;

const DIRECTORY: &str = "EBBDB_TEST_CHILD_DIRECTORY";
/// Sets the child's own lines apart from those of the test harness.
const MARK: &str = "child: ";

/// In a child, the directory that its parent gave it.
pub fn child_directory() -> Option<PathBuf> {
    env::var_os(DIRECTORY).map(PathBuf::from)
}

/// Sends a line to the parent in one write. Ends the child if the parent is gone.
pub fn tell(line: &str) {
    if io::stdout().write_all(format!("\n{MARK}{line}\n").as_bytes()).is_err() {
        process::exit(1);
    }
}

/// In a child, waits until the parent says to go on, or is gone.
pub fn await_parent() {
    io::stdin().read_line(&mut String::new()).unwrap();
}

/// Killed when dropped.
pub struct Child {
    process: process::Child,
    lines: Receiver<String>,
}

impl Child {
    /// `wrapper` is a command that runs its further arguments, or empty.
    pub fn spawn(wrapper: &[&str], directory: &Path, variables: &[(&str, String)]) -> Self {
        let test = thread::current().name().unwrap().to_owned();
        let mut process = Command::new("env")
            .args(wrapper)
            .arg(env::current_exe().unwrap())
            .args([&test, "--exact", "--include-ignored", "--nocapture"])
            .env(DIRECTORY, directory)
            .envs(variables.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (stdout, (sender, lines)) = (process.stdout.take().unwrap(), mpsc::channel());
        thread::spawn(move || {
            let lines = BufReader::new(stdout).lines().map(Result::unwrap);
            let mut own = lines.filter_map(|line| Some(line.strip_prefix(MARK)?.to_owned()));
            own.try_for_each(|line| sender.send(line))
        });
        Self { process, lines }
    }

    /// The child's next line, or `None` once it has ended.
    pub fn next_line(&self) -> Option<String> {
        let line = self.lines.recv_timeout(deadline());
        assert_ne!(line, Err(RecvTimeoutError::Timeout), "the child hangs");
        line.ok()
    }

    #[track_caller]
    pub fn expect(&self, line: &str) {
        assert_eq!(self.next_line().as_deref(), Some(line));
    }

    pub fn go_on(&mut self) {
        self.process.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) -> ExitStatus {
        self.process.kill().unwrap();
        self.process.wait().unwrap()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Runs `body` with an empty directory, in a child that `wrapper` starts.
pub fn under(wrapper: &[&str], body: impl FnOnce(PathBuf)) {
    if let Some(directory) = child_directory() {
        body(directory);
        return tell("passed");
    }
    let directory = tempfile::tempdir().unwrap();
    Child::spawn(wrapper, directory.path(), &[]).expect("passed");
}
