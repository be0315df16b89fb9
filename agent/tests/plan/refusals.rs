use crate::{PODS, plan};

#[test]
fn all_faults_are_named_at_once_each_with_its_source() {
    let variables = [("TWINAT_MSS", "7"), ("IS_HA", "maybe"), ("SHOOT_SERVICE_NETWORKS", "127.0.0.0/24")];
    let file = b"shoot-nodse: 10.1.0.0/16\nroutes: sometimes\n";
    let ran = plan("--seed-pods 10.100.0.0/33 --shoot-pods 244.0.0.0/16 --tunnel tun+", &variables, Some(file));
    ran.assert_refused(&[]);
    insta::assert_snapshot!("faults", ran.stderr);
}

#[test]
fn each_bad_value_is_refused_with_its_remedy() {
    let seventeen: String = (1..=17).map(|hop| format!("--path tap0@10.0.0.{hop} ")).collect();
    for (flags, words) in [
        ("--side left", &["--side", "left", "seed, shoot"][..]),
        ("--shoot-nodes 10.0.0.0/7", &["--shoot-nodes", "242.0.0.0/8"]),
        ("--shoot-nodes 010.0.0.0/8", &["010.0.0.0/8"]),
        ("--shoot-nodes 10.1.0.0/16=242.0.0.0/24", &["same prefix length"]),
        ("--seed-nodes fd00::/8 --shoot-nodes fd00:1::/64", &["IPv6"]),
        ("--compat vpn2 --pool shoot-pods=250.0.0.0/8", &["--pool", "vpn2"]),
        ("--compat vpn2 --translate always", &["--translate", "vpn2"]),
        ("--tunnel l*", &["loopback"]),
        ("--tunnel tun\"0", &["not a device name"]),
        ("--path tap*@10.0.0.1", &["one device"]),
        ("--side shoot --path tap0@10.0.0.1", &["--tunnel"]),
        (&seventeen, &["--path", "16"]),
        ("--path-interval 100", &["100ms"]),
        ("--proxy-mark 0", &["--proxy-mark"]),
        ("--probe-port 65536", &["65535"]),
        ("--listen 9470", &["127.0.0.1:9470"]),
        ("--side seed --topology ha -o nft", &["--tunnel tap0"]),
        ("--config missing.yaml", &["missing.yaml", "No such file"]),
        ("--config .", &["directory"]),
    ] {
        plan(&format!("{PODS} {flags}"), &[], None).assert_refused(words);
    }
    plan("", &[], None).assert_refused(&["--seed-pods", "--shoot-pods"]);
}

#[test]
fn a_file_that_is_no_config_is_refused_with_the_cause() {
    let bomb: String =
        (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","))).collect();
    for (file, word) in [
        (b"- 10.0.0.0/8".to_vec(), "mapping"),
        (b"side: seed\n---\nside: shoot".into(), "several"),
        (b"side: seed\nside: shoot".into(), "duplicate"),
        (b"side: [seed, shoot]".into(), "one value"),
        (b"shoot-nodes: [[10.0.0.0/8]]".into(), "nested"),
        (b"side: seed\nshoot-nodes: [10.0.0.0/8".into(), "line 2"),
        (b"// the gateway\n{\"side\": \"seed\"}".into(), "a comment starts with #"),
        ("side:\u{a0}seed\nmss: 1300".into(), "line 1 holds a no-break space"),
        (b"side: seed\n# caf\xe9".into(), "line 2 is not UTF-8"),
        (format!("a0: &a0 x\n{bomb}").into(), "twinat.yaml"),
        ("[".repeat(100_000).into(), "twinat.yaml"),
        (vec![b'#'; 17 << 20], "16 MiB"),
    ] {
        plan(PODS, &[], Some(&file)).assert_refused(&[word]);
    }
}

#[test]
fn the_limit_on_ranges_is_exact() {
    let hosts = |count: u32| (0..count).map(|n| format!("  - {}\n", std::net::Ipv4Addr::from(0xac10_0000 + 2 * n)));
    let file = |count| format!("shoot-nodes:\n{}", hosts(count).collect::<String>());
    let most = plan(&format!("{PODS} -o json"), &[], Some(file(65_534).as_bytes())).json();
    assert_eq!(most["mappings"].as_array().unwrap().len(), 65_536);
    plan(PODS, &[], Some(file(65_535).as_bytes())).assert_refused(&["65536"]);

    // Aliases make millions of values of a small file. They are counted, and not each found wrong.
    let repeated = format!("shoot-nodes: [&a '{}'{}]", "1,".repeat(50_000), ", *a".repeat(90));
    let ran = plan(PODS, &[], Some(repeated.as_bytes()));
    ran.assert_refused(&["more than 65536"]);
    assert_eq!(ran.stderr.lines().count(), 1);
}

#[test]
fn a_value_cannot_write_to_the_terminal() {
    let ran = plan(PODS, &[("TWINAT_SIDE", "a\x1b[2J\nerror: forged")], Some("\"\\e]0;x\\a\": 1".as_bytes()));
    ran.assert_refused(&["\\u{1b}"]);
    assert!(!ran.stderr.contains('\x1b') && ran.stderr.lines().count() == 2, "{}", ran.stderr);
}
