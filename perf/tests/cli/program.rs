//! Starts the program, under a watchdog, and checks how it ended.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub const PATH: &str = env!("CARGO_BIN_EXE_turnwheel-perf");
const WATCHDOG: Duration = Duration::from_secs(600);

/// A scratch folder to run the program in. Temporary files go to its `tmp`.
pub struct Folder(TempDir);

pub struct Ended {
    status: ExitStatus,
    stdout: String,
    stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join("tmp")).unwrap();
        Self(folder)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path().join(name)).unwrap()
    }

    pub fn run(&self, arguments: &[&str], stdin: &[u8]) -> Ended {
        let stdout = File::create(self.path().join("stdout")).unwrap();
        let ended = self.run_into(arguments, stdin, stdout.into());
        Ended {
            stdout: self.read("stdout"),
            ..ended
        }
    }

    fn run_into(&self, arguments: &[&str], stdin: &[u8], stdout: Stdio) -> Ended {
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(stdin).unwrap();
        input.rewind().unwrap();
        let mut child = (Command::new(PATH).args(arguments).current_dir(self.path()))
            .env("TMPDIR", self.path().join("tmp"))
            .stdin(input)
            .stdout(stdout)
            .stderr(File::create(self.path().join("stderr")).unwrap())
            .spawn()
            .unwrap();
        let start = Instant::now();
        while child.try_wait().unwrap().is_none() {
            if start.elapsed() > WATCHDOG {
                child.kill().unwrap();
            }
            thread::sleep(Duration::from_millis(5));
        }
        Ended {
            status: child.wait().unwrap(),
            stdout: String::new(),
            stderr: self.read("stderr"),
        }
    }
}

pub fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

pub fn run(line: &str, stdin: impl AsRef<[u8]>) -> Ended {
    Folder::new().run(&words(line), stdin.as_ref())
}

pub fn run_with_stdout_closed(line: &str, stdin: &str) -> Ended {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    Folder::new().run_into(&words(line), stdin.as_bytes(), writer.into())
}

impl Ended {
    #[track_caller]
    pub fn text(self) -> String {
        assert!(self.status.success(), "{}: {}", self.status, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    #[track_caller]
    pub fn warns_of(self, cause: &str) -> Self {
        assert!(
            self.stderr.contains(cause),
            "expected {cause:?} in: {}",
            self.stderr
        );
        self
    }

    /// An orderly failure, not a panic, whose message contains `cause`.
    #[track_caller]
    pub fn fails_with(self, cause: &str) {
        assert!(
            matches!(self.status.code(), Some(1 | 2)),
            "{cause}: {}: {}",
            self.status,
            self.stderr
        );
        assert!(
            self.stderr.contains(cause),
            "expected {cause:?} in: {}",
            self.stderr
        );
    }
}
