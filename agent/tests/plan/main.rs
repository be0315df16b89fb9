//! `twinat plan`, and through it the settings, as a user gives them.

mod formats;
mod refusals;
mod sites;
mod sources;
mod typing;

use std::process::Command;

use serde_json::Value;

const PODS: &str = "--seed-pods 10.100.0.0/16 --shoot-pods 10.100.0.0/16";

#[derive(Debug)]
struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

/// The words of `line` are the arguments, in which ␣ stands for a space. `config` is the content of a config file.
fn plan(line: &str, variables: &[(&str, &str)], config: Option<&[u8]>) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_twinat"));
    command.env_clear().envs(variables.iter().copied()).current_dir(&folder).arg("plan");
    command.args(line.split_whitespace().map(|word| word.replace('\u{2423}', " ")));
    if let Some(config) = config {
        std::fs::write(folder.path().join("twinat.yaml"), config).unwrap();
        command.args(["--config", "twinat.yaml"]);
    }
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().unwrap(), stdout, stderr }
}

impl Ran {
    #[track_caller]
    fn text(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.stdout
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, words: &[&str]) {
        assert!(self.code == 2 && self.stdout.is_empty(), "{self:?}");
        words.iter().for_each(|word| assert!(self.stderr.contains(word), "no {word:?} in {}", self.stderr));
    }
}
