//! The command line as a whole: help, manual pages, completions, colour and pipes.

mod agents;
mod inject;

use std::io::Read;
use std::process::{Command, Output, Stdio};

fn twinat(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_twinat"));
    command.env_clear().args(args);
    command
}

#[track_caller]
fn stdout(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{command:?}: {}", stderr.escape_ascii());
    String::from_utf8(stdout).unwrap()
}

#[track_caller]
fn assert_fails(command: &mut Command, code: i32, words: &str) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(code) && stderr.contains(words), "{command:?}: {} {stderr}", output.status);
    assert!(output.stdout.is_empty() && !stderr.contains('\x1b'), "{stderr:?}");
}

/// What the command writes to a terminal.
fn on_terminal(mut command: Command) -> String {
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut child = command.env("TERM", "xterm").stdout(terminal.slave).spawn().unwrap();
    drop(command);
    let mut shown = Vec::new();
    // A terminal that nobody holds open any more reads as an error.
    _ = std::fs::File::from(terminal.master).read_to_end(&mut shown);
    child.wait().unwrap();
    String::from_utf8(shown).unwrap()
}

/// The command's exit status and errors when nobody reads its output.
fn into_closed_pipe(command: &mut Command) -> (Option<i32>, String) {
    let (_, writer) = std::io::pipe().unwrap();
    let output = command.stdout(writer).stderr(Stdio::piped()).output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn the_version_is_the_packages() {
    assert_eq!(stdout(&mut twinat(&["--version"])), format!("twinat {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn every_command_has_help_and_a_manual_page_with_examples() {
    let overview = stdout(&mut twinat(&["--help"]));
    let listed = overview.lines().skip_while(|&line| line != "Commands:").take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands: Vec<_> = names.filter(|name| !["", "help"].contains(name)).collect();
    assert!(commands.contains(&"doctor") && overview.contains("Examples:"), "{overview}");

    let folder = tempfile::tempdir().unwrap();
    let pages = folder.path().join("man/man1");
    stdout(twinat(&["man", "--dir"]).arg(&pages));
    assert_eq!(std::fs::read_dir(&pages).unwrap().count(), commands.len() + 1);
    assert_eq!(std::fs::read_to_string(pages.join("twinat.1")).unwrap(), stdout(&mut twinat(&["man"])));
    for name in commands {
        let (help, page) = (stdout(&mut twinat(&[name, "--help"])), stdout(&mut twinat(&["man", name])));
        assert!(help.split_once("Examples:").unwrap().1.contains(&format!("twinat {name}")), "{help}");
        assert!(page.split_once(".SH EXAMPLES").unwrap().1.contains(&format!("twinat {name}")), "{page}");
        assert_eq!(std::fs::read_to_string(pages.join(format!("twinat-{name}.1"))).unwrap(), page);
    }
    assert_fails(&mut twinat(&["man", "docter"]), 2, "doctor");
    assert_fails(twinat(&["man", "--dir"]).arg(pages.join("twinat.1")), 1, "cannot make the folder");
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let script = stdout(&mut twinat(&["completions", "bash"]));
    for (line, completion) in
        [("doc", "doctor"), ("doctor --tar", "--target"), ("flows --class shoot-n", "shoot-nodes")]
    {
        let ask = format!(
            "COMP_WORDS=(twinat {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _twinat twinat ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("{script}\n{ask}")).unwrap();
        assert_eq!(stdout(Command::new("bash").arg(file.path())).trim(), completion);
    }
    for shell in ["zsh", "fish"] {
        assert!(stdout(&mut twinat(&["completions", shell])).contains("shoot-services"));
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let plan = ["plan", "--seed-pods=10.1.0.0/16", "--shoot-pods=10.1.0.0/16"];
    for args in [&["--help"][..], &["completions", "zsh"], &["man"], &plan] {
        assert_eq!(into_closed_pipe(&mut twinat(args)), (Some(0), String::new()), "{args:?}");
    }
}

#[test]
fn bad_arguments_are_refused_with_the_form_that_is_wanted() {
    for (args, words) in [
        (["doctor", "--target=10.250.9.1:https"], "10.250.9.1:10250"),
        (["doctor", "--target=node:443"], "an IP address"),
        (["flows", "--address=10.0.0.1:443"], "no port"),
        (["flows", "--class=nodes"], "shoot-nodes"),
        (["status", "--agent=https://vpn"], "plain HTTP"),
        (["status", "--pod=vpn-shoot"], "NAMESPACE/NAME"),
    ] {
        assert_fails(&mut twinat(&args), 2, words);
    }
}
