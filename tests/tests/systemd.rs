//! The unit in deploy/systemd.

use twinat_lab::kube::repository;
use twinat_lab::*;

fn read(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap()
}

/// No systemd runs here, so the test plays its part: the unit's command and capabilities, another user, and the socket.
#[test]
fn the_systemd_unit_is_valid_and_its_command_reports_ready() {
    let (netns, folder) = (Netns::new("gateway"), Scratch::new());
    let unit = read("deploy/systemd/twinat.service");
    let value = |key: &str| unit.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).unwrap();
    let binary = twinat_binary().display().to_string();
    let local = unit.replace("/usr/bin/twinat", &binary).replace("/bin/kill", "/bin/true");
    let file = folder.write("twinat.service", local).display().to_string();
    let verified = netns.try_run(&format!("systemd-analyze verify --man=no {file}"));
    assert!(verified.succeeded() && !verified.stderr.contains("twinat.service"), "{verified:?}");
    netns.run(&format!("systemd-analyze security --offline=true --threshold=25 {file}"));

    let example = read("deploy/systemd/twinat.yaml");
    let command = |config: &str| {
        let capabilities = value("AmbientCapabilities").to_lowercase().replace("cap_", "+").replace(' ', ",");
        let config = folder.write("twinat.yaml", config).display().to_string();
        let line = value("ExecStart").replace("/usr/bin/twinat", &binary).replace("/etc/twinat/twinat.yaml", &config);
        let mut command = netns.command("setpriv");
        command.args(["--reuid=61000", "--regid=61000", "--clear-groups", "--no-new-privs", "--pdeathsig=keep"]);
        command
            .args(["--inh-caps", "--ambient-caps", "--bounding-set"].map(|flag| format!("{flag}=-all,{capabilities}")));
        command.args(line.split(' ')).env("NOTIFY_SOCKET", folder.path().join("notify"));
        command
    };
    let systemd = std::os::unix::net::UnixDatagram::bind(folder.path().join("notify")).unwrap();
    netns.run(&format!("chmod -R a+rwX {}", folder.path().display()));
    Outcome::of(command(&example), "").assert_fails(value("RestartPreventExitStatus").parse().unwrap(), &["side"]);

    netns.set_forwarding(true);
    let _agent =
        Process::spawn("twinat", command(&(example.replace("#side: seed", "side: shoot") + "\nfast-path: require\n")));
    let mut message = [0; 64];
    systemd.set_read_timeout(Some(patience())).and_then(|()| systemd.recv(&mut message)).unwrap();
    assert!(message.starts_with(b"READY=1") && !netns.twinat_table().is_empty());
}
