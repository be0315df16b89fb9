//! Changing the config file of a running agent.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use twinat_lab::*;

const MORE_NODES: &str = "10.250.8.0/22,10.251.0.0/24";

#[test]
fn fifty_reloads_under_an_open_connection_end_as_a_fresh_start_would() {
    let networks = Networks::new("10.100.0.0/16", "10.100.0.0/16", "10.96.0.0/20", MORE_NODES);
    let lab = Lab::builder().networks(networks).build();
    let mut agents = lab.start_agents_with(AgentBuilder::config_file);
    let (ends, proxy) = ([lab.seed(), lab.shoot()], lab.seed().proxy());
    let fresh = ends.map(|end| end.twinat_state());
    let open = Pulse::start(proxy.connect("10.250.9.1").unwrap());
    let load = Load::tcp(proxy.clone(), "10.100.23.42");

    for round in 1..=50 {
        let nodes = if round % 2 == 0 { MORE_NODES } else { "10.250.8.0/22" };
        for agent in [&mut agents.seeds[0], &mut agents.shoots[0]] {
            agent.reconfigure(|settings| settings.set("shoot-nodes", nodes));
        }
        assert_eq!(proxy.who("10.251.0.1"), if round % 2 == 0 { "shoot" } else { "decoy" });
        open.assert_alive();
    }
    let tally = load.finish();
    tally.assert_all_reached("shoot");
    assert_eq!(ends.map(|end| end.twinat_state()), fresh);
    let counted = agents.seeds[0].metrics().count("connections_total", &[("class", "shoot-pods")]);
    assert_eq!(counted, tally.answers["shoot"], "an unchanged mapping keeps its counter");
}

#[test]
fn a_reload_is_one_transaction() {
    let seed = Bare::seed();
    let mut agent = seed.agent().config_file().start();
    let generation = seed.nft_generation();
    agent.reconfigure(|settings| settings.set("shoot-nodes", MORE_NODES).set("proxy-gid", 5).unset("shoot-services"));
    assert_eq!(seed.nft_generation(), generation + 1);

    let fresh = Bare::seed();
    let _fresh = AgentBuilder::new(&fresh, agent.settings()).start();
    assert_eq!(seed.twinat_state(), fresh.twinat_state());
}

#[test]
fn sighup_reloads_a_file_that_the_watch_would_not_touch() {
    let seed = Bare::seed();
    let agent = seed.agent().config_file().start();
    let mut still_open = fs::File::create(agent.config_path()).unwrap();
    still_open.write_all(seed.settings().set("shoot-nodes", MORE_NODES).yaml().as_bytes()).unwrap();
    holds_for("the old plan", brief(), || !seed.twinat_table().contains("10.251.0.0"));
    agent.signal(Signal::SIGHUP);
    wait_until("the new range", || seed.twinat_table().contains("10.251.0.0"));
}

#[test]
fn a_file_that_is_cut_short_is_refused_although_it_parses() {
    let seed = Bare::seed();
    let whole = "side: seed\nseed-pods: 10.100.0.0/16\nshoot-nodes: 10.250.8.0/24,10.251.0.0/24\n";
    let folder = Scratch::new();
    let path = folder.write("twinat.yaml", whole);
    let agent = AgentBuilder::new(&seed, Settings::default().set("config", path.display())).start();
    let cut = whole.split(',').next().unwrap();
    fs::write(&path, cut).unwrap();
    agent.wait_for_log("cut short");
    assert!(seed.twinat_table().contains("10.251.0.0"));

    fs::write(&path, format!("{cut}\n")).unwrap();
    wait_until("the range to go", || !seed.twinat_table().contains("10.251.0.0"));
}

#[test]
fn a_file_with_no_final_newline_may_lose_its_last_range_by_renaming() {
    let (seed, folder) = (Bare::seed(), Scratch::new());
    let ending = |nodes: &str| format!("side: seed\nseed-pods: 10.100.0.0/16\nshoot-nodes: {nodes}");
    let path = folder.write("twinat.yaml", ending("8.0.0.0/16,10.251.0.0/24,10.252.0.0/24"));
    let agent = AgentBuilder::new(&seed, Settings::default().set("config", path.display())).start();
    folder.write("twinat.yaml", ending("8.0.0.0/16,10.251.0.0/24"));
    wait_until("the last range to go", || !seed.twinat_table().contains("10.252.0.0"));

    let assert_refused = |count| {
        agent.wait_for_count("config_reloads_total", &[("result", "failure")], count);
        assert!(agent.status()["reload_error"].as_str().unwrap().contains("cut short"));
        assert!(seed.twinat_table().contains("10.251.0.0"));
    };
    folder.write("twinat.yaml", ending("8.0.0.0/1"));
    assert_refused(1);
    // Some editors save into a new file of the same name.
    fs::rename(&path, folder.path().join("twinat.yaml~")).unwrap();
    agent.wait_for_count("config_reloads_total", &[("result", "failure")], 2);
    fs::write(&path, ending("8.0.0.0/16")).unwrap();
    assert_refused(3);
    agent.signal(Signal::SIGHUP);
    assert_refused(4);

    folder.write("twinat.yaml", ending("8.0.0.0/16"));
    wait_until("the same text to be applied", || !seed.twinat_table().contains("10.251.0.0"));
}

#[test]
fn a_pipe_is_read_once() {
    let (seed, folder) = (Bare::seed(), Scratch::new());
    let config = folder.write("twinat.yaml", seed.settings().yaml());
    let script = folder.write("piped", format!(r#"exec "$@" --config <(cat {})"#, config.display()));
    let piped = AgentBuilder::new(&seed, Settings::default()).through(&format!("bash {}", script.display()));
    seed.agent().once().success();
    for command in [&["flows"][..], &["doctor"], &["translate", "244.0.0.7"], &["plan"]] {
        let (from_pipe, from_file) = (piped.run(command), seed.agent().config_file().run(command));
        assert_ne!(from_file.code, Some(2), "{from_file:?}");
        assert_eq!((from_pipe.code, from_pipe.stdout), (from_file.code, from_file.stdout), "{}", from_pipe.stderr);
    }

    let agent = piped.start();
    agent.signal(Signal::SIGHUP);
    agent.wait_for_log("not read again");
    assert_eq!(agent.metrics().count("config_reloads_total", &[]), 0);
    assert_eq!(agent.plan_id().as_deref(), seed.agent().plan()["id"].as_str());
}

#[test]
fn settings_that_cannot_be_applied_change_nothing() {
    let shoot = Bare::shoot();
    let _squatter = shoot.enter(|| std::net::UdpSocket::bind("0.0.0.0:9999")).unwrap();
    let agent = shoot.agent().config_file().start();
    let (state, id) = (shoot.twinat_state(), agent.plan_id());
    for (count, (key, value, named)) in (1..).zip([("probe-port", "9999", "--probe-port"), ("side", "seed", "restart")])
    {
        fs::write(agent.config_path(), shoot.settings().set("shoot-nodes", MORE_NODES).set(key, value).yaml()).unwrap();
        agent.wait_for_count("config_reloads_total", &[("result", "failure")], count);
        assert!(agent.status()["reload_error"].as_str().unwrap().contains(named));
        assert_eq!((shoot.twinat_state(), agent.plan_id(), agent.is_ready()), (state.clone(), id.clone(), true));
    }
}

#[test]
fn sighup_without_a_config_file_is_harmless() {
    let seed = Bare::seed();
    let agent = seed.agent().start();
    agent.signal(Signal::SIGHUP);
    holds_for("the agent being ready", brief(), || agent.is_ready());
}

#[test]
fn a_configmap_symlink_swap_is_followed() {
    let (seed, volume) = (Bare::seed(), Scratch::new());
    let at = |name: &str| volume.path().join(name);
    // As the kubelet does it: a new folder, one rename of `..data`, then the old folder goes.
    let publish = |version: u8| {
        let folder = format!("..version{version}");
        fs::create_dir(at(&folder)).unwrap();
        let settings = seed.settings().set("shoot-nodes", format!("10.251.{version}.0/24"));
        fs::write(at(&folder).join("twinat.yaml"), settings.yaml()).unwrap();
        symlink(&folder, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
        let _ = fs::remove_dir_all(at(&format!("..version{}", version - 1)));
    };
    publish(1);
    symlink("..data/twinat.yaml", at("twinat.yaml")).unwrap();
    let _agent = AgentBuilder::new(&seed, Settings::default().set("config", at("twinat.yaml").display())).start();

    for version in 2..=4 {
        publish(version);
        wait_until("the new range", || seed.twinat_table().contains(&format!("10.251.{version}.0")));
        assert!(!seed.twinat_table().contains(&format!("10.251.{}.0", version - 1)));
    }
}

#[test]
fn a_bad_file_leaves_the_last_good_plan_in_force() {
    let seed = Bare::seed();
    let mut agent = seed.agent().config_file().start();
    let (good, state, id) = (seed.settings().yaml(), seed.twinat_state(), agent.plan_id());
    let bad_files: [(Vec<u8>, &str); 5] = [
        (good.replace("10.96.0.0/20", "10.96.0.0/99").into(), "10.96.0.0/99"),
        (good.replace("shoot-nodes", "shoot-nodse").into(), "shoot-nodse"),
        (good[..good.find("0.0/20").unwrap()].into(), "10.96."),
        (vec![], "seed-pods"),
        (vec![0xff, 0, 0x80, b'{'], "twinat.yaml"),
    ];
    for (content, named) in bad_files {
        let (reloads, log) = (agent.metrics().count("config_reloads_total", &[]), agent.log());
        fs::write(agent.config_path(), content).unwrap();
        agent.wait_for_count("config_reloads_total", &[], reloads + 1);
        wait_until(&format!("{named:?} in the log"), || agent.log()[log.len()..].contains(named));
        assert_eq!((seed.twinat_state(), agent.plan_id(), agent.is_ready()), (state.clone(), id.clone(), true));
    }
    assert_eq!(agent.metrics().count("config_reloads_total", &[("result", "success")]), 0);

    fs::remove_file(agent.config_path()).unwrap();
    holds_for("the plan outlasting its file", brief(), || agent.is_ready() && agent.plan_id() == id);
    agent.reconfigure(|settings| settings.set("shoot-nodes", MORE_NODES));
    assert_eq!(agent.metrics().count("config_reloads_total", &[("result", "success")]), 1);
}

#[test]
fn a_file_that_is_still_being_written_is_not_applied() {
    let seed = Bare::seed();
    let agent = seed.agent().config_file().start();
    let state = seed.twinat_state();

    // The first half is valid on its own, and would take two ranges away from the shoot.
    let mut file = fs::File::create(agent.config_path()).unwrap();
    file.write_all(b"side: seed\nseed-pods: 10.100.0.0/16\nshoot-pods: 10.100.0.0/16\n").unwrap();
    holds_for("the old plan", 3 * brief(), || seed.twinat_state() == state);
    write!(file, "shoot-services: 10.96.0.0/20\nshoot-nodes: {MORE_NODES}\n").unwrap();
    drop(file);
    wait_until("the new range", || seed.twinat_table().contains("10.251.0.0"));
}

#[test]
fn moving_an_alias_is_warned_about_and_pins_prevent_it() {
    let warnings = |agent: &Agent| agent.log().lines().filter(|line| line.contains("WARN")).collect::<String>();
    let seed = Bare::seed();
    let _tun = seed.tun();
    let mut agent = seed.agent().config_file().start();
    agent.reconfigure(|settings| settings.set("shoot-nodes", "10.250.8.0/22=242.0.0.0/22,10.251.0.0/16"));
    assert!(!warnings(&agent).contains("10.250.8.0/22"), "{}", agent.log());

    agent.reconfigure(|settings| settings.set("shoot-nodes", "10.250.8.0/22,10.251.0.0/16"));
    assert!(["10.250.8.0/22", "242.1.0.0/22"].iter().all(|word| warnings(&agent).contains(word)), "{}", agent.log());
}

#[test]
fn the_pinned_settings_are_a_config_file_for_the_same_plan() {
    let (seed, folder) = (Bare::seed(), Scratch::new());
    let pinned = seed.agent().run(&["plan", "--pin"]).success();
    assert!(pinned.contains("10.250.8.0/22=242.0.0.0/22"), "{pinned}");
    let settings = Settings::default().set("side", "seed").set("config", folder.write("pinned.yaml", pinned).display());
    let agent = AgentBuilder::new(&seed, settings).start();
    assert_eq!(agent.plan_id().as_deref(), seed.agent().plan()["id"].as_str());
}
